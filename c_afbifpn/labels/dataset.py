"""One split of labelled images, with its classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from ..errors import UserError
from .files import bounds
from .folder import Record

type Annotation = dict[str, Any]


@dataclass
class Dataset:
    """Records with XYXY boxes, whose "category_id" counts through `classes`.

    Attributes:
        voc_metric: "voc07" or "voc12" for data that gets the VOC mAP too.
        category_ids: by name, what predictions are written with, for images with no labels.
        remarks: sentences about labels that were left out.
    """

    name: str
    records: list[Record]
    classes: list[str]
    voc_metric: str | None = None
    category_ids: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def annotations(self) -> list[Annotation]:
        return [annotation for record in self.records for annotation in record["annotations"]]

    @property
    def objects(self) -> int:
        return len(self.annotations)

    @property
    def release(self) -> str | None:
        """Which labels these are, for a data set that has had several."""
        return self.records[0].get("release")

    def with_classes(self, classes: Sequence[str], owner: str) -> "Dataset":
        """Renumber by name, to the `classes` of `owner`, which must cover every labelled object."""
        index = {name: i for i, name in enumerate(classes)}
        used = {self.classes[a["category_id"]] for a in self.annotations}
        if unknown := sorted(used - index.keys()):
            raise UserError(
                f"{self.name} has the classes {unknown}, but those of {owner} are {list(classes)}. "
                "Use data with the same class names, or train on this data."
            )

        def renumber(annotation: Annotation) -> Annotation:
            return annotation | {"category_id": index[self.classes[annotation["category_id"]]]}

        return replace(self._changed(renumber), classes=list(classes))

    def only(self, classes: Sequence[str]) -> "Dataset":
        """With the objects of other classes as background. No `classes` means all."""
        if not classes:
            return self
        kept = self._changed(lambda a: a if self.classes[a["category_id"]] in classes else None)
        return kept.with_classes(classes, "DATASETS.CLASSES")

    def rotated(self) -> "Dataset":
        """Each object is a rectangle: its own rotated box, or the least one around its outline."""
        if self.objects and not any(map(_shape, self.annotations)):
            raise UserError(
                f"{self.name} has only upright boxes, and the config has rotated heads. "
                "Use labels with rotated boxes or outlines, or another config."
            )
        return self._changed(_rectangle)

    def _changed(self, change: Callable[[Annotation], Annotation | None]) -> "Dataset":
        records = [
            record | {"annotations": list(filter(None, map(change, record["annotations"])))}
            for record in self.records
        ]
        return replace(self, records=records)


def _shape(annotation: Annotation) -> list[float]:
    parts = annotation.get("segmentation")
    outline = [value for part in parts for value in part] if isinstance(parts, list) else []
    return annotation.get("rotated_box") or outline


def _rectangle(annotation: Annotation) -> Annotation:
    x0, y0, x1, y1 = annotation["bbox"]
    points = np.array(_shape(annotation) or [x0, y0, x1, y0, x1, y1, x0, y1], np.float32)
    corners = cv2.boxPoints(cv2.minAreaRect(points.reshape(-1, 2))).ravel().tolist()
    kept = {key: value for key, value in annotation.items() if key != "segmentation"}
    return kept | {"bbox": bounds(corners), "rotated_box": corners}
