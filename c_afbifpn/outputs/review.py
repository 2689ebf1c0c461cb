"""The review page: one HTML file with its pictures, its data and its script inside."""

import base64
import hashlib
import io
import json
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely
from PIL import Image

from ..errors import InputWarning
from ..scenes.footprints import footprint
from ..scenes.georeference import WGS84, plane_at, reproject, travel
from ..scenes.reopening import reopen, to_pixels
from ..scenes.scene import Scene
from ..scenes.sweep import sweep
from .preview import shrink
from .rows import GENERATOR, Row, Sheet
from .shapes import map_shapes, pixel_shapes

# Speckle takes about half a byte a pixel, so these keep 5,000 ships under 30 MB.
OVERVIEW_PIXELS, CROP_PIXELS = 10_000_000, 20_000_000
CROP_SIDES = (32, 192)
_OPENING, _CLOSING = '<script type="application/json" id="data">', "</script>"


def write_review(path: Path, columns: list[str], sheets: list[Sheet], _: str) -> None:
    count = sum(len(sheet.ships) + len(sheet.missed) for sheet in sheets)
    side = int(np.clip(math.isqrt(CROP_PIXELS // max(count, 1)), *CROP_SIDES))
    scenes, features = [], []
    for number, sheet in enumerate(sheets):
        with reopen(sheet.found) as scene:
            view, marks = _view(sheet, scene, side, OVERVIEW_PIXELS / len(sheets))
        scenes.append(sheet.scene | view)
        features += [mark | {"scene": number} for mark in marks]
    if bare := [s["image"] for s in scenes if s["image"] and "picture" not in s]:
        warnings.warn(
            f"The page has no pictures of {bare[0]}{' and others' * (len(bare) > 1)}, which cannot "
            "be opened from this folder.",
            InputWarning,
            stacklevel=3,
        )
    content = {"columns": columns, "scenes": scenes, "features": features}
    # With no < in it, no name can end the element.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    page, style, script = (
        (files(__package__) / f"page/review.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    page = page.format(
        generator=GENERATOR,
        policy=f"default-src 'none'; img-src data:; style-src {_pin(style)}; "
        f"script-src {_pin(script)}",
        style=style,
        data=_OPENING + data + _CLOSING,
        script=script,
    )
    path.write_bytes(page.encode())


def read_review(path: Path) -> dict[str, Any]:
    """The page's features and scenes. Decisions are in the browser, and not in the file."""
    return json.loads(path.read_text("utf-8").partition(_OPENING)[2].partition(_CLOSING)[0])


def _pin(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _view(sheet: Sheet, scene: Scene | None, side: int, pixels: float) -> tuple[Row, list[Row]]:
    """What the page needs of a scene, and of each of its ships."""
    found, missed, place = sheet.found, sheet.found.missed, scene and scene.place
    placed = bool(found.footprint or np.isnan(found.boxes).any())
    placed |= bool(np.isfinite(found.numbers("centres")).any())
    if placed and place and found.length_m is None and not np.isnan(found.boxes).any():
        found = replace(found, corners=place.locate(found.box_corners))
    shapes = map_shapes(found, "hull") if placed else pixel_shapes(found)
    shapes += map_shapes(missed, "point")
    view: Row = {"name": PureWindowsPath(sheet.scene["image"]).name, "placed": placed}
    places = np.vstack([part.numbers("centres") for part in (found, missed) if part is not None])
    boxes = np.vstack([found.boxes, np.full((len(sheet.missed), 4), np.nan)])
    if (boxless := np.isnan(boxes).any(1)).any():
        if scene and place:
            points = to_pixels(scene, places[boxless])
        else:  # a plain map, in pixels of 10 m
            points = reproject(places, WGS84, plane_at(places[0])) / [10, -10]
            scene, boxless, view = None, boxless | True, view | {"metres": 10, "north": [0, -1]}
        boxes[boxless] = np.tile(points, 2)
    marks = [
        {"properties": row, "geometry": shape.__geo_interface__}
        for row, shape in zip(sheet.ships + sheet.missed, shapes, strict=True)
    ]
    if scene:
        size = np.array([scene.raster.width, scene.raster.height])
        signs, north = _upright(scene, size)
        if place and found.footprint:  # Where it is not all, `train` must know what was searched.
            frame = 0, 0, scene.raster.width, scene.raster.height
            part, whole = shapely.from_wkt([found.footprint, footprint(place, frame)])
            if whole and part.area < 0.99 * whole.area:
                view["area"] = part.__geo_interface__
        step = math.ceil(max(math.sqrt(size.prod() / pixels), size.max() / 8192))
        metres = None if scene.pixel_metres is None else float(scene.pixel_metres[0])
        picture = _address(shrink(scene, step), signs)
        view |= {"picture": picture, "size": size.tolist(), "metres": metres, "north": north}
        for i, window, crop in _crops(scene, boxes):
            own = _mirrored(window, signs, size)[0].tolist()
            marks[i] |= {"crop": _address(crop, signs, side), "window": own}
        boxes = _mirrored(boxes, signs, size)
    return view, [m | {"box": box} for m, box in zip(marks, boxes.round(1).tolist(), strict=True)]


def _upright(scene: Scene, size: np.ndarray) -> tuple[np.ndarray, list[float] | None]:
    """Signs for x and y, as a GRD is a mirror image of the map, and where north then is."""
    if scene.place is None:
        return np.ones(2, int), None
    around = travel(scene.place.locate(size / 2), np.array([0, 90]), np.full(2, 1000))
    north, _ = arrows = to_pixels(scene, around) - size / 2
    down = -1 if north[1] > 0 else 1
    signs = np.array([down if np.linalg.det(arrows) > 0 else -down, down])
    return signs, (north * signs).tolist()


def _mirrored(boxes: np.ndarray, signs: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.sort(boxes.reshape(-1, 2, 2) * signs + size * (signs < 0), axis=1).reshape(-1, 4)


def _crops(scene: Scene, boxes: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each ship's number, window and pixels, in the order that the file is stored."""
    middles, size = (boxes[:, :2] + boxes[:, 2:]) / 2, (scene.raster.width, scene.raster.height)
    reach = np.maximum(0.8 * (boxes[:, 2:] - boxes[:, :2]).max(1), 24)[:, None].round()
    windows = np.hstack([middles.round() - reach, middles.round() + reach]).astype(int)
    windows = windows.clip(0, np.tile(size, 2))
    order = [i for i in windows[:, 1].argsort() if (windows[i, 2:] > windows[i, :2]).all()]
    for i, raw in zip(order, sweep(scene.raster, windows[order].tolist()), strict=True):
        yield i, windows[i], scene.scalings[0].apply(scene.raster.without_white_fill(raw))


def _address(pixels: np.ndarray, signs: np.ndarray, side: int | None = None) -> str:
    pixels = pixels[:: signs[1], :: signs[0]]
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if side:
        picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
