"""Finds the data set in a folder, whatever its layout, and gives Detectron2's records for it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError, suggest
from ..scenes.raster import read_header
from . import coco, ssdd, voc, yolo
from .files import WHOLE, Files, LabelledImage, Labels, Split, bounds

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
    level = [root]
    for _ in range(SEARCH_DEPTH):
        for name in _PREFERRED:
            if any(path.name == name for path in level):
                level = [path for path in level if path.name == name]
        found = {path: labels for path in level if (labels := _read_root(path, files))}
        if len(found) > 1:
            raise UserError(
                f"{root} holds several data sets. Name one: {', '.join(map(str, found))}"
            )
        if found:
            return found.popitem()[1]
        level = [child for path in level for child in files.folders(path)][:MAX_FOLDERS]
    raise UserError(f"{root} holds no COCO, VOC or YOLO labels. docs/data.md shows the layouts.")


def _read_root(root: Path, files: Files) -> Labels | None:
    broken = None
    for reader in (coco, voc, yolo):
        labels = reader.read(root, files)
        only = next(iter(labels.splits)) if len(labels.splits) == 1 else WHOLE
        if not re.search(f"train|val|test|^{WHOLE}$", only) and files.find(root, only):
            continue  # That subfolder is the data set, and not a split.
        if any(split.images for split in labels.splits.values()):
            used = {b.name for s in labels.splits.values() for i in s.images for b in i.boxes}
            labels.classes = list(dict.fromkeys([*labels.classes, *sorted(used)]))
            ssdd.recognise(labels)
            return labels
        if labels.splits:
            broken = broken or labels
    return broken


def _plain(split: str) -> str:
    return re.sub(r"^valid(ation)?$", "val", split.lower().rstrip("0123456789"))


def find_split(labels: Labels, name: str, folder: str | Path) -> Split:
    """The split `name`, in which every file was read. "val" also finds "valid" and "val2017"."""
    matches = [key for key in labels.splits if key == name.lower()]
    if not matches and not name[-1:].isdigit():
        matches = [key for key in labels.splits if _plain(key) == _plain(name)]
    if len(matches) != 1:
        raise UserError(
            f"{folder} has no split '{name}'. Its splits are: {', '.join(labels.splits)}."
            + suggest(name, labels.splits)
        )
    split = labels.splits[matches[0]]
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
    return [
        to_record(image, index) for image in sorted(images, key=lambda i: (i.path.name, i.path))
    ]


def to_record(image: LabelledImage, index: dict[str, int]) -> Record:
    """Boxes are clipped to the image, and those with no area are dropped."""
    width, height, orientation = read_header(image.path)
    if width * height > MAX_PIXELS:
        raise UserError(f"{image.path} has over 150 megapixels. Cut it into chips to train on it.")
    differs = image.declared_size not in (None, (width, height))
    # Some labelling tools ignore EXIF. The size that they state gives them away.
    sideways = differs and orientation in (5, 6, 7, 8) and image.declared_size == (height, width)
    if differs and image.size_binds and not sideways:
        raise UserError(
            f"{image.path} is {(width, height)} pixels, but its labels are for "
            f"{image.declared_size}. Use the image that was labelled, or correct the size."
        )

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
            annotations.append(annotation)
    return {
        "file_name": str(image.path),
        "image_id": image.image_id,
        "width": width,
        "height": height,
        "annotations": annotations,
        **({"band": image.band} if image.band else {}),
        **({"label_offset": image.offset} if image.offset else {}),
        **({"release": image.release} if image.release else {}),
    }
