"""Finds the data set in a folder, whatever its layout, and gives Detectron2's records for it."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, suggest
from ..scenes.raster import read_header
from . import coco, opensarship, ssdd, voc, yolo
from .files import (
    SPLIT_WORDS,
    WHOLE,
    Files,
    LabelledImage,
    Labels,
    Split,
    bounds,
    plain_split,
    some,
)
from .unused import unused_files

Record = dict[str, Any]
SEARCH_DEPTH = 5
MAX_FOLDERS = 2_000
MAX_PIXELS = 150_000_000
# The official SSDD archive holds its images six times: three kinds of label in two styles.
_PREFERRED = ("BBox_SSDD", "coco_style", "voc_style")


def read_folder(folder: str | Path) -> Labels:
    """The labels of every split, from `folder` or from the one data set below it."""
    root, files = Path(folder).expanduser(), Files()
    if not root.is_dir():
        raise UserError(f"There is no folder {root}.")
    labels = _search(root, files)
    if not all(_worth(labels)):
        from . import scenes  # Only here, because it is slow to import.

        labels = max(scenes.read(root, files), labels, key=_worth)
    if not labels.splits:
        unused = unused_files(root, labels)
        why = "a model's detections, in another format, or for no image here"
        others = f" These are {why}: {some(unused)}." if unused else ""
        others = " ".join(["", *labels.remarks[:1]]) or others
        raise UserError(f"{root} holds no labels to use.{others} docs/data.md shows the layouts.")
    used = {box.name for image in _images(labels) for box in image.boxes}
    labels.classes = list(dict.fromkeys([*labels.classes, *sorted(used)]))
    ssdd.recognise(labels)
    return labels


def _images(labels: Labels) -> list[LabelledImage]:
    return [image for split in labels.splits.values() for image in split.images]


def _worth(labels: Labels) -> tuple[bool, ...]:
    images = _images(labels)
    return any(image.boxes for image in images), bool(images), bool(labels.splits)


def _search(root: Path, files: Files) -> Labels:
    level = [root]
    for _ in range(SEARCH_DEPTH):
        for name in _PREFERRED:
            if any(path.name == name for path in level):
                level = [path for path in level if path.name == name]
        found = {path: labels for path in level if (labels := _read_root(path, files)).splits}
        if len(found) > 1:
            raise UserError(
                f"{root} holds several data sets. Name one: {', '.join(map(str, found))}"
            )
        if found:
            return found.popitem()[1]
        level = [child for path in level for child in files.folders(path)][:MAX_FOLDERS]
    return Labels("")


def _read_root(root: Path, files: Files) -> Labels:
    """In the first format that has boxes there."""
    best = Labels("")
    for reader in (coco, voc, yolo, opensarship):
        labels = reader.read(root, files)
        only = next(iter(labels.splits)) if len(labels.splits) == 1 else WHOLE
        if not re.search(f"{SPLIT_WORDS}|^{WHOLE}$", only) and files.find(root, only):
            continue  # That subfolder is the data set, and not a split.
        if all(_worth(best := max(best, labels, key=_worth))):
            break
    return best


def split_name(labels: Labels, name: str) -> str | None:
    """ "val" also finds "valid" and "val2017", and "all" a folder's only split."""
    wanted = labels.aliases.get(name.lower(), name.lower())
    matches = [key for key in labels.splits if key == wanted]
    if not matches and not name[-1:].isdigit():
        matches = [k for k in labels.splits if plain_split(k) == plain_split(name) or name == WHOLE]
    return matches[0] if len(matches) == 1 else None


def find_split(labels: Labels, name: str, folder: str | Path) -> Split:
    """The split `name`, in which every file was read."""
    if (key := split_name(labels, name)) is None:
        raise UserError(
            f"{folder} has no split '{name}'. Its splits are: {', '.join(labels.splits)}."
            + suggest(name, labels.splits)
        )
    split = labels.splits[key]
    if split.problems:
        others = len(split.problems) - 1
        more = f" `c-afbifpn check` lists {others} more." if others else ""
        raise UserError(split.problems[0] + more)
    if not split.images:
        raise UserError(f"The split '{name}' of {folder} has no images.")
    return split


