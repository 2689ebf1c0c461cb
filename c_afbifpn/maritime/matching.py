"""`match`: which ship each detection is, which are silent, and which the radar missed."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import shapely
from scipy.spatial import KDTree

from ..errors import InputWarning, UserError
from ..inference.detections import Detections
from ..inference.measuring import identify
from ..scenes.footprints import polygon
from ..scenes.placing import stated_time
from ..scenes.reopening import has_data, reopen
from .ais import REACH_S, Reports, Window, read_ais
from .assigning import Pairs, Sightings, as_drawn, assign
from .coverage import AROUND_M, RECENT_S, covered
from .fixed import find_fixed
from .tracks import Tracks, to_places, to_space

GAP_S = 30  # Detections further apart in time may be of one ship.

type Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass
class _Pass:
    """Some `rows` of one result. `probes` have the time and geometry of each part of `area`."""

    found: Detections
    rows: np.ndarray
    seen: Sightings
    probes: Sightings
    area: Any

    def window(self) -> Window:
        lon, lat = np.vstack([self.probes.places, shapely.get_coordinates(self.area)]).T
        lon = (lon - lon[0] + 180) % 360 - 180 + lon[0]
        rise = AROUND_M / 111_000
        run = rise / max(np.cos(np.radians(np.abs(lat).max() + rise)), rise / 180)
        times = self.probes.times.min(), self.probes.times.max()
        return Window(
            *times, lon.min() - run, np.ptp(lon) + 2 * run, lat.min() - rise, lat.max() + rise
        )


@overload
def match(detections: Detections, ais: Files = (), time: str | None = None) -> Detections: ...
@overload
def match(
    detections: Sequence[Detections], ais: Files = (), time: str | None = None
) -> list[Detections]: ...
def match(
    detections: Detections | Sequence[Detections], ais: Files = (), time: str | None = None
) -> Detections | list[Detections]:
    """Copies of the detections, with `status`, `mmsi`, the `ais_` fields and `missed`.

    Args:
        detections: of one scene, or of several, among which fixed objects are found.
        ais: files or folders of reports. With none, earlier matches are kept.
        time: in ISO 8601, for scenes that tell none.
    """
    if isinstance(detections, Detections):
        return match([detections], ais, time)[0]
    files, stated = _ais_files(ais), None if time is None else stated_time(time).text()
    results = [_prepared(found, stated, afresh=bool(files)) for found in detections]
    passes = [one for found in results for one in _passes(found)]
    if files:
        _name_gaps(results, any_usable=bool(passes))
        every = list(zip(passes, read_ais(files, [one.window() for one in passes]), strict=True))
        _name_unheard([one for one, reports in every if not reports])
        for one, reports in every:
            if reports:
                _match_pass(one, reports)
    _mark_fixed(passes)
    return results


def check_ais(given: Files) -> None:
    """Raises now for what `match` would refuse on its first look at the files."""
    read_ais(_ais_files(given), [])


def _ais_files(given: Files) -> list[Path]:
    files = []
    for path in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        own = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        if not (own := [file for file in own if file.is_file()]):
            raise UserError(f"There is no AIS file at {path}.")
        files += own
    return files


def _prepared(found: Detections, time: str | None, afresh: bool) -> Detections:
    """A copy whose fields can be filled in."""
    count, found = len(found), replace(found[np.arange(len(found))], missed=found.missed)
    found.time = found.time or time
    times = np.full(count, "") if found.times is None else found.times
    found.times = np.where(times == "", found.time or "", times)
    if afresh or found.status is None:
        found.status, found.mmsi = np.full(count, "unknown"), np.zeros(count, int)
        found.ais_name, found.missed = np.full(count, ""), None
        found.ais_length_m, found.ais_distance_m, found.ais_age_s = np.full((3, count), np.nan)
    for name in ("status", "ais_name"):  # Text of a fixed width would cut what is put in.
        setattr(found, name, getattr(found, name).astype(object))
    return found


def _seconds(times: Any) -> np.ndarray:
    moments = np.array([time.removesuffix("Z") for time in times], "datetime64[ms]")
    return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _passes(found: Detections) -> list[_Pass]:
    """One for a scene. A table may hold many, of which it tells only where the ships were."""
    numbers = map(found.numbers, ("length_m", "look_deg", "incidence_deg"))
    seen = Sightings(found.numbers("centres"), _seconds(found.times), *numbers)
    usable = np.flatnonzero(np.isfinite(seen.times + seen.places.sum(1)))
    usable = usable[seen.times[usable].argsort(kind="stable")]
    area = shapely.make_valid(shapely.from_wkt(found.footprint or "POLYGON EMPTY"))
    if len(usable):
        gaps = np.flatnonzero(np.diff(seen.times[usable]) > GAP_S) + 1
        groups = [usable] if found.footprint else np.split(usable, gaps)
        return [
            _Pass(found, rows, own := seen[rows], own, area or _between(own.places))
            for rows in groups
        ]
    if not (found.time and area):
        return []
    middle = shapely.get_coordinates(area.point_on_surface())
    probe = Sightings(middle, _seconds([found.time]), *np.full((3, 1), np.nan))
    return [_Pass(found, usable, seen[usable], probe, area)]


def _between(places: np.ndarray) -> Any:
    """The radar saw at least what lies between its detections."""
    turn = [360 * (np.ptp(places[:, 0]) > 180), 0]
    hull = shapely.multipoints(np.where(places[:, :1] < 0, places + turn, places)).convex_hull
    if not hull.area:
        return shapely.Polygon()
    ring = shapely.get_coordinates(hull)
    return polygon(np.where(ring[:, :1] > 180, ring - turn, ring))


def _name_gaps(results: list[Detections], any_usable: bool) -> None:
    for found in filter(len, results):
        placeless = np.isnan(found.numbers("centres")).any(1)
        if not (lacking := placeless | (found.times == "")).any():
            continue
        gap, fix = ("no position", "") if placeless.any() else ("no time", " Give it with --time.")
        text = f"{lacking.sum()} ships of {found.image or 'the table'} have {gap}, which AIS needs."
        if not any_usable:
            raise UserError(text + fix)
        warnings.warn(text + fix, InputWarning, stacklevel=3)


def _name_unheard(passes: list[_Pass]) -> None:
    if passes:
        first = f"{passes[0].found.image or 'the ships'} at {_texts(passes[0].probes.times)[0]}"
        others = f", nor of {len(passes) - 1} more" * (len(passes) > 1)
        warnings.warn(
            f"The AIS has no report within {REACH_S // 60} minutes and {AROUND_M / 1000:.0f} km of "
            f"{first}{others}. Check its day and its area.",
            InputWarning,
            stacklevel=3,
        )


def _match_pass(one: _Pass, reports: Reports) -> None:
    found: Any = one.found
    tracks = Tracks(reports)
    pairs = assign(one.seen, tracks)
    rows, ships = one.rows[pairs.sightings], tracks.ships[pairs.ships]
    found.status[rows], found.mmsi[rows], found.ais_name[rows] = "matched", ships.mmsi, ships.names
    found.ais_length_m[rows], found.ais_age_s[rows] = ships.lengths, pairs.ages
    found.ais_distance_m[rows] = pairs.distances
    silent = pairs.strangers[covered(one.seen[pairs.strangers], reports)]
    found.status[one.rows[silent]] = "unmatched"
    missed = _missed(one, tracks, pairs)
    found.missed = missed if found.missed is None else Detections.join([found.missed, missed])


def _missed(one: _Pass, tracks: Tracks, pairs: Pairs) -> Detections:
    """The ships that were left over, heard lately, and due to be drawn on the image."""
    ships = np.setdiff1d(np.arange(len(tracks)), pairs.ships)
    rough = tracks.at(ships, np.full(len(ships), one.probes.times[0])).points
    near = one.probes[KDTree(to_space(one.probes.places)).query(rough)[1]]
    states = tracks.at(ships, near.times)
    places = to_places(as_drawn(states, near, pairs.geometry)[0])
    due = (states.ages <= RECENT_S) & shapely.contains_xy(one.area, places)
    if due.any():
        with reopen(one.found) as scene:
            if scene is not None and scene.place is not None:
                due[due] = has_data(scene, places[due])
    own = tracks.ships[ships[due]]
    missed = Detections.blank(
        len(own),
        image=one.found.image,
        centres=places[due],
        times=_texts(near.times[due]),
        status=np.full(len(own), "missed"),
        mmsi=own.mmsi,
        ais_name=own.names,
        ais_length_m=own.lengths,
        ais_age_s=states.ages[due],
    )
    marks = ((mmsi, round(one.probes.times[0] / 600)) for mmsi in own.mmsi.tolist())
    return replace(missed, ids=identify(missed, marks))


def _texts(seconds: np.ndarray) -> np.ndarray:
    return np.datetime_as_string(seconds.round().astype("datetime64[s]"), timezone="UTC")


def _mark_fixed(passes: list[_Pass]) -> None:
    if not passes:
        return
    fields = zip(*(vars(one.seen).values() for one in passes), strict=True)
    statuses: list[Any] = [one.found.status for one in passes]
    named = [status[one.rows] == "matched" for status, one in zip(statuses, passes, strict=True)]
    looks = [(one.probes.times[0], one.area) for one in passes]
    fixed = find_fixed(Sightings(*map(np.concatenate, fields)), np.concatenate(named), looks)
    parts = np.split(fixed, np.cumsum([len(one.rows) for one in passes])[:-1])
    for status, one, own in zip(statuses, passes, parts, strict=True):
        status[one.rows[own]] = "fixed"
