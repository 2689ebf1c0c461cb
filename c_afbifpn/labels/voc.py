"""Pascal VOC XML: the devkit's layout, a folder for each split, or XML beside the images."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from ..errors import UserError
from .files import (
    SPLIT_WORDS,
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
    read_head,
    read_lines,
    stated_size,
)

_XML_FOLDERS = ("Annotations", "xmls", "xml", "labels")
_IMAGE_FOLDERS = ("JPEGImages", "images")


@dataclass
class _Parsed:
    """
    Attributes:
        boxes: with their coordinates as written.
        shift: what its tool is known to add to a <bndbox>'s low and high ends.
    """

    boxes: list[Box]
    size: tuple[int, int] | None
    filename: str
    shift: tuple[int, int] | None


def read(root: Path, files: Files) -> Labels:
    return _Reader(root, files).read()


class _Reader:
    def __init__(self, root: Path, files: Files) -> None:
        self.root, self.files, self.labels = root, files, Labels("VOC")
        self.parsed: dict[Path, _Parsed] = {}

    def read(self) -> Labels:
        files, places = self.files, list(self._folders())
        for name, xml_folder, image_folders in places:
            split = self.labels.splits[name] = Split()
            for path in filter(_is_voc, files.with_suffix(xml_folder, ".xml")):
                self._add(split, path, image_folders)
            # Labelling tools write no file for an image with no objects.
            if image_folders and (
                name == WHOLE or name in str(image_folders[0].relative_to(self.root)).lower()
            ):
                labelled = {image.path for image in split.images}
                split.images += [
                    LabelledImage(path, path.stem, [])
                    for path in files.images(image_folders[0])
                    if path not in labelled and not files.find(xml_folder, f"{path.stem}.xml")
                ]
        self._read_lists({xml_folder: images for _, xml_folder, images in places})
        self._settle()
        return self.labels

    def _folders(self) -> Iterator[tuple[str, Path, list[Path]]]:
        """(split, folder of XML files, folders of images) for each place that holds XML."""
        root, files = self.root, self.files

        def first(folder: Path, names: list[str]) -> Path | None:
            found = files.existing(folder, names)
            return next((p for p in found if any(map(_is_voc, files.with_suffix(p, ".xml")))), None)

        if xml := first(root, [*_XML_FOLDERS, "."]):
            own = str(xml.relative_to(root))
            yield WHOLE, xml, files.existing(root, [*_IMAGE_FOLDERS, own, "."])
        for folder in files.folders(root):
            name = folder.name.lower()
            if name.startswith("annotations_") and first(folder, ["."]):
                name = name.removeprefix("annotations_")
                yield name, folder, files.existing(root, [f"JPEGImages_{name}", *_IMAGE_FOLDERS])
            elif name in map(str.lower, _XML_FOLDERS):
                for part in files.walk(folder):
                    if part != folder and first(part, ["."]):
                        name = part.relative_to(folder).as_posix()
                        own_images = files.existing(root, (f"{f}/{name}" for f in _IMAGE_FOLDERS))
                        yield name.lower(), part, own_images or files.existing(root, _IMAGE_FOLDERS)
            elif re.match(SPLIT_WORDS, name) and (xml := first(folder, [*_XML_FOLDERS, "."])):
                yield name, xml, files.existing(folder, [*_IMAGE_FOLDERS, "."])

    def _read_lists(self, places: dict[Path, list[Path]]) -> None:
        """`places` are the folders of XML, with their folders of images."""
        files, listed = self.files, {}
        folders = files.existing(self.root, ["ImageSets/Main", "ImageSets"])[:1] if places else []
        for path in (path for folder in folders for path in files.with_suffix(folder, ".txt")):
            own = (f"{folder}{end}" for end in ("", "/", "_") for folder in _XML_FOLDERS)
            names = [name + path.stem if name[-1] in "/_" else name for name in own]
            homes, split = files.existing(self.root, [*names, path.stem, "."]), Split()
            with split.reading(path, "as a list of images"):
                lines = read_lines(path)
                # The devkit's lists for single classes have a second column.
                if "_" in path.stem and all(re.search(r"\s(-1|0|1)$", line) for line in lines):
                    continue
                for line in dict.fromkeys(lines):
                    if found := self._listed(line, homes, places):
                        self._add(split, found, places[found.parent])
                    else:
                        split.problems.append(
                            f"{path} lists {line}, which has no XML file in {homes[0]}. "
                            "Add one, with no objects if it is background."
                        )
            if split.images or split.problems:
                listed[path.stem.lower()] = split
        if listed:  # Other folders then only group the files.
            named = f"{SPLIT_WORDS}|^{WHOLE}$"
            kept = {k: split for k, split in self.labels.splits.items() if re.search(named, k)}
            self.labels.splits = kept | listed

    def _listed(self, line: str, homes: list[Path], places: dict[Path, list[Path]]) -> Path | None:
        """The XML of a line that is a name, or a path to an image."""
        name = re.sub(rf"(?i).*(^|[\\/])({'|'.join(_IMAGE_FOLDERS)})[\\/]", "", line)
        for folder, tail in self.files.tails(homes, name):
            for path in self.files.existing(
                folder, [f"{tail}.xml", f"{tail.rsplit('.', 1)[0]}.xml"]
            ):
                if path.parent in places:
                    return path
        return None

    def _add(self, split: Split, path: Path, folders: list[Path]) -> None:
        with split.reading(path, "VOC XML"):
            if path not in self.parsed:
                self.parsed[path] = _parse(path)
            parsed, files = self.parsed[path], self.files
            # Files get renamed and <filename> does not, so the XML file's own name comes first.
            image, stated = files.image(folders, path.stem), base_name(parsed.filename)
            if image is None and not files.find(path.parent, f"{Path(stated).stem}.xml"):
                image = files.image(folders, stated)
            if image is None:
                raise UserError(
                    f"{path} has no image of the same name. Add it, or remove the XML file."
                )
            split.images.append(LabelledImage(image, path.stem, parsed.boxes, parsed.size))

    def _settle(self) -> None:
        """VOC counts pixels from 1. One box that starts at 0 shows that a whole set does not."""
        unknown = [parsed for parsed in self.parsed.values() if parsed.shift is None]
        zeros = any(0 in b.corners[:2] and not b.derived for p in unknown for b in p.boxes)
        for parsed in self.parsed.values():
            low, high = parsed.shift or (int(not zeros), 0)
            for box in parsed.boxes:
                if not box.derived:
                    x0, y0, x1, y1 = box.corners
                    box.corners = [x0 - low, y0 - low, x1 - high, y1 - high]


def _is_voc(path: Path) -> bool:
    """Not for GDAL's side files, a product's metadata or CVAT's own format. A damaged file is."""
    head = read_head(path).lower()
    foreign = re.search(rb"<(?!annotations?[\s>])\w", head[:1000].partition(b"<annotation")[0])
    return not foreign and not re.search(rb"<annotations>\s*<version>", head)


