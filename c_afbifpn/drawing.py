"""Pictures of boxes on images, and sheets of such pictures."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from .atomic import replacing
from .scenes.scene import Scene

FOUND, TRUE = (255, 70, 40), (40, 230, 90)
WIDEST = 5_000  # pixels of an image that one picture shows
_CAPTION = 14


def to_picture(pixels: np.ndarray) -> Image.Image:
    """uint8 (H, W, 1 or 3) -> RGB."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def draw_boxes(
    picture: Image.Image,
    boxes: np.ndarray,
    colour: tuple[int, int, int] = FOUND,
    labels: Sequence[str] = (),
    min_side: float = 0,
) -> None:
    """`min_side` enlarges boxes that would be too small to see."""
    pen = ImageDraw.Draw(picture)
    for i, box in enumerate(np.reshape(boxes, (-1, 4))):
        centre, half = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], min_side) / 2
        x0, y0, x1, y1 = np.concatenate([centre - half, centre + half])
        pen.rectangle((x0 - 1, y0 - 1, x1, y1), outline=colour)
        if labels and y1 > 0:
            pen.text((x0, max(y0 - 12, 0)), labels[i], colour)


def thumbnail(pixels: np.ndarray, side: int) -> tuple[Image.Image, float]:
    """The picture with its longer side at `side`, and the factor that this took."""
    factor = side / max(pixels.shape[:2])
    size = (max(round(pixels.shape[1] * factor), 1), max(round(pixels.shape[0] * factor), 1))
    return to_picture(pixels).resize(size, Image.Resampling.BILINEAR), factor


def part_around(
    scene: Scene, middle: np.ndarray, span: float, side: int
) -> tuple[Image.Image, Callable[[np.ndarray], np.ndarray]]:
    """A thumbnail of up to `span` pixels of a scene, and what takes (M, 4) boxes onto it."""
    size = np.array([scene.raster.width, scene.raster.height])
    extent = np.minimum(int(span), size)
    start = np.clip(middle - extent / 2, 0, size - extent).astype(int)
    picture, factor = thumbnail(scene.pixels((*start.tolist(), *(start + extent).tolist())), side)
    return picture, lambda boxes: (np.reshape(boxes, (-1, 4)) - np.tile(start, 2)) * factor


def corners_of(items: Sequence[dict[str, Any]]) -> np.ndarray:
    """(M, 4) of annotations or predictions in COCO's form."""
    boxes = np.reshape([item["bbox"] for item in items], (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def sheet(cells: Sequence[tuple[Image.Image, str]], side: int, columns: int = 0) -> Image.Image:
    """A grid of pictures, each at most `side` pixels, with their captions."""
    columns = columns or max(math.ceil(math.sqrt(len(cells))), 1)
    wide, high = (
        side + 4,
        max((picture.height for picture, _ in cells), default=side) + _CAPTION + 4,
    )
    page = Image.new("RGB", (columns * wide, max(-(-len(cells) // columns), 1) * high), "#202020")
    for i, (picture, caption) in enumerate(cells):
        cell = Image.new("RGB", (side, high - 4), "#202020")
        cell.paste(picture, (0, _CAPTION))
        ImageDraw.Draw(cell).text((1, 1), caption, "white")
        page.paste(cell, (i % columns * wide + 2, i // columns * high + 2))
    return page


def save_picture(picture: Image.Image, path: str | Path) -> None:
    with replacing(path) as partial:
        picture.save(partial)
