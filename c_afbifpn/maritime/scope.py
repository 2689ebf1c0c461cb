"""The part of a scene to search: inside the user's area, and outside the user's land masks."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import shapely

from ..errors import InputWarning, OutsideAreaError
from ..scenes.footprints import within
from ..scenes.georeference import WGS84, reproject
from ..scenes.raster import Window
from ..scenes.scene import Scene
from .regions import Area, Region, open_area, open_mask
from .shoreline import look_up

PROBES = 24  # along each side of the scene
EXTENT_STEPS = 24


@dataclass
class Scope:
    masks: list[Region]
    area: Area | None

    def searches(self, window: Window) -> bool:
        wanted = self.area is None or self.area.meets(window)
        return wanted and not any(mask.covers(window) for mask in self.masks)

    def holds(self, pixels: np.ndarray) -> np.ndarray:
        """Whether each of (M, 2) points is inside."""
        inside = np.ones(len(pixels), bool) if self.area is None else self.area.contains(pixels)
        for mask in self.masks:
            inside &= ~mask.contains(pixels)
        return inside

    def narrow(self, footprint: str) -> str:
        """The part of a scene's footprint that lies in the area."""
        if (area := self.area) is None:
            return footprint
        shapes = shapely.transform(area.polygons, lambda xy: reproject(xy, area.crs, WGS84))
        return within(footprint, shapely.make_valid(shapes))


@contextmanager
def open_scope(
    scene: Scene,
    masks: Sequence[str | Path],
    area: str | Path | Sequence[float] | None,
    radius: float,
) -> Iterator[Scope]:
    """Also narrows the scene's extent to the area."""
    with ExitStack() as stack:
        scope = Scope([stack.enter_context(open_mask(Path(m), scene, radius)) for m in masks], None)
        for path, mask in zip(masks, scope.masks, strict=True):
            _name_doubts(path, mask, scene)
        if area is not None:
            scope.area = open_area(area, scene)
            scene.extent = _extent(scope.area, scene)
        yield scope


def _extent(area: Area, scene: Scene) -> Window:
    width, height = scene.raster.width, scene.raster.height
    step = max(max(width, height) // EXTENT_STEPS, 256)
    corners = product(range(0, width, step), range(0, height, step))
    cells = [(x, y, min(x + step, width), min(y + step, height)) for x, y in corners]
    met = np.array(list(filter(area.meets, cells)))
    if not len(met):
        raise OutsideAreaError(f"{scene.name} lies outside the area.")
    return *met[:, :2].min(0).tolist(), *met[:, 2:].max(0).tolist()


def _name_doubts(path: str | Path, mask: Region, scene: Scene) -> None:
    assert scene.place is not None
    size = scene.raster.width, scene.raster.height
    probes = np.dstack(
        np.meshgrid(*((np.arange(PROBES) + 0.5) * side / PROBES for side in size))
    ).reshape(-1, 2)
    masked, land = mask.contains(probes), look_up(scene.place.locate(probes), measure=False).on_land
    if not mask.meets((0, 0, *size)):
        doubt = f"covers nothing of {scene.name}"
    elif (masked & ~land).sum() > (~land).sum() / 2 and (masked & land).sum() <= land.sum() / 2:
        doubt = f"covers most of the water in {scene.name}, and may be inverted"
    else:
        return
    warnings.warn(f"The land mask {path} {doubt}.", InputWarning, stacklevel=2)
