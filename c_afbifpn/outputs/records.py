"""Each scene's result, kept beside the output, so that a rerun skips what has not changed."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..inference.detections import Detections


class Records:
    def __init__(self, output: Path, recipe: Sequence[object]) -> None:
        """`recipe` is all but the scene that decides a result."""
        self.folder, self.recipe = output.with_name(f".{output.name}.scenes"), recipe

    def _path(self, scene: str) -> Path:
        return self.folder / f"{scene_key(scene)}.json"

    def fingerprint(self, scene: str) -> str:
        return _hash([*self.recipe, file_state(Path(scene)), file_state(Path(f"{scene}.aux.xml"))])

    def read(self, scene: str, fingerprint: str) -> Detections | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (stored := json.loads(self._path(scene).read_bytes()))["made_with"] == fingerprint:
                return Detections.from_dict(stored["found"] | {"image": scene})
        return None

    def write(self, scene: str, fingerprint: str, found: Detections) -> None:
        """Not atomic, which would cost a chip more than its search: a cut record is not read."""
        self.folder.mkdir(exist_ok=True)
        self._path(scene).write_text(
            json.dumps({"made_with": fingerprint, "found": found.to_dict()})
        )


def scene_key(scene: str) -> str:
    return _hash(os.path.abspath(scene))


def file_state(path: Path) -> list[tuple[int, int]]:
    """Sizes and times that change when the file, or a file in the folder, does."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
