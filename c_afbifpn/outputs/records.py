"""Each scene's result, kept beside the output, so that a rerun skips what has not changed."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..inference.detections import Detections
from ..scenes.opening import open_gdal
from ..scenes.placing import side_files
from ..urls import is_remote, public

MAX_NESTING = 8  # of VRTs


class Records:
    def __init__(self, output: Path, recipe: Sequence[object]) -> None:
        """`recipe` is all but the scene that decides a result."""
        self.folder, self.recipe = output.with_name(f".{output.name}.scenes"), recipe

    def _path(self, scene: str) -> Path:
        return self.folder / f"{scene_key(scene)}.json"

    def fingerprint(self, files: Sequence[str]) -> str | None:
        """None for a scene that could change unseen, as a remote one can."""
        states = [file_state(path) for path in files]
        return None if None in states else _hash([*self.recipe, states])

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
    return _hash(public(scene) if is_remote(scene) else os.path.abspath(scene))


def file_state(name: str, depth: int = 0) -> list[object] | None:
    """Sizes and times that change with the file or folder, its side files, or a VRT's sources."""
    if is_remote(name) or not os.path.exists(name) or depth > MAX_NESTING:
        return None
    path = Path(name).parent if Path(name).name == "manifest.safe" else Path(name)
    files = sorted(path.rglob("*")) if path.is_dir() else [path, *side_files(path)]
    files += (
        path.absolute().parents[1].glob("annotation/*.xml")
        if path.parent.name == "measurement"
        else []
    )
    state: list[object] = [
        (f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()
    ]
    if path.suffix.lower() == ".vrt":
        with open_gdal(path) as dataset:
            state += [file_state(source, depth + 1) for source in dataset.files[1:]]
    return None if None in state else state


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