def _parse(path: Path) -> _Parsed:
    tree = ElementTree.fromstring(read_bytes(path).lstrip(b" \t\r\n"))
    items = tree.findall("object")  # Direct children only: a <part> is no object.
    boxes, shift = list(map(_box, items)), None
    marks = ("segm", "rotated_bndbox", "bndbox/bbox_w", "attributes")  # of SSDD, and of CVAT
    if "roboflow" in tree.findtext("source/database", ""):
        shift = 1, 1
    elif (
        any(item.find(mark) is not None for item in items for mark in marks)
        or tree.findtext("owner/name") == "Label Studio"
        or any(value % 1 for box in boxes if not box.derived for value in box.corners)
    ):
        shift = 0, 0
    size = stated_size(tree.findtext("size/width"), tree.findtext("size/height"))
    turn = "attributes/attribute[name='rotation']/value"  # CVAT's
    boxes = [
        box.turned(finite(item.findtext(turn) or 0)) for box, item in zip(boxes, items, strict=True)
    ]
    return _Parsed(boxes, size, tree.findtext("filename", "").strip(), shift)


def _box(item: ElementTree.Element) -> Box:
    name = item.findtext("name", "")
    outline = [finite(n) for point in item.findall("segm/*") for n in (point.text or "").split(",")]
    outline += [finite(n.text or "") for n in item.findall("polygon/*") if n.tag[0] in "xy"]
    if len(outline) % 2:
        raise ValueError("a point of an outline is not 'x,y'")
    rotated = None
    if item.find("rotated_bndbox") is not None:
        rotated = [_number(item, f"rotated_bndbox/{a}{i}") for i in "1234" for a in "xy"]
    elif item.find("robndbox") is not None:  # roLabelImg's
        x, y, w, h, angle = (
            _number(item, f"robndbox/{k}") for k in ("cx", "cy", "w", "h", "angle")
        )
        turned = Box(name, [x - w / 2, y - h / 2, x + w / 2, y + h / 2]).turned(math.degrees(angle))
        x0, y0, x1, y1 = turned.corners
        rotated = turned.rotated or [x0, y0, x1, y0, x1, y1, x0, y1]
    upright = item.find("bndbox") is not None
    if upright:
        corners = bounds(
            [_number(item, f"bndbox/{a}{end}") for end in ("min", "max") for a in "xy"]
        )
    elif shape := outline or rotated:
        corners = bounds(shape)
    else:
        raise ValueError("an object has no <bndbox>")
    return Box(
        name,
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
