"""One split of labelled images, with its classes."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UserError
from .folder import Record


@dataclass
class Dataset:
    """Records with XYXY boxes, whose "category_id" counts through `classes`.

    `voc_metric` is "voc07" or "voc12" for data that gets the VOC mAP too.
    """

    name: str
    records: list[Record]
    classes: list[str]
    voc_metric: str | None = None

    @property
    def release(self) -> str | None:
        """Which labels these are, for a data set that has had several."""
        return self.records[0].get("release")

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
