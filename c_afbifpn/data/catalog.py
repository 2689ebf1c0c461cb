"""Users' folders in Detectron2's catalogues, and data set names as the commands take them."""

import copy
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputWarning, UserError, suggest
from ..labels.dataset import Dataset
from ..labels.files import LabelledImage
from ..labels.folder import Record, to_records
from ..labels.splits import Folder
from .rotated import rotated_corners


def stock_records(images: Sequence[LabelledImage], classes: Sequence[str]) -> list[Record]:
    return _with_box_modes(to_records(images, classes))


def _with_box_modes(records: list[Record]) -> list[Record]:
    for annotation in (a for record in records for a in record["annotations"]):
        annotation["bbox_mode"] = BoxMode.XYXY_ABS
    return records


def _read(name: str, folder: Folder, split: str) -> Dataset:
    dataset = folder.dataset(name, split)
    _with_box_modes(dataset.records)
    return dataset


def register_dataset(name: str, folder: str | Path, split: str) -> None:
    """Read one split of a labelled folder now, and register it under `name`.

    All splits of a folder number their classes alike.
    """
    if name in DatasetCatalog:
        raise UserError(f"A data set named '{name}' is already registered. Choose another name.")
    dataset = _read(name, Folder(Path(folder).expanduser().absolute()), split)
    for remark in dataset.remarks:
        warnings.warn(remark, InputWarning, stacklevel=2)
    DatasetCatalog.register(name, lambda: copy.deepcopy(dataset.records))
    MetadataCatalog.get(name).set(
        thing_classes=dataset.classes, evaluator_type="coco", voc_metric=dataset.voc_metric
    )


def is_validation(name: str) -> bool:
    return bool(re.search(r"[_:]val(id|idation)?\d*$", name))


def load_dataset(name: str, folders: dict[str, Folder] | None = None) -> Dataset:
    """A registered data set, or `FOLDER:SPLIT`. `folders` keeps those that were read."""
    # Detectron2's own voc_2007_* loaders crash on current NumPy, and cannot be replaced.
    key = name.replace("voc_20", "voc20") if name.startswith("voc_20") else name
    if key not in DatasetCatalog:
        folder, _, split = name.rpartition(":")
        if folder and split and not Path(name).is_dir():
            folders = {} if folders is None else folders
            folders[folder] = folders.get(folder) or Folder(folder)
            return _read(name, folders[folder], split)
        raise UserError(
            f"There is no data set '{name}'. Give a built-in name, or FOLDER:SPLIT for your own."
            + suggest(name, DatasetCatalog.list())
        )
    records, metadata = DatasetCatalog.get(key), MetadataCatalog.get(key)
    if not records or not metadata.get("thing_classes"):
        raise UserError(f"The data set '{name}' has no images, or no `thing_classes` metadata.")
    for record in records:
        for annotation in record.setdefault("annotations", []):
            if annotation["bbox_mode"] == BoxMode.XYWHA_ABS:
                annotation["rotated_box"] = rotated_corners(annotation["bbox"]).ravel().tolist()
            box = BoxMode.convert(annotation["bbox"], annotation["bbox_mode"], BoxMode.XYXY_ABS)
            annotation.update(bbox=box, bbox_mode=BoxMode.XYXY_ABS)
    dataset = Dataset(name, records, list(metadata.thing_classes), metadata.get("voc_metric"))
    if not dataset.objects:
        ids = metadata.get("thing_dataset_id_to_contiguous_id", {})
        dataset.category_ids = {dataset.classes[i]: own for own, i in ids.items()}
    return dataset
