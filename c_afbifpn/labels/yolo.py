"""Folders with a text file for each image, YOLO's or DOTA's, by Ultralytics' rules.

The splits are those of `data.yaml`. Where it is silent, they are the lists `train.txt` and its
like, or the folders `images/<split>` or `<split>/images`.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .files import (
    SPLIT_WORDS,
    WHOLE,
    Files,
    LabelledImage,
    Labels,
    Split,
    plain_split,
    read_lines,
)
from .lines import DOTA_FOLDERS, read_boxes
from .yolo_names import NAME_LISTS, Descriptions

_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")


def read(root: Path, files: Files) -> Labels:
    return _Reader(Path(os.path.normpath(root)), files).read()


class _Reader:
    def __init__(self, root: Path, files: Files) -> None:
        self.root, self.files, self.labels = root, files, Labels("YOLO")
        self.described = Descriptions(root, files)
        self.read_once: dict[Path, Split] = {}  # what each image gave
        self._twin, self._names = cache(self._find_twin), cache(self.described.names)

    def read(self) -> Labels:
        splits, folders = self.labels.splits, dict(self._folders())
        sources: dict[str, list[Path]] = {}
        if folders:
            sources = {plain_split(p.stem): [p] for p in self.files.existing(self.root, _LISTS)}
        problems = self._declared(sources, folders)
        for name, paths in sources.items():
            splits[name] = self._split(paths)
            splits[name].problems += problems.get(name, [])
        taken = {name: {image.path for image in split.images} for name, split in splits.items()}
        for name, folder in folders.items():
            own = self._split([folder], deep=name != WHOLE or len(folders) == 1)
            images = {image.path for image in own.images}
            shared = name != WHOLE and any(map(images.intersection, taken.values()))
            if same := [key for key in taken if key == plain_split(name) or taken[key] == images]:
                self.labels.aliases[name] = max(same, key=plain_split(name).__eq__)
            elif not shared:
                splits[name] = own
        for split in splits.values():
            split.problems[:0] = self.described.read.problems
        self.labels.classes = self.described.classes(
            {box.name for split in splits.values() for i in split.images for box in i.boxes}
        )
        return self.labels

    def _folders(self) -> Iterator[tuple[str, Path]]:
        """(split, folder of images), for those that have labels."""
        files = self.files
        for top in files.existing(self.root, ["images"]):
            for folder in files.folders(top):
                if self._twin(folder) or self._has_labels_beside(folder):
                    yield folder.name.lower(), folder
        for folder in (self.root, *files.folders(self.root)):
            name = WHOLE if folder == self.root else folder.name.lower()
            images = files.find(folder, "images")
            if images and (self._twin(images) or self._has_labels_beside(images)):
                if files.images(images) or (name != WHOLE and files.folders(images)):
                    yield name, images
            elif name != "images" and self._has_labels_beside(folder):
                yield name, folder

    def _has_labels_beside(self, folder: Path) -> bool:
        return any(self.files.find(folder, f"{p.stem}.txt") for p in self.files.images(folder))

    def _find_twin(self, folder: Path) -> Path | None:
        """The folder with `labels` in place of the last `images`, if there is one."""
        parts = folder.parts
        at = max((i for i, part in enumerate(parts) if part.lower() == "images"), default=None)
        if at is None:
            return None
        twins = ("/".join([name, *parts[at + 1 :]]) for name in (*DOTA_FOLDERS, "labels"))
        found = self.files.existing(Path(*parts[:at]), twins)
        return found[0] if found else None

    def _declared(
        self, sources: dict[str, list[Path]], folders: dict[str, Path]
    ) -> dict[str, list[str]]:
        """Puts the splits of `data.yaml` into `sources`, and returns their problems."""
        settings, problems = self.described.settings, {}
        for key in ("train", "validation", "val", "test"):
            value, name = settings.get(key), plain_split(key)
            if not value or value in ("null", "~"):
                continue
            entries = list(map(str, value if isinstance(value, list) else [value]))
            found = list(map(self._resolve, entries))
            if found == [None] and not entries[0].lower().endswith(".txt"):
                # The folders were moved about, or Roboflow names a split that has no images.
                here = name in map(plain_split, folders)
                if name in entries[0].lower() if here else name != "train" or WHOLE in folders:
                    continue
            sources[name] = list(filter(None, found))
            problems[name] = [
                f"{self.described.path} names {entry} for {key}, which is missing. Correct it."
                for entry, path in zip(entries, found, strict=True)
                if path is None
            ]
        return problems

    def _resolve(self, entry: str) -> Path | None:
        """From `path`, as Ultralytics does. Another machine's path is found by its end."""
        entry = entry.replace("\\", "/")
        base = str(self.described.settings.get("path") or ".").replace("\\", "/")
        for name in (f"{base}/{entry}", f"{base}/{entry.removeprefix('../')}", entry):
            if os.path.isabs(entry) and name != entry:
                continue
            start = Path("/") if os.path.isabs(name) else self.root
            if (path := self.files.find(start, name)) and path.exists():
                return Path(os.path.normpath(path))
        parts = [part for part in f"{base}/{entry}".split("/") if part not in ("", ".", "..")]
        for i in range(len(parts)):
            if path := self.files.find(self.root, "/".join(parts[i:])):
                return path
            if re.match(SPLIT_WORDS, parts[i], re.I) and i >= len(parts) - 2:
                break  # Without that folder, the rest would be another split's.
        return None

    def _split(self, paths: list[Path], deep: bool = True) -> Split:
        """Of folders of images, and lists of them."""
        split, images = Split(), []
        for path in paths:
            if path.is_dir():
                for folder in self.files.walk(path) if deep else [path]:
                    images += self.files.images(folder)
                    split.problems += self._orphans(folder)
                continue
            with split.reading(path, "as a list of images"):
                homes = [path.parent, *self.files.existing(self.root, [".", "images"])]
                homes += self.files.existing(
                    self.root, [f"images/{path.stem}", f"{path.stem}/images"]
                )
                for line in read_lines(path):
                    if image := self.files.listed_image(homes, line):
                        images.append(image)
                    else:
                        split.problems.append(
                            f"{path} lists the image {line}, which is missing. Add it."
                        )
        images = list(dict.fromkeys(images))
        stems = Counter(image.with_suffix("") for image in images)
        for image in images:
            own = self._image(image)
            if own.sources and stems[image.with_suffix("")] > 1:
                label = next(iter(own.sources))
                split.problems.append(
                    f"Two images, one of them {image}, share {label}. Rename one."
                )
            split.images += own.images
            split.problems += own.problems
            split.sources |= own.sources
        return split

    def _orphans(self, folder: Path) -> list[str]:
        twin, files = self._twin(folder), self.files
        used = {files.find(twin, f"{image.stem}.txt") for image in files.images(folder) if twin}
        return [
            f"{path} has no image in {folder}. Add it, or remove the file."
            for path in (files.with_suffix(twin, ".txt") if twin else ())
            if path not in used and path.name.lower() not in NAME_LISTS
        ]

    def _image(self, image: Path) -> Split:
        if image in self.read_once:
            return self.read_once[image]
        own = self.read_once[image] = Split()
        homes = filter(None, [self._twin(image.parent), image.parent])
        path = next(filter(None, (self.files.find(f, f"{image.stem}.txt") for f in homes)), None)
        if path is None:
            own.images.append(LabelledImage(image, image.name, []))
            return own
        with own.reading(path, "YOLO or DOTA text"):
            names = self._names(path.parent, image.parent)
            boxes, dota = read_boxes(path, names, self.described.keypoints)
            own.images.append(LabelledImage(image, image.name, boxes, relative=not dota))
            self.labels.layout = "DOTA" if dota else self.labels.layout
        return own
