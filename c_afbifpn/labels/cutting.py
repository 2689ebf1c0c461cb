"""Cuts a validation set from training data, so that the two show none of the same ground."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

from ..errors import UserError
from .folder import Record, within
from .overlaps import find_overlaps, on_ground

SHARE = 0.2  # of the objects
MAX_OBJECTS = 3_000  # More would only slow each scoring.
type Cut = tuple[list[Record], list[Record]]  # to train on, and to validate on


def cut_validation(records: Sequence[Record], name: str) -> Cut:
    """By whole scenes if their sizes allow it, and otherwise by area."""
    counts = np.array([len(record["annotations"]) for record in records])
    wanted, overlaps = min(SHARE * counts.sum(), MAX_OBJECTS), find_overlaps(records)
    groups = _groups(records, overlaps)
    for parts in (_groups(records, [*overlaps, *_of_one_scene(records)]), groups):
        held: list[int] = []
        total = 0
        for part in parts:
            if total < wanted and total + counts[part].sum() <= 1.75 * wanted:
                held, total = held + part, total + counts[part].sum()
        if total >= wanted / 2 > 0:
            return _apart(records, held, held)
    if len(records) == 1 or all(
        "ground" in records[i] or ("scene" in records[i] and len(group) == 1)
        for group in groups
        for i in group
    ):
        cuts = [_by_area([records[i] for i in group]) for group in groups]
        train, held_out = ([r for cut in cuts for r in cut[side]] for side in (0, 1))
    else:
        train, held_out = _by_neighbours(records, groups, overlaps, counts, wanted)
    if not all(any(record["annotations"] for record in side) for side in (train, held_out)):
        raise UserError(
            f"{name} has too few objects that lie apart to set some aside for validation. "
            "Label more, or add a val split."
        )
    return train, held_out


def _of_one_scene(records: Sequence[Record]) -> list[tuple[int, int]]:
    """Chips are named after their scene and their place in it, or lie in their scene's folder."""
    scenes = defaultdict(list)
    several = len({Path(record["file_name"]).parent for record in records}) > 2
    for i, path in enumerate(Path(record["file_name"]) for record in records):
        scene = re.sub(r"([_-]+[a-z]?\d+){2,}$", "", path.stem)
        scenes[path.parent if several else path.with_name(scene or path.name)].append(i)
    return [pair for chips in scenes.values() for pair in pairwise(chips)]


def _groups(records: Sequence[Record], links: Iterable[tuple[int, int]]) -> list[list[int]]:
    """What hangs together, each in the order of a walk from its first, in a fixed shuffle."""
    near = defaultdict(list)
    for i, j in sorted(links):
        near[i].append(j)
        near[j].append(i)
    groups, seen = [], set()
    for start in range(len(records)):
        if start not in seen:
            seen.add(start)
            groups.append(group := [start])
            for i in group:
                group += (new := sorted(set(near[i]) - seen))
                seen.update(new)
    names = [Path(record["file_name"]).name.encode(errors="replace") for record in records]
    return sorted(groups, key=lambda group: hashlib.sha256(names[group[0]]).digest())


def _apart(records: Sequence[Record], held: Iterable[int], barred: Iterable[int]) -> Cut:
    barred = set(barred)
    return [r for i, r in enumerate(records) if i not in barred], [records[i] for i in sorted(held)]


def _by_neighbours(
    records: Sequence[Record],
    groups: list[list[int]],
    overlaps: set[tuple[int, int]],
    counts: np.ndarray,
    wanted: float,
) -> Cut:
    """One patch of overlapping chips. The chips along its edge go to neither side."""
    order = [i for group in sorted(groups, key=lambda g: counts[g].sum()) for i in group]
    order = [i for i in order if counts[i]]
    held = set(order[: counts[order].cumsum().searchsorted(wanted) + 1])
    return _apart(records, held, held.union(*(pair for pair in overlaps if held & set(pair))))


def _by_area(scenes: list[Record]) -> Cut:
    """Along one line on the ground, through the widest gap that leaves about `SHARE` beyond it."""
    maps = [record.get("ground", np.eye(2, 3)) for record in scenes]
    whole = [shapely.box(0, 0, record["width"], record["height"]) for record in scenes]
    middles = np.concatenate(
        [
            np.reshape([a["bbox"] for a in r["annotations"]], (-1, 2, 2)).mean(1) @ m[:, :2].T
            + m[:, 2]
            for r, m in zip(scenes, maps, strict=True)
        ]
    )
    if (count := len(middles)) < 2:
        return scenes, []
    ordered, gaps = np.sort(middles, axis=0), np.diff(np.sort(middles, axis=0), axis=0)
    below = np.arange(1, count)
    off = np.abs(np.minimum(below, count - below) - SHARE * count)
    gaps[off > max(off.min(), SHARE * count / 4)] = -1
    at, axis = np.unravel_index(gaps.argmax(), gaps.shape)
    limits = shapely.total_bounds(list(map(on_ground, whole, maps))) + np.array([-1, -1, 1, 1])
    limits[axis + 2 * (below[at] < count / 2)] = ordered[at : at + 2, axis].mean()
    cut: Cut = [], []
    for record, matrix, frame in zip(scenes, maps, whole, strict=True):
        record = {"scene": (record["file_name"],), "area": frame} | record
        back = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2]
        held = on_ground(shapely.box(*limits), back)
        for side, area in zip(cut, (frame - held, held), strict=True):
            side += [part] if (part := within(record, area))["area"].area else []
    return cut
