"""YOLO text labels: `images/<split>` and `labels/<split>`, `<split>/images`, or one flat folder.

The paths in `data.yaml` are often another machine's, so only its class names are read.
"""

from collections.abc import Iterator
from pathlib import Path

import yaml

from ..errors import UserError
from .files import (
    WHOLE,
    Box,
    Files,
    LabelledImage,
    Labels,
    Split,
    base_name,
    bounds,
    clean_name,
    finite,
    read_bytes,
    read_lines,
)

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def read(root: Path, files: Files) -> Labels:
    labels, naming = Labels("YOLO"), Split()
    places = list(_folders(root, files))
    names = _class_names([root, *(folder for _, _, folder in places)], files, naming)
    labels.classes = list(names.values())
    for name, image_folder, label_folder in places:
        split = labels.splits[name] = Split(problems=list(naming.problems))
        _add_folder(split, image_folder, label_folder, image_folder, names, files)
    if WHOLE in labels.splits:
        _read_lists(labels, root, files)
    if not names:
        used = {b.name for s in labels.splits.values() for image in s.images for b in image.boxes}
        labels.classes = sorted(used, key=int)
    return labels


def _folders(root: Path, files: Files) -> Iterator[tuple[str, Path, Path]]:
    """(split, folder of images, folder of labels)"""
    images, labels = files.find(root, "images"), files.find(root, "labels")
    if images and labels:
        for folder in files.folders(images):
            if found := files.find(labels, folder.name):
                yield folder.name.lower(), folder, found
    for folder in (root, *files.folders(root)):
        name = WHOLE if folder == root else folder.name.lower()
        images, labels = files.find(folder, "images"), files.find(folder, "labels")
        if images and labels and files.images(images):
            yield name, images, labels
        elif any(files.find(folder, f"{path.stem}.txt") for path in files.images(folder)):
            yield name, folder, folder


def _class_names(folders: list[Path], files: Files, naming: Split) -> dict[int, str]:
    for path in files.with_suffix(folders[0], ".yaml", ".yml"):
        with naming.reading(path, "YAML"):
            try:
                content = yaml.load(read_bytes(path), yaml.BaseLoader)  # so "no" stays a name
            except yaml.YAMLError as error:
                raise ValueError(" ".join(str(error).split())) from None
            if isinstance(content, dict) and (names := content.get("names")):
                names = dict(enumerate(names)) if isinstance(names, list) else names
                if isinstance(names, str) or not all(isinstance(n, str) for n in names.values()):
                    raise ValueError("`names` must be a list of names")
                return dict(sorted((int(i), clean_name(name)) for i, name in names.items()))
            if path.stem.lower() == "data":
                raise ValueError("it has no `names`")
    for path in (path for folder in folders for path in files.existing(folder, _NAME_LISTS)):
        with naming.reading(path, "as a list of classes"):
            return dict(enumerate(map(clean_name, read_lines(path))))
    return {}


def _add_folder(
    split: Split, images: Path, labels: Path, top: Path, names: dict[int, str], files: Files
) -> None:
    read_from = set()
    for image in files.images(images):
        path = files.find(labels, f"{image.stem}.txt")
        with split.reading(path or image, "YOLO text"):
            if path and path in read_from:
                raise UserError(f"Two images, one of them {image}, share {path}. Rename one.")
            read_from.add(path)
            boxes = [_parse(line, names) for line in read_lines(path)] if path else []
            name = image.relative_to(top).as_posix()
            split.images.append(LabelledImage(image, name, boxes, relative=True))
    if labels != images:
        for path in files.with_suffix(labels, ".txt"):
            if path not in read_from and path.name.lower() not in _NAME_LISTS:
                split.problems.append(
                    f"{path} has no image in {images}. Add it, or remove the file."
                )
        for folder in files.folders(images):
            _add_folder(split, folder, labels / folder.name, top, names, files)


def _read_lists(labels: Labels, root: Path, files: Files) -> None:
    """Splits of a flat folder, from `train.txt` and its like."""
    whole = labels.splits[WHOLE]
    by_name = {clean_name(image.path.name): image for image in whole.images}
    for path in files.existing(root, ["train.txt", "val.txt", "valid.txt", "test.txt"]):
        split = labels.splits[path.stem.lower()] = Split(problems=list(whole.problems))
        with split.reading(path, "as a list of images"):
            for name in dict.fromkeys(clean_name(base_name(line)) for line in read_lines(path)):
                if name not in by_name:
                    raise UserError(f"{path} lists the image {name}, which is missing. Add it.")
                split.images.append(by_name[name])


def _parse(line: str, names: dict[int, str]) -> Box:
    index, *numbers = map(finite, line.split())
    if len(numbers) == 4:
        x, y, width, height = numbers
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:  # a polygon or a rotated box
        corners = bounds(numbers)
    else:
        raise ValueError(f"'{line}' is not 'class x y width height'")
    if max(numbers) > 2:
        raise ValueError(f"'{line}' is in pixels, and not in shares of the image")
    if not index.is_integer() or index < 0 or (names and int(index) not in names):
        raise ValueError(f"'{line}' has a class that is not among the {len(names)} names")
    box = Box(names.get(int(index), str(int(index))), corners)
    if len(numbers) > 4:
        box.segmentation, box.derived = [numbers], True
        box.rotated = numbers if len(numbers) == 8 else None
    return box
