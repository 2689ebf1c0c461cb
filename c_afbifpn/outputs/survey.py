"""Detection in many scenes for one output, with their records and pictures."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ..errors import UserError
from ..inference import Detections, Detector
from ..prefetch import prefetch
from ..scenes.scene import PREVIEW_SUFFIX, open_scene
from .preview import write_preview
from .records import Records, scene_key
from .writers import no_georeferencing

CHIP_BYTES = 2 << 20  # Files under this size are searched several at a time.


@dataclass
class Outcome:
    scene: str
    found: Detections | UserError
    remembered: bool = False


@dataclass
class Survey:
    """The last five fields are the options of `detect`."""

    detector: Detector
    scenes: Sequence[str]
    output: Path
    records: Records | None
    band: str | None
    units: str
    pixel_size: float | None
    land_mask: Path | None
    preview: bool

    def __post_init__(self) -> None:
        self._stems = Counter(Path(name).stem.lower() for name in self.scenes)

    def run(self, share: Sequence[str]) -> Iterator[Outcome]:
        streams = self.detector.engine.streams
        for small, names in groupby(share, _is_chip):
            yield from prefetch(
                self._try, names, streams if small and len(share) > 1 else 0, streams
            )

    def _try(self, name: str) -> Outcome:
        try:
            return self._search(name)
        except UserError as error:
            return Outcome(name, error)

    def _search(self, name: str) -> Outcome:
        detector, records = self.detector, self.records if os.path.exists(name) else None
        fingerprint = records.fingerprint(name) if records else ""
        found = records.read(name, fingerprint) if records else None
        remembered = found is not None
        if found is None or self.preview:
            reading = self.band, self.units, detector.rule, self.pixel_size
            with open_scene(name, detector.colour, *reading) as scene:
                if scene.place is None and self.output.suffix.lower() == ".geojson":
                    raise no_georeferencing(name)
                if found is None:
                    found = detector.detect(scene, self.land_mask)
                    if records:
                        records.write(name, fingerprint, found)
                if self.preview:
                    write_preview(scene, found, *self._pictures(name))
        return Outcome(name, found, remembered)

    def _pictures(self, name: str) -> tuple[Path, Path]:
        stem = Path(name).stem
        stem = stem if self._stems[stem.lower()] == 1 else f"{stem}-{scene_key(name)[:8]}"
        folder = self.output.with_name(self.output.stem + PREVIEW_SUFFIX)
        return folder / f"{stem}.scene.png", folder / f"{stem}.crops.png"


def _is_chip(name: str) -> bool:
    return os.path.isfile(name) and os.path.getsize(name) < CHIP_BYTES
