"""Scenes with vector labels beside them: finds out which file labels which scene."""

import re
import unicodedata
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..scenes import products
from .features import AREA, VECTOR_SUFFIXES, Feature, read_features
from .files import WHOLE, Box, Files, Labels, Split, base_name, clean_name, plain_split, some
from .laying import Canvas, lay

_ENDING = r"(?i)[._ -](review|labels?|ships|annotations?|area|aoi)$"
_SPLITS = ("train", "val", "test")
type _Claims = dict[products.Files, dict[Path, list[Feature]]]  # what each file says of a scene


def read(root: Path, files: Files) -> Labels:
    labels, broken = Labels("scenes"), Split()
    folders = [folder for folder in files.walk(root) if not _in_product(folder, root)]
    found = {}
    for path in (p for folder in folders for p in files.with_suffix(folder, *VECTOR_SUFFIXES)):
        with broken.reading(path, "as a file of labels"):
            if (features := read_features(path)) is not None:
                found[path] = features
    if not found and not broken.problems:
        return labels
    spellings: dict[str, str] = {}  # In a GIS, each feature's class is typed anew.
    for feature in (f for features in found.values() for f in features):
        if name := unicodedata.normalize("NFKC", feature.name or "").rstrip("."):
            feature.name = spellings.setdefault(name.casefold(), name)
    known = set(folders)
    scenes = [s for s in products.find_scenes([str(root)]) if Path(s[0]).parent in known]
    pairing = _Pairing(scenes)
    # Files that name their scenes go first. The others may take the scenes that are left.
    unnamed = []
    for path, features in found.items():
        if re.search(AREA, path.stem) and _key(path.stem) not in pairing.names:
            for feature in features:
                feature.is_area = True
        with broken.reading(path, "as a file of labels"):
            unnamed += [] if pairing.by_name(path, features) else [path]
    areas = {path for path, features in found.items() if _is_area(path, features)}
    free = [scene for scene in scenes if areas.issuperset(pairing.claims.get(scene, ()))]
    for path in unnamed:
        with broken.reading(path, "as a file of labels"):
            pairing.by_place(path, found[path], free)
    for scene, claims in pairing.claims.items():
        if own := [path for path in claims if path not in areas]:
            split = labels.splits.setdefault(_split_name(root, own[0], Path(scene[0])), Split())
            split.sources |= claims.keys()
            with split.reading(own[0], "as a file of labels"):
                if len(own) > 1:
                    raise UserError(f"{own[0]} and {own[1]} both label {scene[0]}. Move one away.")
                _add(split, pairing.canvas(scene), Path(scene[0]).relative_to(root), claims)
    if broken.problems:
        labels.splits = labels.splits or {WHOLE: Split()}
    for split in labels.splits.values():
        split.problems += broken.problems
    labels.remarks = pairing.remarks
    return labels


def _in_product(folder: Path, root: Path) -> bool:
    return any(part.upper().endswith(".SAFE") for part in folder.relative_to(root).parts)


def _is_area(path: Path, features: list[Feature]) -> bool:
    """Not a review, in which an area with no ships says that there are none."""
    return {f.is_area for f in features} == {True} and not path.stem.endswith("review")


def _key(name: str) -> str:
    return clean_name(name).casefold().removesuffix(".safe")


def _split_name(root: Path, path: Path, scene: Path) -> str:
    """By the scene's folder, or as in xView3 by a file such as `validation.csv`."""
    words = [*scene.relative_to(root).parts[:-1], re.sub(_ENDING, "", path.stem)]
    return next((name for name in map(plain_split, words) if name in _SPLITS), WHOLE)


def _add(split: Split, canvas: Canvas, name: Path, claims: dict[Path, list[Feature]]) -> None:
    boxes: list[Box] = []
    areas: list[Any] = []
    for path, features in claims.items():
        own_boxes, own_areas = lay(path, features, canvas)
        wanted = any(f.name and not f.is_area for f in features), any(f.is_area for f in features)
        if wanted > (bool(own_boxes), bool(own_areas)):
            raise UserError(
                f"The shapes of {path} lie outside {canvas.name}. Correct the file's CRS, or the "
                "order of its longitudes and latitudes."
            )
        boxes, areas = boxes + own_boxes, areas + own_areas
    split.images.append(canvas.image(name.as_posix(), boxes, areas))


class _Pairing:
    def __init__(self, scenes: list[products.Files]) -> None:
        self.scenes, self.canvas = scenes, cache(Canvas)
        self.claims: _Claims = defaultdict(dict)
        self.remarks: list[str] = []
        self.names = defaultdict(list)
        radars = Counter(Path(s[0]).parent for s in scenes if products.polarisation(s[0]))
        for scene in scenes:
            paths = list(map(Path, scene))
            names = [name for path in paths for name in (path.name, path.stem)]
            if polarisation := products.polarisation(scene[0]):
                bare = re.sub(rf"(?i)[._ -]{polarisation}(?![a-z0-9])", "", paths[0].stem)
                names.append(bare)
                if radars[paths[0].parent] == 1:  # xView3 names a scene's folder.
                    names.append(paths[0].parent.name)
            for name in set(map(_key, names)):
                self.names[name].append(scene)

    def _named(self, name: str, path: Path) -> products.Files | None:
        scenes = self.names.get(_key(name), [])
        scenes = _below(path.parent, scenes) or scenes
        if len(scenes) > 1:
            raise UserError(f"{path} may be for {scenes[0][0]} or {scenes[1][0]}. Rename one.")
        return scenes[0] if scenes else None

    def by_name(self, path: Path, features: list[Feature]) -> bool:
        """Whether the file, or its features, name their scenes."""
        own = self._named(path.stem, path) or self._named(re.sub(_ENDING, "", path.stem), path)
        names = dict.fromkeys(feature.scene for feature in features if feature.scene)
        stated = {name: self._named(base_name(name), path) for name in names}
        if len(stated) == 1:  # A feature that was added by hand has no `image`.
            own = next(iter(stated.values()))
        if not own and not stated:
            return False
        if missing := [name for name, scene in stated.items() if scene is None]:
            self.remarks.append(f"{path} labels scenes that are not here: {some(missing)}.")
        if own and not features and not re.search(AREA, path.stem):
            self.claims[own][path] = []
        for feature in features:
            if not feature.scene and len(stated) > 1:
                raise ValueError("some of its features name their `image`, and others do not")
            if scene := stated[feature.scene] if feature.scene else own:
                self.claims[scene].setdefault(path, []).append(feature)
        return True

    def by_place(self, path: Path, features: list[Feature], free: list[products.Files]) -> None:
        """An area holds for each scene that it meets. Labels must meet one `free` scene."""
        near = _below(path.parent, self.scenes) or self.scenes
        if _is_area(path, features):
            for scene in near:
                if len(near) == 1 or self._meets(path, features, scene):
                    self.claims[scene][path] = features
            return
        met = [s for s in near if s in free and (len(near) == 1 or self._meets(path, features, s))]
        if len(met) > 1:
            raise UserError(
                f"{path} fits both {met[0][0]} and {met[1][0]}. Name it after its scene, or give "
                "each feature an `image` field with its scene's name."
            )
        for scene in met:
            self.claims[scene][path] = features

    def _meets(self, path: Path, features: list[Feature], scene: products.Files) -> bool:
        canvas = self.canvas(scene)
        return canvas.place is not None and any(lay(path, features, canvas))


def _below(folder: Path, scenes: list[products.Files]) -> list[products.Files]:
    return [scene for scene in scenes if Path(scene[0]).is_relative_to(folder)]
