"""How rightly `match` names ships, beside plain dead reckoning.

Usage: python -m benchmarks.matching [--validation]

Needs OpenSARShip, and NOAA's hour of New York in ais/ beside DETECTRON2_DATASETS. The constants of
the matching were chosen on the first half of that hour, which `--validation` scores.
"""

import argparse
import csv
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from tabulate import tabulate

from c_afbifpn.inference import Detections
from c_afbifpn.maritime.ais import KNOT
from c_afbifpn.maritime.matching import match
from c_afbifpn.scenes.georeference import course, travel

DATASETS = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).absolute()
NEW_YORK = DATASETS.parent / "ais/new_york.csv"
SILENT, UNSEEN = 0.25, 0.1  # the shares of the ships with no reports, and with no detection
GATE_M = 500.0  # of dead reckoning
UNDER_WAY_KN = 2.0
FIELDS = ("mmsi", "time", "lon", "lat", "sog", "cog", "length")


@dataclass
class Case:
    """`truth` has each detection's MMSI. `reports` has the `FIELDS`, with NaN for a gap."""

    found: Detections
    truth: np.ndarray
    moving: np.ndarray
    reports: np.ndarray


def read_table(path: Path, *columns: str) -> np.ndarray:
    def number(text: str) -> float:
        if "T" in text:
            return float(np.datetime64(text.removesuffix("Z"), "s").astype(int))
        return float(text or "nan")

    with path.open(newline="") as file:
        return np.array([[number(row[c]) for c in columns] for row in csv.DictReader(file)])


def sightings(places: np.ndarray, times: np.ndarray, **fields: Any) -> Detections:
    texts = np.datetime_as_string(times.astype(int).astype("datetime64[s]"))
    return Detections.blank(len(places), centres=places, times=texts, **fields)


def opensarship(seeds: Iterable[int]) -> Iterator[Case]:
    """Real detections, with the lengths that the data set's makers drew and no line of sight."""
    path = DATASETS / "OpenSARShip/ships.csv"
    seen = read_table(path, "lon", "lat", "time", "drawn_length_m", "incidence")
    columns = ("mmsi", "ais_time", "ais_lon", "ais_lat", "ais_sog_kn", "ais_cog", "length_m")
    reports = read_table(path, *columns)
    found = sightings(seen[:, :2], seen[:, 2], length_m=seen[:, 3], incidence_deg=seen[:, 4])
    for seed in seeds:
        heard = np.random.default_rng(seed).permutation(len(seen))[round(SILENT * len(seen)) + 1 :]
        yield Case(found, reports[:, 0], reports[:, 4] > UNDER_WAY_KN, reports[heard])


def new_york(minutes: Iterable[int], every_s: int, least_m: float = 20) -> Iterator[Case]:
    """Each ship is drawn from a real report, which the matching does not get.

    It is off by 15 m along each axis, by its antenna's place, and by the azimuth shift, and its
    length by 15%. Smaller ships are never drawn, but their reports stay.
    """
    columns = ("MMSI", "BaseDateTime", "LON", "LAT", "SOG", "COG", "Length", "Heading")
    table = read_table(NEW_YORK, *columns)
    table[:, 5] += 409.6 * (table[:, 5] < 0)
    ships, owners = np.unique(table[:, 0], return_inverse=True)
    for minute in minutes:
        rng, moment = np.random.default_rng(minute), table[0, 1] + 60 * minute
        away = np.abs(table[:, 1] - moment)
        order = np.lexsort([away, owners])
        rows = order[np.unique(owners[order], return_index=True)[1]]
        timely = away[rows] <= np.where(table[rows, 4] < 0.5, 200, 40)
        rows = rows[timely & (table[rows, 6] >= least_m) & (rng.random(len(rows)) > UNSEEN)]
        mmsi, time, lon, lat, knots, bearings, lengths, headings = table[rows].T
        speeds, look = knots * KNOT * (bearings < 360), (79.0, 281.0)[minute % 2]
        incidence = rng.uniform(31, 45)
        slant = 693_000 / np.cos(np.radians(incidence)) * 0.97  # The Earth's curve shortens it.
        away_from_radar = speeds * np.cos(np.radians(bearings - look))
        axes = np.where(headings < 360, headings, rng.uniform(0, 360, len(rows)))
        places = np.column_stack([lon, lat])
        for bearing, metres in [
            (bearings, speeds * (moment - time) * (knots >= 0.5)),
            (axes, lengths * rng.uniform(-0.35, 0.35, len(rows))),
            (look - 90, -away_from_radar * np.sin(np.radians(incidence)) * slant / 7590),
            *((axis, rng.normal(0, 15, len(rows))) for axis in (0, 90)),
        ]:
            places = travel(places, np.asarray(bearing), metres)
        found = sightings(
            places,
            np.full(len(rows), moment),
            length_m=lengths * rng.lognormal(0, 0.15, len(rows)),
            look_deg=np.full(len(rows), look),
            incidence_deg=np.full(len(rows), incidence),
        )
        left = np.setdiff1d(np.flatnonzero(rng.random(len(ships))[owners] > SILENT), rows)
        slots = (table[left, 1] + rng.uniform(0, every_s, len(ships))[owners[left]]) // every_s
        kept = left[np.unique(np.column_stack([owners[left], slots]), True, axis=0)[1]]
        yield Case(found, mmsi, knots > UNDER_WAY_KN, table[kept, :7])


