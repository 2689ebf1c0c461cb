"""`Detector`: from a scene, an image or an array to `Detections`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from ..errors import UserError
from ..prefetch import prefetch
from ..scenes.raster import Window
from ..scenes.resizing import resize, resize_factor
from ..scenes.scene import Scene, Source, open_scene
from ..scenes.sweep import sweep
from .description import Description
from .detections import Detections
from .engines import open_engine
from .measuring import measure
from .tiling import SECOND_LOOK_SCORE, detect_in_tiles
from .views import choose_zoom, views_of

if TYPE_CHECKING:
    from ..maritime.land_mask import LandMask

TILE, OVERLAP = 1024, 96
MIN_TILE, MAX_TILE = 128, 4096
MAX_PHOTO_PIXELS = 250_000_000


class Detector:
    """Call it with a path or an array. Several threads may call one detector.

    Args:
        model: a shared model's or an exported ONNX file's path or URL, or a run's folder. None is
            the shipped ship detector.
        threshold: the lowest score to report. None is the model's own.
        device: "cpu" or "cuda". None is a GPU where there is one.
        engine: "torch", "openvino", "openvino-int8", or "auto" for the fastest.
        tile, overlap: in the model's pixels. A model for photos resizes the whole image instead.
        progress: show a progress bar for an image of several tiles.
    """

    def __init__(
        self,
        model: str | Path | Description | None = None,
        threshold: float | None = None,
        device: str | None = None,
        engine: str = "auto",
        tile: int = TILE,
        overlap: int = OVERLAP,
        progress: bool = False,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}, and it must be from 0 to 1.")
        if not (MIN_TILE <= tile <= MAX_TILE and 0 <= overlap <= tile // 2):
            raise UserError(
                f"The tile must be from {MIN_TILE} to {MAX_TILE} pixels and the overlap at most "
                f"half of it, not {tile} and {overlap}."
            )
        self.engine = open_engine(model, engine, device, 1.0 if threshold is None else threshold)
        self.model = self.engine.description
        self.threshold = self.model.threshold if threshold is None else threshold
        self.tile, self.overlap, self.progress = tile, overlap, progress
        self.class_names = list(self.model.classes or ())
        self.colour = self.model.setting("INPUT.MODALITY") == "photo"
        self.rule: str = self.model.setting("INPUT.SCALING")

    def __call__(
        self,
        source: Source,
        band: int | str | None = None,
        units: str = "auto",
        land_mask: str | Path | None = None,
        pixel_size: float | None = None,
    ) -> Detections:
        """The detections, best first.

        Args:
            source: a path, or an array of shape (H, W) or (H, W, bands), with colour as RGB.
            band: its number from 1, or a polarisation such as "VH". None prefers VV or HH.
            units: "amplitude", "power", "db" or "auto".
            land_mask: a file of polygons, or a raster in which land is not zero.
            pixel_size: in metres, for an input with no georeferencing.
        """
        with open_scene(source, self.colour, band, units, self.rule, pixel_size) as scene:
            return self.detect(scene, land_mask)

    def detect(self, scene: Scene, land_mask: str | Path | None = None) -> Detections:
        """The same for a scene that is already open."""
        with ExitStack() as stack:
            land = None
            if land_mask is not None:
                from ..maritime.land_mask import open_land_mask  # It is slow to import.

                land = stack.enter_context(open_land_mask(land_mask, scene))
            found = self._in_photo(scene) if self.colour else self._in_tiles(scene, land)
            found = found[found.scores >= self.threshold]
            if land is not None:
                found = found[~land.contains(found.middles)]
        found = replace(
            found[np.argsort(-found.scores, kind="stable")],
            image=scene.name,
            width=scene.raster.width,
            height=scene.raster.height,
            units=scene.reading,
            class_names=self.class_names,
            time=scene.time,
        )
        if not self.model.measures_hulls:
            found.hulls = None
        elif not len(found):
            found.hulls = np.zeros((0, 2))
        return measure(found, scene)

    def _in_photo(self, scene: Scene) -> Detections:
        width, height = scene.raster.width, scene.raster.height
        if width * height > MAX_PHOTO_PIXELS:
            raise UserError(f"{scene.name} has over 250 megapixels: too many for a photo model.")
        limits = (self.model.setting(f"INPUT.{end}_SIZE_TEST") for end in ("MIN", "MAX"))
        pixels = resize(scene.pixels((0, 0, width, height)), resize_factor(height, width, *limits))
        return self.engine([pixels])[0].moved(np.divide([width, height], pixels.shape[1::-1]))

    def _in_tiles(self, scene: Scene, land: "LandMask | None") -> Detections:
        width, height, engine = scene.raster.width, scene.raster.height, self.engine
        zoom = choose_zoom(scene.pixel_metres, self.model.setting("INPUT.PIXEL_METRES"))
        tile = min(round(self.tile / zoom.max()), max(self.tile, MAX_TILE // 2))
        overlap = min(round(self.overlap / zoom.max()), tile // 4 if zoom.max() < 1 else tile)
        large, floor = max(width, height) > tile, min(self.threshold, SECOND_LOOK_SCORE)
        screened = large and self.model.finds_ships

        def search(tiles: Sequence[tuple[Window, np.ndarray]]) -> list[Detections]:
            views = [views_of(raw, window, scene.scaling, zoom, screened) for window, raw in tiles]
            answers = iter(engine([view.pixels for own in views for view in own]))
            placed = [
                [v.place(f[f.scores >= floor]) for v, f in zip(own, answers, strict=False)]
                for own in views
            ]
            return list(map(Detections.join, placed))

        def detect(windows: Sequence[Window]) -> Iterator[Detections]:
            wet = [window for window in windows if not (land and land.covers(window))]
            tiles = zip(wet, sweep(scene.raster, wet), strict=True)
            batches = batched(tiles, engine.batch, strict=False)
            results = prefetch(search, batches, engine.streams * large, 4 * engine.streams)
            found, searched = (one for batch in results for one in batch), set(wet)
            bar.total += len(windows)
            for window in windows:
                yield next(found) if window in searched else Detections()
                bar.update()

        hidden = None if self.progress and large else True
        with tqdm(total=0, unit="tile", leave=False, disable=hidden) as bar:
            return detect_in_tiles(detect, width, height, tile, overlap)
