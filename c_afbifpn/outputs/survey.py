"""Detection in many scenes for one output, with their records and pictures."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..inference import Detections, Detector
from ..prefetch import prefetch
from ..scenes.placing import Timing
from ..scenes.products import PREVIEW_SUFFIX, Files
from ..scenes.scene import open_scene
from ..urls import public
from .preview import write_preview
from .records import Records, scene_key
from .shapes import no_georeferencing
from .writers import MAPS

CHIP_BYTES = 2 << 20  # Files under this size are searched several at a time.


@dataclass
class Outcome:
    scene: Files
    found: Detections | UserError
    remembered: bool = False


@dataclass
class Survey:
    """`reading` are arguments of `open_scene`, and `scope` of `Detector.detect`.

    `timing` is for scenes that tell none, and `for_ais` refuses those with no place or time.
    """

    detector: Detector
    scenes: Sequence[Files]
    output: Path
    records: Records | None
    reading: dict[str, Any]
    scope: dict[str, Any]
    preview: bool
    timing: Timing | None = None
    for_ais: bool = False

    def __post_init__(self) -> None:
        self._stems = Counter(_stem(files).lower() for files in self.scenes)

    def run(self, share: Sequence[Files]) -> Iterator[Outcome]:
        streams = self.detector.engine.streams
        for small, scenes in groupby(share, _is_chip):
            threads = streams if small and len(share) > 1 else 0
            yield from prefetch(self._try, scenes, threads, streams)

    def _try(self, files: Files) -> Outcome:
        try:
            return self._search(files)
        except UserError as error:
            return Outcome(files, error)

    def _search(self, files: Files) -> Outcome:
        detector, records, name = self.detector, self.records, files[0]
        fingerprint = records.fingerprint(files) if records else None
        found = records.read(name, fingerprint) if records and fingerprint else None
        remembered = found is not None
        source = {"source": files, "colour": detector.colour, "rule": detector.rule, **self.reading}
        if found is None or self.preview:
            with open_scene(**source) as scene:
                scene.timing = scene.timing or self.timing
                self._check(scene.name, scene.place is not None, scene.timing is not None)
                if found is None:
                    found = detector.detect(scene, **self.scope)
                    if records and fingerprint:
                        records.write(name, fingerprint, found)
                if self.preview:
                    write_preview(scene, found, *self._pictures(files))
        self._check(found.image, found.centres is not None, found.time is not None)
        found.source = source
        return Outcome(files, found, remembered)

    def _check(self, name: str, placed: bool, timed: bool) -> None:
        if not placed and (self.for_ais or self.output.suffix.lower() in MAPS):
            raise no_georeferencing(name)
        if self.for_ais and not timed:
            raise UserError(f"{name} does not tell when it was taken. Give that with --time.")

    def _pictures(self, files: Files) -> tuple[Path, Path]:
        stem = _stem(files)
        stem = stem if self._stems[stem.lower()] == 1 else f"{stem}-{scene_key(files[0])[:8]}"
        folder = self.output.with_name(self.output.stem + PREVIEW_SUFFIX)
        return folder / f"{stem}.scene.png", folder / f"{stem}.crops.png"


def _stem(files: Files) -> str:
    return Path(public(files[0])).stem


def _is_chip(files: Files) -> bool:
    return os.path.isfile(files[0]) and os.path.getsize(files[0]) < CHIP_BYTES