def ours(case: Case) -> np.ndarray:
    """Each detection's MMSI, 0 for an unmatched one, or -1 for an unknown one."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ais.csv")
        np.savetxt(path, case.reports, "%.6f", ",", header=",".join(FIELDS), comments="")
        found: Any = match(case.found, path)
    return np.where(found.status == "unknown", -1, found.mmsi)


def ours_with_no_geometry(case: Case) -> np.ndarray:
    return ours(replace(case, found=replace(case.found, look_deg=None, incidence_deg=None)))


def dead_reckoning(case: Case) -> np.ndarray:
    """Each ship's nearest report, moved on in a line, and the least sum of distances."""
    found: Any = case.found
    names, times = np.zeros(len(found)), found.times.astype("datetime64[s]").astype(float)
    for time in np.unique(times):
        own, away = np.flatnonzero(times == time), np.abs(case.reports[:, 1] - time)
        near = case.reports[away.argsort()][: (away < 1800).sum()]
        near = near[np.unique(near[:, 0], return_index=True)[1]]
        metres = near[:, 4] * KNOT * (time - near[:, 1]) * (near[:, 5] < 360)
        places = travel(near[:, 2:4], np.nan_to_num(near[:, 5]), np.nan_to_num(metres))
        distances = course(*np.broadcast_arrays(found.centres[own, None], places))[1]
        rows, ships = linear_sum_assignment(distances.clip(max=GATE_M))
        names[own[rows]] = near[ships, 0] * (distances[rows, ships] < GATE_M)
    return names


def score(cases: Iterable[Case], method: Any, moving_only: bool = False) -> Counter[str]:
    counts = Counter[str]()
    for case in cases:
        names, heard = method(case), np.isin(case.truth, case.reports[:, 0])
        kinds = {
            "heard": heard,
            "right": names == case.truth,
            "wrong": heard & (names > 0) & (names != case.truth),
            "dark": heard & (names == 0),
            "silent": ~heard,
            "unmatched": ~heard & (names == 0),
            "named": ~heard & (names > 0),
        }
        counts.update({k: int(v[case.moving | (not moving_only)].sum()) for k, v in kinds.items()})
    return counts


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--validation", action="store_true")
    validation = parser.parse_args().validation
    minutes = range(10, 30) if validation else range(30, 50)
    methods = {"match": ours, "dead reckoning": dead_reckoning}
    tasks = [] if validation else [("OpenSARShip", list(opensarship(range(20))), False, methods)]
    methods = {"match": ours, "match, no geometry": ours_with_no_geometry} | methods
    for every in (3, 10):
        cases = list(new_york(minutes, every * 60))
        tasks += [(f"New York, {every} min, all", cases, False, methods)]
        tasks += [(f"New York, {every} min, under way", cases, True, methods)]
    rows = []
    for title, cases, moving_only, own in tasks:
        for name, method in own.items():
            n = score(cases, method, moving_only)
            of_heard = [f"{n[key] / n['heard']:.1%}" for key in ("right", "wrong", "dark")]
            of_silent = [f"{n[key] / n['silent']:.1%}" for key in ("unmatched", "named")]
            rows.append([title, name, n["heard"], *of_heard, n["silent"], *of_silent])
    headers = ["Case", "Method", "With AIS", "Right", "Wrong", "Dark", "Silent", "Found", "Named"]
    print(tabulate(rows, headers, "github"))


if __name__ == "__main__":
    main()
