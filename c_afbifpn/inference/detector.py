"""`Detector`: from a scene, an image or an array to `Detections`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from tqdm import tqdm

from .. import model_zoo
from ..data.preprocess import resize_for_test
from ..errors import UserError
from ..prefetch import prefetch
from ..runtime import check_device
from ..weights import Weights, read_weights
from .detections import Detections
from .engines import Engines
from .georeference import metres_between
from .network import Network
from .scene import Scene, Source, Window, open_scene
from .tiling import SECOND_LOOK_SCORE, detect_in_tiles, tile_windows

if TYPE_CHECKING:
    from .land_mask import LandMask

TILE, OVERLAP = 1024, 96
MIN_TILE, MAX_TILE = 128, 4096
MAX_PHOTO_PIXELS = 250_000_000


def locate_model(model: str | Path | None) -> str:
    """The weights behind a file, a URL, a run's folder or the name of a shipped config."""
    name = str(model or model_zoo.DEFAULT_MODEL)
    if name.endswith(".yaml"):
        return model_zoo.get_checkpoint_url(name)
    return str(Path(name, "model.safetensors")) if Path(name).is_dir() else name


class Detector:
    """Call it with a path or an array.

    Args:
        model: a shared model's path or URL, or a run's folder. None is the shipped ship detector.
        threshold: the lowest score to report. None is the model's own.
        device: "cpu" or "cuda". None is a GPU where there is one.
        engine: "torch", "openvino", "openvino-int8", or "auto" for the fastest.
        tile, overlap: in pixels. A model for photos resizes the whole image instead.
        progress: show a progress bar for an image of several tiles.
    """

    def __init__(
        self,
        model: str | Path | Weights | None = None,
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
        gpu = torch.cuda.is_available() and engine in ("auto", "torch")
        device = str(check_device(device or ("cuda" if gpu else "cpu")))
        self.weights = model if isinstance(model, Weights) else read_weights(locate_model(model))
        self.threshold = self.weights.threshold if threshold is None else threshold
        self.tile, self.overlap, self.progress = tile, overlap, progress
        self._floor = min(self.threshold, SECOND_LOOK_SCORE)
        self._network = Network(self.weights, device, self._floor)
        self._engines = Engines(self._network, engine, self.weights.int8)
        self.class_names = list(self.weights.classes or ())
        self.colour = self._network.cfg.INPUT.MODALITY == "photo"

    def __call__(
        self,
        source: Source,
        band: int | str | None = None,
        units: str = "auto",
        land_mask: str | Path | None = None,
    ) -> Detections:
        """
        Args:
            source: a path, or an array of shape (H, W) or (H, W, bands), with colour as RGB.
            band: its number from 1, or a polarisation such as "VH". None prefers VV or HH.
            units: of pixels that are not 8-bit: "amplitude", "power", "db" or "auto".
            land_mask: a file of polygons, or a raster in which land is not zero.
        """
        with open_scene(source, self.colour, band, units) as scene:
            return self.detect(scene, land_mask)

    def detect(self, scene: Scene, land_mask: str | Path | None = None) -> Detections:
        """The same for a scene that is already open."""
        with ExitStack() as stack:
            land = None
            if land_mask is not None:
                from .land_mask import open_land_mask  # Only here, because it is slow to import.

                land = stack.enter_context(open_land_mask(land_mask, scene))
            rows = self._in_photo(scene) if self.colour else self._in_tiles(scene, land)
            rows = rows[rows[:, 4] >= self.threshold]
            if land is not None:
                rows = rows[~land.contains((rows[:, :2] + rows[:, 2:4]) / 2)]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        size = scene.raster.width, scene.raster.height
        boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5].astype(int)
        found = Detections(
            scene.name, *size, scene.reading, self.class_names, boxes, scores, classes
        )
        found.time = scene.time
        if scene.place is not None:
            found.centres = scene.place.locate((boxes[:, :2] + boxes[:, 2:]) / 2)
            found.corners = corners = scene.place.locate(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
            found.metres = metres_between(corners[:, :2], corners[:, 1:3])
        return found

    def _in_photo(self, scene: Scene) -> np.ndarray:
        width, height = scene.raster.width, scene.raster.height
        if width * height > MAX_PHOTO_PIXELS:
            raise UserError(f"{scene.name} has over 250 megapixels: too many for a photo model.")
        pixels = resize_for_test(scene.pixels((0, 0, width, height)), self._network.cfg)
        rows = self._network([pixels], self._engines.choose(pixels.shape[:2], 1).engine)[0]
        rows[:, :4] *= [width / pixels.shape[1], height / pixels.shape[0]] * 2
        return rows

    def _in_tiles(self, scene: Scene, land: "LandMask | None") -> np.ndarray:
        width, height = scene.raster.width, scene.raster.height
        shape = min(height, self.tile), min(width, self.tile)
        tiles = len(tile_windows(width, height, self.tile, self.overlap))
        plan = self._engines.choose(shape, tiles)

        def read(windows: list[Window]) -> list[tuple[Window, np.ndarray | None]]:
            return [(w, None if land and land.covers(w) else scene.pixels(w)) for w in windows]

        def infer(batch: list[tuple[Window, np.ndarray | None]]) -> list[np.ndarray]:
            live = {w: pixels for w, pixels in batch if pixels is not None and pixels.any()}
            found = dict(zip(live, plan.run(list(live.values())), strict=True))
            return [
                self._placed(found[w], live[w], w) if w in live else np.zeros((0, 6))
                for w, _ in batch
            ]

        def detect(windows: Sequence[Window]) -> Iterator[np.ndarray]:
            bar.total += len(windows)
            waiting = iter(windows)
            batches = iter(lambda: list(islice(waiting, plan.batch)), [])
            for results in prefetch(infer, prefetch(read, batches, tiles > 1), plan.streams):
                bar.update(len(results))
                yield from results

        hidden = not self.progress or max(width, height) <= self.tile
        with tqdm(total=0, unit="tile", leave=False, disable=hidden) as bar, plan.sharing_cores():
            return detect_in_tiles(detect, width, height, self.tile, self.overlap)

    def _placed(self, rows: np.ndarray, pixels: np.ndarray, window: Window) -> np.ndarray:
        """In the scene's coordinates, without weak boxes and those whose middle is nodata."""
        rows = rows[rows[:, 4] >= self._floor]
        third = (rows[:, 2:4] - rows[:, :2]) / 3
        middles = np.hstack([np.floor(rows[:, :2] + third), np.ceil(rows[:, 2:4] - third)])
        rows = rows[[bool(pixels[y0:y1, x0:x1].any()) for x0, y0, x1, y1 in middles.astype(int)]]
        return rows + np.array([*window[:2], *window[:2], 0, 0])
