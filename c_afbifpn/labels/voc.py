"""Pascal VOC XML: the devkit's layout, a folder for each split, or XML beside the images."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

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
    finite,
    read_bytes,
    read_lines,
)

_XML_FOLDERS = ("Annotations", "xmls", "xml", "labels")
_IMAGE_FOLDERS = ("JPEGImages", "images")


def read(root: Path, files: Files) -> Labels:
    labels, parse = Labels("VOC"), cache(_parse)
    for name, xml_folder, image_folders in _folders(root, files):
        split = labels.splits[name] = Split()
        for path in files.with_suffix(xml_folder, ".xml"):
            _add(split, path, image_folders, files, parse)
        # Labelling tools write no file for an image with no objects.
        if image_folders and (
            name == WHOLE or name in str(image_folders[0].relative_to(root)).lower()
        ):
            labelled = {image.path for image in split.images}
            split.images += [
                LabelledImage(path, path.stem, [])
                for path in files.images(image_folders[0])
                if path not in labelled and not files.find(xml_folder, f"{path.stem}.xml")
            ]
        if name == WHOLE:
            _read_lists(labels, root, xml_folder, image_folders, files, parse)
    return labels


def _folders(root: Path, files: Files) -> Iterator[tuple[str, Path, list[Path]]]:
    """(split, folder of XML files, folders of images) for each place that holds XML."""

    def first(folder: Path, names: list[str]) -> Path | None:
        found = files.existing(folder, names)
        return next((path for path in found if _holds_voc(path, files)), None)

    if xml := first(root, [*_XML_FOLDERS, "."]):
        yield WHOLE, xml, files.existing(root, [*_IMAGE_FOLDERS, str(xml.relative_to(root)), "."])
    for folder in files.folders(root):
        name = folder.name.lower()
        if name.startswith("annotations_") and first(folder, ["."]):
            name = name.removeprefix("annotations_")
            yield name, folder, files.existing(root, [f"JPEGImages_{name}", *_IMAGE_FOLDERS])
        elif name in map(str.lower, _XML_FOLDERS):
            for part in filter(lambda part: first(part, ["."]), files.folders(folder)):
                relatives = [f"{images}/{part.name}" for images in _IMAGE_FOLDERS]
                yield part.name.lower(), part, files.existing(root, [*relatives, *_IMAGE_FOLDERS])
        elif re.match("train|val|test", name) and (xml := first(folder, [*_XML_FOLDERS, "."])):
            yield name, xml, files.existing(folder, [*_IMAGE_FOLDERS, "."])


def _holds_voc(folder: Path, files: Files) -> bool:
    # GDAL leaves .aux.xml files beside the rasters that it has seen.
    return any(not path.name.endswith(".aux.xml") for path in files.with_suffix(folder, ".xml"))


_Parsed = tuple[list[Box], tuple[int, int] | None, str]


def _read_lists(
    labels: Labels,
    root: Path,
    xml_folder: Path,
    image_folders: list[Path],
    files: Files,
    parse: Callable[[Path], _Parsed],
) -> None:
    for folder in files.existing(root, ["ImageSets/Main", "ImageSets"])[:1]:
        for path in files.with_suffix(folder, ".txt"):
            split = Split()
            with split.reading(path, "as a list of images"):
                lines = read_lines(path)
                # The devkit's lists for single classes have a second column.
                if "_" in path.stem and all(re.search(r"\s(-1|0|1)$", line) for line in lines):
                    continue
                for name in dict.fromkeys(map(base_name, lines)):
                    found = files.existing(xml_folder, [f"{name}.xml", f"{Path(name).stem}.xml"])
                    if found:
                        _add(split, found[0], image_folders, files, parse)
                    else:
                        split.problems.append(
                            f"{path} lists {name}, which has no XML file in {xml_folder}. "
                            "Add one, with no objects if it is background."
                        )
            if split.images or split.problems:
                labels.splits[path.stem.lower()] = split


def _add(
    split: Split, path: Path, folders: list[Path], files: Files, parse: Callable[[Path], _Parsed]
) -> None:
    if path.name.endswith(".aux.xml"):
        return
    with split.reading(path, "VOC XML"):
        boxes, size, filename = parse(path)
        # Files get renamed and <filename> does not, so the XML file's own name comes first.
        image = files.image(folders, path.stem)
        if image is None and not files.find(path.parent, f"{Path(base_name(filename)).stem}.xml"):
            image = files.image(folders, base_name(filename))
        if image is None:
            raise UserError(
                f"{path} has no image of the same name. Add it, or remove the XML file."
            )
        split.images.append(LabelledImage(image, path.stem, boxes, size))


def _parse(path: Path) -> _Parsed:
    tree = ElementTree.fromstring(read_bytes(path).lstrip(b" \t\r\n"))
    if tree.tag.lower() not in ("annotation", "annotations"):
        raise ValueError(f"its root is <{tree.tag}> and not <annotation>")
    boxes = list(map(_box, tree.findall("object")))  # Direct children only: a <part> is no object.
    width, height = (tree.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
    size = (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None
    return boxes, size, tree.findtext("filename", "").strip()


def _box(item: ElementTree.Element) -> Box:
    outline = [finite(n) for point in item.findall("segm/*") for n in (point.text or "").split(",")]
    if len(outline) % 2:
        raise ValueError("a point of a <segm> is not 'x,y'")
    rotated = None
    if item.find("rotated_bndbox") is not None:
        rotated = [_number(item, f"rotated_bndbox/{a}{i}") for i in "1234" for a in "xy"]
    upright = item.find("bndbox") is not None
    if upright:
        ends = [_number(item, f"bndbox/{a}{end}") for end in ("min", "max") for a in "xy"]
        corners = bounds(ends)
        # VOC counts pixels from 1. SSDD's official files count from 0, and these tags tell them.
        if not (outline or rotated or item.find("bndbox/bbox_w") is not None):
            corners[:2] = corners[0] - 1, corners[1] - 1
    elif shape := outline or rotated:
        corners = bounds(shape)
    else:
        raise ValueError("an object has no <bndbox>")
    return Box(
        item.findtext("name", ""),
        corners,
        difficult=item.findtext("difficult", "").strip().lower() in ("1", "true"),
        segmentation=[outline] if len(outline) >= 6 else None,
        rotated=rotated,
        derived=not upright,
    )


def _number(item: ElementTree.Element, tag: str) -> float:
    text = item.findtext(tag)
    if text is None:
        raise ValueError(f"an object has no <{tag}>")
    return finite(text)