def to_records(images: Sequence[LabelledImage], classes: Sequence[str]) -> list[Record]:
    """Records in the order of their file names, so that the layout does not change a result."""
    index = {name: i for i, name in enumerate(classes)}
    records = [to_record(i, index) for i in sorted(images, key=lambda i: (i.path.name, i.path))]
    if len({record["image_id"] for record in records}) < len(records):
        # Folders may use one name twice, and each file numbers its own images.
        records = [record | {"image_id": i} for i, record in enumerate(records)]
    return records


def to_record(image: LabelledImage, index: dict[str, int]) -> Record:
    """Boxes are clipped to the image, and those with no area are dropped."""
    if image.scene:
        width, height, orientation = image.scene["width"], image.scene["height"], 1
    else:
        width, height, orientation = read_header(image.path)
        if width * height > MAX_PIXELS:
            raise UserError(
                f"{image.path} has over 150 megapixels. Label it with a GeoJSON file, so that it "
                "is read in windows, or cut it into chips."
            )
    # Some labelling tools ignore EXIF. The size that they state gives them away.
    sideways = orientation in (5, 6, 7, 8) and image.declared_size == (height, width) != (
        width,
        height,
    )
    if not sideways:
        _check_size(image, width, height)

    def placed(points: Sequence[float]) -> list[float]:
        """x, y, x, y, ... in the upright image's pixels."""
        xs, ys = points[::2], points[1::2]
        if image.relative:
            xs, ys = [x * width for x in xs], [y * height for y in ys]
        if sideways:
            xs, ys = (
                [width - y for y in ys] if orientation in (6, 7) else ys,
                [height - x for x in xs] if orientation in (7, 8) else xs,
            )
        return [round(float(value), 2) for pair in zip(xs, ys, strict=False) for value in pair]

    annotations = []
    for box in image.boxes:
        if box.name not in index:
            raise UserError(f"{image.path} has a '{box.name}', which is not one of {list(index)}.")
        x0, y0, x1, y1 = (
            min(max(value, 0.0), float(side))
            for value, side in zip(bounds(placed(box.corners)), [width, height] * 2, strict=True)
        )
        if x1 > x0 and y1 > y0:
            annotation = {
                "bbox": [x0, y0, x1, y1],
                "category_id": index[box.name],
                "iscrowd": int(box.crowd),
                "difficult": box.difficult,
            }
            if isinstance(box.segmentation, list):
                annotation["segmentation"] = list(map(placed, box.segmentation))
            elif box.segmentation and not sideways:
                annotation["segmentation"] = box.segmentation
            if box.rotated:
                annotation["rotated_box"] = placed(box.rotated)
            if box.hull:
                annotation["hull"] = box.hull
            if box.point:
                annotation["point"] = True
            annotations.append(annotation)
    record = {
        "file_name": str(image.path),
        "image_id": image.image_id,
        "width": width,
        "height": height,
        "annotations": annotations,
        **({"band": image.band} if image.band else {}),
        **({"label_offset": image.offset} if image.offset else {}),
        **({"release": image.release} if image.release else {}),
    }
    return within(record | image.scene, image.scene["area"]) if image.scene else record


def _check_size(image: LabelledImage, width: int, height: int) -> None:
    """Either the image was resized, or the size is wrong. Only boxes beyond the size tell which."""
    stated = image.declared_size
    if stated in (None, (width, height)) or not image.boxes or image.release:
        return
    assert stated is not None
    right, bottom = (max(box.corners[i] for box in image.boxes) - 2 for i in (2, 3))
    if not ((right > stated[0] or bottom > stated[1]) and right <= width and bottom <= height):
        raise UserError(
            f"{image.path} is {(width, height)} pixels, but its labels are for {stated}. "
            "Use the image that was labelled, or correct the size."
        )


def within(record: Record, area: Any) -> Record:
    """A scene's part inside a shapely `area`. Each object is wholly in it, or wholly left out."""
    import shapely  # Only here, because it slows the start of every command.

    boxes = shapely.box(*np.reshape([a["bbox"] for a in record["annotations"]], (-1, 4)).T)
    area = area & record["area"]
    inside = shapely.covers(area, shapely.centroid(boxes))
    cut = shapely.intersects(area.boundary, boxes)
    area = (area | shapely.union_all(boxes[cut & inside])) - shapely.union_all(boxes[cut & ~inside])
    return record | {"area": area, "annotations": list(compress(record["annotations"], inside))}
