"""Users' folders in Detectron2's catalogues, and data set names as the commands take them."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import UserError, suggest
from ..labels.dataset import Dataset
from ..labels.files import LabelledImage
from ..labels.folder import Record, find_split, read_folder, to_records


def stock_records(images: Sequence[LabelledImage], classes: Sequence[str]) -> list[Record]:
    records = to_records(images, classes)
    for annotation in (a for record in records for a in record["annotations"]):
        annotation["bbox_mode"] = BoxMode.XYXY_ABS
    return records


def _read(name: str, folder: str | Path, split: str) -> Dataset:
    labels = read_folder(folder)
    records = stock_records(find_split(labels, split, folder).images, labels.classes)
    return Dataset(name, records, labels.classes, "voc12" if labels.layout == "VOC" else None)


def register_dataset(name: str, folder: str | Path, split: str) -> None:
    """Read one split of a COCO, VOC or YOLO folder now, and register it under `name`.

    All splits of a folder number their classes alike.
    """
    if name in DatasetCatalog:
        raise UserError(f"A data set named '{name}' is already registered. Choose another name.")
    dataset = _read(name, Path(folder).expanduser().absolute(), split)
    DatasetCatalog.register(name, lambda: copy.deepcopy(dataset.records))
    MetadataCatalog.get(name).set(
        thing_classes=dataset.classes, evaluator_type="coco", voc_metric=dataset.voc_metric
    )


def is_validation(name: str) -> bool:
    return bool(re.search(r"[_:]val(id|idation)?\d*$", name))


def load_dataset(name: str) -> Dataset:
    """A registered data set, or `FOLDER:SPLIT`."""
    # Detectron2's own voc_2007_* loaders crash on current NumPy, and cannot be replaced.
    key = name.replace("voc_20", "voc20") if name.startswith("voc_20") else name
    if key not in DatasetCatalog:
        folder, _, split = name.rpartition(":")
        if folder and split and not Path(name).is_dir():
            return _read(name, folder, split)
        raise UserError(
            f"There is no data set '{name}'. Give a built-in name, or FOLDER:SPLIT for your own."
            + suggest(name, DatasetCatalog.list())
        )
    records, metadata = DatasetCatalog.get(key), MetadataCatalog.get(key)
    if not records or not metadata.get("thing_classes"):
        raise UserError(f"The data set '{name}' has no images, or no `thing_classes` metadata.")
    for record in records:
        for annotation in record.setdefault("annotations", []):
            box = BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS)
            annotation.update(bbox=box, bbox_mode=BoxMode.XYXY_ABS)
    return Dataset(name, records, list(metadata.thing_classes), metadata.get("voc_metric"))
