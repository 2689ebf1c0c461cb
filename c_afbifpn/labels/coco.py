"""COCO JSON, in the root, in `annotations/`, or in a folder for each split."""

import json
import re
from pathlib import Path
from typing import Any

from ..errors import UserError
from .files import (
    WHOLE,
    Box,
    Files,
    LabelledImage,
    Labels,
    Split,
    base_name,
    clean_name,
    finite,
    read_bytes,
)


def read(root: Path, files: Files) -> Labels:
    labels, parents = Labels("COCO"), set()
    sources: dict[str, Path] = {}
    paths = [p for f in (root, *files.folders(root)) for p in files.with_suffix(f, ".json")]
    # The training split sets the order of the classes.
    for path in sorted(paths, key=lambda path: "train" not in _split_name(root, path)):
        if path.name.startswith(("person_keypoints_", "captions_", "panoptic_", "stuff_")):
            continue
        name, split = _split_name(root, path), Split()
        with split.reading(path, "COCO JSON"):
            content = json.loads(read_bytes(path))
            if not isinstance(content, dict) or not {"images", "annotations"} & content.keys():
                continue
            if name in sources:
                raise UserError(f"{sources[name]} and {path} both hold '{name}'. Remove one.")
            sources[name] = path
            categories = sorted(content["categories"], key=lambda category: int(category["id"]))
            labels.classes += [clean_name(category["name"]) for category in categories]
            parents |= {
                clean_name(c.get("supercategory"))
                for c in categories
                if c.get("supercategory") != c["name"]
            }
            _read_images(content, path, _image_folders(root, path, name, files), files, split)
        labels.splits[name] = split
    used = {box.name for s in labels.splits.values() for image in s.images for box in image.boxes}
    unused = (parents | {"background", "__background__", "_background_"}) - used
    labels.classes = [name for name in dict.fromkeys(labels.classes) if name not in unused]
    return labels


def _split_name(root: Path, path: Path) -> str:
    stem = re.sub(r"instances|annotations?|coco|labels", "", path.stem.lower()).strip("_-. ")
    in_split_folder = path.parent != root and path.parent.name.lower() != "annotations"
    if in_split_folder and not re.search("train|val|test", stem):
        return path.parent.name.lower()
    return stem or WHOLE


def _image_folders(root: Path, path: Path, split: str, files: Files) -> list[Path]:
    own = files.existing(path.parent, ["images", "data", "."]) if path.parent != root else []
    names = [split, split.split("_")[0]]  # SSDD's test_inshore is a part of test
    patterns = ["images/{}", "{}/images", "{}"]
    relatives = [pattern.format(name) for name in names for pattern in patterns]
    return own + files.existing(root, [*relatives, "images", "JPEGImages", "data", "."])


def _outlines(segmentation: Any) -> Any:
    """Polygons as lists of numbers, or a run-length mask as it is."""
    if not isinstance(segmentation, list):
        return segmentation or None
    parts = segmentation if all(isinstance(p, list) for p in segmentation) else [segmentation]
    return [list(map(finite, part)) for part in parts if len(part) >= 6] or None


def _read_images(
    content: dict[str, Any], path: Path, folders: list[Path], files: Files, split: Split
) -> None:
    names = {int(category["id"]): category["name"] for category in content["categories"]}
    if len(names) < len(content["categories"]):
        raise ValueError("two categories have the same id")
    boxes: dict[str, list[Box]] = {str(image["id"]): [] for image in content["images"]}
    if len(boxes) < len(content["images"]):
        raise ValueError("two images have the same id")
    for annotation in content["annotations"]:
        image_id, category = str(annotation["image_id"]), int(annotation["category_id"])
        if image_id not in boxes or category not in names:
            unknown = f"category {category}" if image_id in boxes else f"image {image_id}"
            raise ValueError(f"annotation {annotation.get('id')} names the unknown {unknown}")
        if len(annotation["bbox"]) != 4:
            raise ValueError(f"the bbox of annotation {annotation.get('id')} is not 4 numbers")
        x, y, width, height = map(finite, annotation["bbox"])
        boxes[image_id].append(
            Box(
                names[category],
                [x, y, x + width, y + height],
                crowd=bool(int(annotation.get("iscrowd") or 0)),
                difficult=bool(int(annotation.get("difficult") or 0)),
                segmentation=_outlines(annotation.get("segmentation")),
            )
        )
    for image in content["images"]:
        name = image["file_name"]
        found = files.image(folders, name) or files.image(folders, base_name(name))
        if found is None and Path(name).is_absolute() and Path(name).is_file():
            found = Path(name)
        if found is None:
            split.problems.append(f"{path} lists the image {name}, which is missing. Add it.")
            continue
        width, height = (int(float(image.get(side) or 0)) for side in ("width", "height"))
        size = (width, height) if width and height else None
        split.images.append(
            LabelledImage(found, image["id"], boxes[str(image["id"])], size, size_binds=True)
        )
