"""Users' folders in Detectron2's catalogues, and data set names as the commands take them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import UserError, suggest
from .folder import Record, find_split, read_folder, to_records


@dataclass
class Dataset:
    """Records with XYXY boxes, whose "category_id" counts through `classes`.

    `voc_metric` is "voc07" or "voc12" for data that gets the VOC mAP too.
    """

    name: str
    records: list[Record]
    classes: list[str]
    voc_metric: str | None = None

    def with_classes(self, classes: Sequence[str], owner: str) -> "Dataset":
        """Renumber by name, to the `classes` of `owner`, which must cover every labelled object."""
        index = {name: i for i, name in enumerate(classes)}
        used = {self.classes[a["category_id"]] for r in self.records for a in r["annotations"]}
        if unknown := sorted(used - index.keys()):
            raise UserError(
                f"{self.name} has the classes {unknown}, but those of {owner} are {list(classes)}. "
                "Use data with the same class names, or train on this data."
            )

        def renumber(record: Record) -> Record:
            annotations = [
                {**a, "category_id": index[self.classes[a["category_id"]]]}
                for a in record["annotations"]
            ]
            return {**record, "annotations": annotations}

        return Dataset(self.name, list(map(renumber, self.records)), list(classes), self.voc_metric)


def _read(name: str, folder: str | Path, split: str) -> Dataset:
    labels = read_folder(folder)
    records = to_records(find_split(labels, split, folder).images, labels.classes)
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
