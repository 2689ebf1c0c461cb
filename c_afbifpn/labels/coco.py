"""COCO JSON, in the root, in `annotations/`, or in a folder for each split."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..errors import UserError
from ..outputs.rows import GENERATOR
from .files import (
    SPLIT_WORDS,
    WHOLE,
    Box,
    Files,
    LabelledImage,
    Labels,
    Split,
    are_detections,
    bounds,
    clean_name,
    finite,
    read_bytes,
    stated_size,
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
            if not _holds_labels(content):
                continue
            if name in sources:
                raise UserError(f"{sources[name]} and {path} both hold '{name}'. Remove one.")
            sources[name] = path
            if content.get("annotations") is None:  # an image_info file
                content = {"categories": []} | content | {"annotations": []}
                ids = {clean_name(c["name"]): int(c["id"]) for c in content["categories"]}
                split.category_ids = ids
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


def _holds_labels(content: Any) -> bool:
    if not isinstance(content, dict) or not {"images", "annotations"} & content.keys():
        return False
    scores = [annotation.get("score") for annotation in content.get("annotations") or ()]
    return not (are_detections(scores) or (not scores and GENERATOR in str(content.get("info"))))


def _split_name(root: Path, path: Path) -> str:
    words = r"instances|annotations?|coco|labels|image_info"
    stem = re.sub(words, "", path.stem.lower()).strip("_-. ")
    in_split_folder = path.parent != root and path.parent.name.lower() != "annotations"
    if in_split_folder and not re.search(SPLIT_WORDS, stem):
        return path.parent.name.lower()
    return stem or WHOLE


def _image_folders(root: Path, path: Path, split: str, files: Files) -> list[Path]:
    own = files.existing(path.parent, ["images", "data", "."]) if path.parent != root else []
    # SSDD's test_inshore is a part of test, and COCO's test-dev2017 of test2017.
    names = [split, split.split("_")[0], split.replace("-dev", "")]
    patterns = ["images/{}", "{}/images", "{}"]
    relatives = [pattern.format(name) for name in names for pattern in patterns]
    return own + files.existing(root, [*relatives, "images", "JPEGImages", "data", "."])


def _outlines(segmentation: Any) -> Any:
    """Polygons as lists of numbers, or a run-length mask as it is."""
    if not isinstance(segmentation, list):
        return segmentation or None
    parts = segmentation if all(isinstance(p, list) for p in segmentation) else [segmentation]
    return [list(map(finite, part)) for part in parts if len(part) >= 6] or None


def _box(annotation: dict[str, Any], name: str) -> Box:
    outlines = _outlines(annotation.get("segmentation"))
    attributes = found if isinstance(found := annotation.get("attributes"), dict) else {}
    if derived := not annotation.get("bbox") and isinstance(outlines, list):
        corners = bounds([value for part in outlines for value in part])
    elif len(annotation["bbox"]) == 4:
        x, y, width, height = map(finite, annotation["bbox"])
        corners = [x, y, x + width, y + height]
    else:
        raise ValueError(f"the bbox of annotation {annotation.get('id')} is not 4 numbers")
    # CVAT, which writes `occluded`, calls each mask that was painted with a brush a crowd.
    painted = isinstance(outlines, dict) and "occluded" in attributes
    box = Box(
        name,
        corners,
        crowd=bool(int(annotation.get("iscrowd") or 0)) and not painted,
        difficult=bool(int(annotation.get("difficult") or 0)),
        segmentation=outlines,
        derived=derived,
    )
    # It also stores a turned box as it was before the turn.
    angle = attributes.get("rotation") or annotation.get("rotation") or 0
    return box if outlines else box.turned(finite(angle))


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
        boxes[image_id].append(_box(annotation, names[category]))
    taken: dict[Path, str] = {}
    for image in content["images"]:
        name = image["file_name"]
        # Label Studio writes the address at which it served a local file.
        served = unquote(name.rpartition("?d=")[2])
        found = files.listed_image(folders, name) or files.listed_image(folders, served)
        if found is None:
            split.problems.append(f"{path} lists the image {name}, which is missing. Add it.")
        elif taken.setdefault(found, name) != name:
            split.problems.append(
                f"{path} lists {taken[found]} and {name}, and only {found} is here. Add the other."
            )
        else:
            size = stated_size(image.get("width"), image.get("height"))
            split.images.append(LabelledImage(found, image["id"], boxes[str(image["id"])], size))
