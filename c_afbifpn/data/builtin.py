"""The built-in data sets, under `$DETECTRON2_DATASETS`. Nothing is read until one is used.

- SSDD: 1,160 SAR images, one class. Li, Qu and Shao (2017); Zhang et al., Remote Sensing
  13(18):3690 (2021). 928 train and 232 test, of which 46 are inshore.
- HRSID: 5,604 SAR chips, one class. Wei et al., IEEE Access 8:120234 (2020).
- OpenSARShip: Sentinel-1 chips of ships whose sizes are known. Huang et al., IEEE JSTARS
  11(1):195 (2018).
- Aquarium Combined v2: 638 photos, seven classes. Roboflow, CC BY 4.0. 448 train, 127 valid and
  63 test.
- Pascal VOC 2007 and 2012: 20 classes. Everingham, Van Gool, Williams, Winn and Zisserman.
"""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.pascal_voc import CLASS_NAMES as VOC_CLASSES

from ..errors import UserError
from ..labels.files import WHOLE, LabelledImage, Labels
from ..labels.folder import Record, find_split, read_folder
from .catalog import stock_records

AQUARIUM_CLASSES = ("fish", "jellyfish", "penguin", "puffin", "shark", "starfish", "stingray")
VOC_SUBSETS = {
    "voc2007_3class_100": (("bus", "car", "person"), 100),
    "voc2007_4class_1000": (("bus", "car", "motorbike", "person"), 1000),
}
# By the code that ends a product's name. The other products are for training.
OPENSARSHIP_HELD_OUT = {"2D00": "val", "36F7": "test"}
# The numbers of the ssdd_train images in ssdd_val. tools/cut_ssdd_val.py draws them.
SSDD_VAL = Path(__file__).with_name("ssdd_val.txt")


def _folder(name: str) -> Path:
    folder = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), name).expanduser()
    if not folder.is_dir():
        raise UserError(
            f"{name} is not at {folder.absolute()}. Set DETECTRON2_DATASETS to the folder that "
            f"holds {name}; datasets/README.md says where to get it."
        )
    return folder


def _open(name: str) -> tuple[Labels, Path]:
    return read_folder(folder := _folder(name)), folder


def _split(name: str, split: str) -> list[LabelledImage]:
    labels, folder = _open(name)
    return find_split(labels, split, folder).images


def ssdd_number(path: str | Path) -> int:
    """The number that an SSDD image's file name starts with."""
    match = re.match(r"\d+", Path(path).name)
    if not match:
        raise UserError(f"{path} is not named by its number, as SSDD's images are.")
    return int(match[0])


def _ssdd(split: str) -> list[LabelledImage]:
    if split in ("fit", "val"):
        held_out = set(map(int, SSDD_VAL.read_text().split()))
        train = _ssdd("train")
        return [i for i in train if (ssdd_number(i.path) in held_out) == (split == "val")]
    labels, folder = _open("SSDD")
    if split in ("train", "test") and WHOLE in labels.splits and split not in labels.splits:
        # With no lists, follow the official rule: test numbers end in 1 or 9.
        images = find_split(labels, WHOLE, folder).images
        return [i for i in images if (ssdd_number(i.path) % 10 in (1, 9)) == (split == "test")]
    if split == "test" and split not in labels.splits:
        split = "val"  # as YOLO copies call it
    return find_split(labels, split, folder).images


def _hrsid(split: str) -> list[LabelledImage]:
    labels, folder = _open("HRSID")
    if split == "test" or any(name.startswith("val") for name in labels.splits):
        return find_split(labels, split, folder).images
    # The makers have no validation split. Chips overlap, so every eighth scene goes to it whole.
    train = find_split(labels, "train", folder).images
    held_out = sorted({image.path.name.partition("_")[0] for image in train})[3::8]
    return [i for i in train if (i.path.name.partition("_")[0] in held_out) == (split == "val")]


def _opensarship(split: str) -> list[LabelledImage]:
    return [
        chip
        for chip in _split("OpenSARShip", WHOLE)
        if OPENSARSHIP_HELD_OUT.get(chip.path.parent.name[-4:], "train") == split
    ]


def _voc_subset(classes: Sequence[str], count: int | None, split: str) -> list[LabelledImage]:
    """The images of `split` that show `classes`, or a seeded draw of `count` of them."""
    images = [
        replace(image, boxes=[box for box in image.boxes if box.name in classes])
        for image in _split("VOC2007", split)
        if any(box.name in classes and not box.difficult for box in image.boxes)
    ]
    if count and len(images) < count:
        raise UserError(
            f"VOC2007 {split} has {len(images)} images of {', '.join(classes)} here, and the "
            f"subset needs {count}. Get the full VOC2007; datasets/README.md says where."
        )
    # A hash gives the same draw on every version of Python and NumPy.
    images.sort(key=lambda image: hashlib.sha256(f"0:{image.path.stem}".encode()).digest())
    return images[:count]


def _register(
    name: str,
    classes: Sequence[str],
    images: Callable[[], list[LabelledImage]],
    voc_metric: str | None = None,
) -> None:
    def load() -> list[Record]:
        # YOLO labels with no list of names have numbers for names.
        names = {str(i): name for i, name in enumerate(classes)}
        renamed = [
            replace(i, boxes=[replace(b, name=names.get(b.name, b.name.lower())) for b in i.boxes])
            for i in images()
        ]
        return stock_records(renamed, classes)

    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).set(
        thing_classes=list(classes), evaluator_type="coco", voc_metric=voc_metric
    )


def register_builtin() -> None:
    for split in ("train", "test", "test_inshore", "test_offshore", "fit", "val"):
        _register(f"ssdd_{split}", ["ship"], partial(_ssdd, split))
    for split in ("train", "val", "test"):
        _register(f"hrsid_{split}", ["ship"], partial(_hrsid, split))
        _register(f"opensarship_{split}", ["ship"], partial(_opensarship, split))
    for split in ("train", "valid", "test"):
        _register(f"aquarium_{split}", AQUARIUM_CLASSES, partial(_split, "aquarium", split))
    for year, extra in (("2007", ["test"]), ("2012", [])):
        for split in ("train", "val", "trainval", *extra):
            images = partial(_split, f"VOC{year}", split)
            _register(f"voc{year}_{split}", VOC_CLASSES, images, f"voc{year[2:]}")
    for name, (classes, count) in VOC_SUBSETS.items():
        _register(name, classes, partial(_voc_subset, classes, count, "train"), "voc07")
        for split in ("val", "test"):
            _register(
                f"{name}_{split}", classes, partial(_voc_subset, classes, None, split), "voc07"
            )
