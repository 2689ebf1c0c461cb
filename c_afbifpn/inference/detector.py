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
from ..maritime.ships import check_resolution, keep_ships
from ..maritime.water import water_heights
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
from .views import View, choose_zoom, views_of

if TYPE_CHECKING:
    from ..maritime.scope import Scope

TILE, OVERLAP = 1024, 96
MIN_TILE, MAX_TILE = 128, 4096
MAX_PHOTO_PIXELS = 250_000_000
MASK_RADIUS = 150.0  # metres, which covers a platform or a turbine and its sidelobes

type Masks = str | Path | Sequence[str | Path] | None
type AreaSource = str | Path | Sequence[float] | None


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
        self.engine = open_engine(model, engine, device, threshold)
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
        land_mask: Masks = None,
        pixel_size: float | None = None,
        area: AreaSource = None,
        mask_radius: float = MASK_RADIUS,
    ) -> Detections:
        """The detections, best first.

        Args:
            source: a path or URL, or an array of shape (H, W) or (H, W, bands), with colour as RGB.
            band: its number from 1, or a polarisation such as "VH". None uses the backscatter.
            units: "amplitude", "power", "db" or "auto".
            land_mask: one or more files of polygons or points, or rasters whose land is not zero.
            pixel_size: in metres, for an input with no georeferencing.
            area: a file of polygons, or (west, south, east, north) in degrees, to search alone.
            mask_radius: the metres around a mask's points, where they have no `radius` field.
        """
        with open_scene(source, self.colour, band, units, self.rule, pixel_size) as scene:
            return self.detect(scene, land_mask, area, mask_radius)

    def detect(
        self,
        scene: Scene,
        land_mask: Masks = None,
        area: AreaSource = None,
        mask_radius: float = MASK_RADIUS,
    ) -> Detections:
        """The same for a scene that is already open."""
        masks = [land_mask] if isinstance(land_mask, str | Path) else list(land_mask or ())
        if self.model.finds_ships:
            check_resolution(scene)
        with ExitStack() as stack:
            scope = None
            if masks or area is not None:
                from ..maritime.scope import open_scope  # It is slow to import.

                scope = stack.enter_context(open_scope(scene, masks, area, mask_radius))
            found = self._in_photo(scene) if self.colour else self._in_tiles(scene, scope)
            found = found[found.scores >= self.threshold]
            if self.model.finds_ships and scene.place and len(scene.place.terrain) and len(found):
                scene.place.water_height = water_heights(scene.place)
            found = found if scope is None else found[scope.holds(found.middles)]
        found = replace(
            found[np.argsort(-found.scores, kind="stable")],
            image=scene.name,
            width=scene.raster.width,
            height=scene.raster.height,
            units=scene.reading,
            class_names=self.class_names,
        )
        if not self.model.measures_hulls:
            found.hulls = None
        elif not len(found):
            found.hulls = np.zeros((0, 2))
        found = measure(found, scene)
        if scope is not None and found.footprint:
            found.footprint = scope.narrow(found.footprint)
        return keep_ships(found) if self.model.finds_ships else found

    def _in_photo(self, scene: Scene) -> Detections:
        width, height = scene.raster.width, scene.raster.height
        if width * height > MAX_PHOTO_PIXELS:
            raise UserError(f"{scene.name} has over 250 megapixels: too many for a photo model.")
        limits = (self.model.setting(f"INPUT.{end}_SIZE_TEST") for end in ("MIN", "MAX"))
        pixels = resize(scene.pixels((0, 0, width, height)), resize_factor(height, width, *limits))
        return self.engine([pixels])[0].moved(np.divide([width, height], pixels.shape[1::-1]))

    def _in_tiles(self, scene: Scene, scope: "Scope | None") -> Detections:
        width, height, engine = scene.raster.width, scene.raster.height, self.engine
        zoom = choose_zoom(scene.pixel_metres, self.model.setting("INPUT.PIXEL_METRES"))
        tile = min(round(self.tile / zoom.max()), max(self.tile, MAX_TILE // 2))
        overlap = min(round(self.overlap / zoom.max()), tile // 4 if zoom.max() < 1 else tile)
        large, floor = max(width, height) > tile, min(self.threshold, SECOND_LOOK_SCORE)
        screened = large and self.model.finds_ships
        scene.scalings  # noqa: B018  Fitted now: only this thread may read the file.

        def settle(view: View, found: Detections) -> Detections:
            mapped = self.model.finds_ships and scene.place is not None
            return view.place(found[found.scores >= floor], with_surroundings=mapped)

        def search(tiles: Sequence[tuple[Window, Sequence[np.ndarray]]]) -> list[Detections]:
            views = [views_of(scene, window, raws, zoom, screened) for window, raws in tiles]
            answers = iter(engine([view.pixels for own in views for view in own]))
            return [Detections.join([settle(view, next(answers)) for view in own]) for own in views]

        def detect(windows: Sequence[Window]) -> Iterator[Detections]:
            wanted = [window for window in windows if scope is None or scope.searches(window)]
            raws = zip(*(sweep(raster, wanted) for raster in scene.rasters), strict=True)
            batches = batched(zip(wanted, raws, strict=True), engine.batch)
            results = prefetch(search, batches, engine.streams * large, 4 * engine.streams)
            found, searched = (one for batch in results for one in batch), set(wanted)
            bar.total += len(windows)
            for window in windows:
                yield next(found) if window in searched else Detections()
                bar.update()

        hidden = None if self.progress and large else True
        with tqdm(total=0, unit="tile", leave=False, disable=hidden) as bar:
            return detect_in_tiles(detect, width, height, tile, overlap)
