"""What describes a YOLO folder: `data.yaml`, and the lists of class names."""

import json
import math
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from .files import Files, Split, clean_name, read_bytes, read_lines

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
MAX_CLASSES = 100_000
Names = dict[int, str]


class Descriptions:
    """Reads each file once. Their faults are the `problems` of `read`."""

    def __init__(self, root: Path, files: Files) -> None:
        self.root, self.files, self.read = root, files, Split()
        self.path, self.settings = self._yaml(root)
        self._own: dict[Path, tuple[Path, Names] | None] = {}
        self.keypoints = 0
        self._unnamed: Names = {}
        with self.read.reading(self.path, "YAML"):
            if shape := self.settings.get("kpt_shape"):
                self.keypoints = math.prod(map(int, shape))
            count = min(int(float(self.settings.get("nc") or 0)), MAX_CLASSES)
            self._unnamed = {i: str(i) for i in range(count)}

    def _yaml(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        found = {}
        paths = self.files.with_suffix(folder, ".yaml", ".yml")
        for path in [path for path in paths if path.stem.lower() == "data"] or paths:
            with self.read.reading(path, "YAML"):
                try:
                    content = yaml.load(read_bytes(path), yaml.BaseLoader)  # so "no" stays a name
                except yaml.YAMLError as error:
                    raise ValueError(" ".join(str(error).split())) from None
                if isinstance(content, dict) and content.keys() & {"names", "train", "val"}:
                    found[path] = content
                elif path.stem.lower() == "data" and "nc" not in (content or ()):
                    raise ValueError("it has no `names` and no splits")
        first = next(iter(found.items()), (folder, {}))
        if other := next((path for path in found if found[path] != first[1]), None):
            self.read.problems.append(
                f"{first[0]} and {other} both describe the data. Name the right one data.yaml."
            )
        return first

    def _names_in(self, folder: Path) -> tuple[Path, Names] | None:
        path, settings = (self.path, self.settings) if folder == self.root else self._yaml(folder)
        with self.read.reading(path, "YAML"):
            if names := settings.get("names"):
                names = dict(enumerate(names)) if isinstance(names, list) else names
                if isinstance(names, str) or not all(isinstance(n, str) for n in names.values()):
                    raise ValueError("`names` must be a list of names")
                if float(settings.get("nc") or len(names)) != len(names):
                    raise ValueError(f"`nc` is {settings['nc']}, and it has {len(names)} names")
                return path, {int(i): clean_name(name) for i, name in names.items()}
        for path in self.files.existing(folder, NAME_LISTS)[:1]:
            with self.read.reading(path, "as a list of classes"):
                names = dict(enumerate(map(clean_name, read_lines(path))))
                # Label Studio lets a project number its classes, and says so only here.
                for notes in self.files.existing(folder, ["notes.json"]):
                    categories = json.loads(read_bytes(notes)).get("categories", ())
                    numbered = {int(c["id"]): clean_name(c["name"]) for c in categories}
                    names = numbered if [*numbered.values()] == [*names.values()] else names
                return path, names
        return None

    def names(self, *folders: Path) -> Names:
        """Of labels in `folders`: the nearest in or above them, or else another split's."""
        above = [f for folder in folders for f in (folder, *folder.parents)]
        inside = sorted((f for f in above if self.root in f.parents), key=lambda f: -len(f.parts))
        for folder in (self.root, *inside):
            if folder not in self._own:
                self._own[folder] = self._names_in(folder)
        nearest = (self._own[folder] for folder in (*inside, *self._own))
        path, names = next(filter(None, nearest), (self.path, self._unnamed))
        top, stated = self._own[self.root] or (None, {})
        if top != self.path:
            return names
        # `data.yaml` may rename the classes of a labelling tool's list, but not reorder them.
        numbers = {name: i for i, name in stated.items()}
        if any(numbers.get(name, i) != i for i, name in names.items()):
            raise UserError(
                f"{path} and {top} number the classes differently. Remove the wrong one."
            )
        return stated

    def classes(self, used: set[str]) -> list[str]:
        """The names in their order, or where there are none, the numbers."""
        found = [own for own in self._own.values() if own]
        if found and found[0][0] == self.path:
            found = found[:1]
        named = [names[i] for _, names in found for i in sorted(names)]
        return named or sorted(filter(str.isdecimal, {*used, *self._unnamed.values()}), key=int)
