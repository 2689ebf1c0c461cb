"""A user's folder as data sets: its own splits, and two that are cut from its training images."""

import re
from functools import cached_property
from pathlib import Path

from .dataset import Dataset
from .files import WHOLE, LabelledImage, some
from .folder import Record, find_split, read_folder, split_name, to_records
from .unused import unused_files

CUT = ("auto_train", "auto_val")


class Folder:
    """Reads the labels once, for all of its splits."""

    def __init__(self, path: str | Path) -> None:
        self.path, self.labels = Path(path).expanduser(), read_folder(path)

    def dataset(self, name: str, split: str) -> Dataset:
        labels, ids = self.labels, {}
        if split in CUT:
            records, used = self._cut[CUT.index(split)], self._training
        else:
            own = find_split(labels, split, self.path)
            records, used, ids = to_records(own.images, labels.classes), [split], own.category_ids
        sources = set().union(*(find_split(labels, key, self.path).sources for key in used))
        remarks = list(labels.remarks)
        if unused := [path for path in self._unused if path not in sources]:
            remarks.append(f"These files look like labels, and are not used: {some(unused)}.")
        metric = "voc12" if labels.layout == "VOC" else None
        return Dataset(name, records, labels.classes, metric, ids, remarks)

    @cached_property
    def _unused(self) -> list[Path]:
        return unused_files(self.path, self.labels)

    @cached_property
    def _training(self) -> list[str]:
        for name in ("train", "trainval", WHOLE):
            if key := split_name(self.labels, name):
                return [key]
        splits = list(self.labels.splits)
        return [key for key in splits if not re.search("val|test", key)] or splits

    def _images(self, *keys: str) -> list[LabelledImage]:
        return [image for key in keys for image in find_split(self.labels, key, self.path).images]

    def _held_out(self, name: str) -> str | None:
        """The split, unless its images are all training images too, or none has a label."""
        key = split_name(self.labels, name)
        if key is None or key in self._training:
            return None
        images, seen = self._images(key), {image.path for image in self._images(*self._training)}
        apart = name == "test" or any(image.path not in seen for image in images)
        return key if apart and any(image.boxes for image in images) else None

    @cached_property
    def _cut(self) -> tuple[list[Record], list[Record]]:
        from .cutting import cut_validation  # Only here, because it is slow to import.

        images = self._images(*self._training)
        tested = {image.path for image in self._images(*filter(None, [self._held_out("test")]))}
        images = [image for image in images if image.path not in tested] or images
        return cut_validation(to_records(images, self.labels.classes), str(self.path))

    def plan(self) -> tuple[list[str], list[str], list[str]]:
        """The splits to train on, those to score with validation first, and any that are left."""
        val, test = self._held_out("val"), self._held_out("test")
        train, scored = (self._training, ["val"]) if val else ([CUT[0]], [CUT[1]])
        used = {i.path for i in self._images(*self._training, *filter(None, [val, test]))}
        left = [
            key
            for key, split in self.labels.splits.items()
            if key != WHOLE or self.labels.layout == "scenes"
            if any(image.boxes and image.path not in used for image in split.images)
        ]
        return train, scored + ["test"] * bool(test), left
