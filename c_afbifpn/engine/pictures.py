"""The pictures that a run leaves, drawn from the files that it wrote."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from PIL import Image

from ..data import Dataset
from ..data.catalog import is_validation
from ..data.preprocess import open_record
from ..drawing import FOUND, TRUE, corners_of, draw_boxes, part_around, save_picture, sheet
from ..labels.folder import Record
from ..scoring.metrics import Json
from ..scoring.mistakes import find_mistakes
from .charts import draw_confusion, draw_curves, draw_precision_recall
from .evaluation import PREDICTIONS, TRUTH, folder_name, set_names
from .history import History
from .run_folder import INFERENCE, PICTURES, RunFolder

WORST, SIDE, COLUMNS = 12, 192, 6


def draw_run(
    run: RunFolder, cfg: CfgNode, history: History, test: Sequence[Dataset], threshold: float
) -> None:
    """All but the curves show the first validation set, or else the first test set with labels."""
    folder = run.path / PICTURES
    labelled = [item for item in set_names(test).items() if item[1].objects]
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        draw_curves(run.metrics(), history, folder / "curves.png")
        if not labelled:
            return
        name, dataset = max(labelled, key=lambda item: is_validation(item[1].name))
        home = run.path / INFERENCE / folder_name(name)
        truth, predictions = (json.loads((home / f).read_text()) for f in (TRUTH, PREDICTIONS))
        draw_precision_recall(truth, predictions, threshold, name, folder / "precision_recall.png")
        reported = [p for p in predictions if p["score"] >= threshold]
        mistakes = find_mistakes(truth, reported)
        title = f"{name}, from a score of {threshold:.2f}"
        draw_confusion(truth, mistakes.confusion, title, folder / "confusion.png")

    records, cells = {record["image_id"]: record for record in dataset.records}, []
    for verdict, items in (("missed", mistakes.misses), ("false", mistakes.false_alarms)):
        for item in items[:WORST]:
            record = records[item["image_id"]]
            score = f" {item['score']:.2f}" if "score" in item else ""
            caption = f"{verdict} {dataset.classes[item['category_id']]}{score}"
            picture = _around(item, record, cfg, truth["annotations"], reported)
            cells.append((picture, f"{caption}, {Path(record['file_name']).name}"))
        cells += [(Image.new("RGB", (1, 1)), "")] * (-len(cells) % COLUMNS)
    cells = cells or [(Image.new("RGB", (1, 1)), "No misses and no false alarms")]
    save_picture(sheet(cells, SIDE, min(COLUMNS, len(cells))), folder / "mistakes.png")


def _around(
    item: Json, record: Record, cfg: CfgNode, labels: list[Json], found: list[Json]
) -> Image.Image:
    """With the labels in green and the detections in red. `item` is in the middle, or near it."""
    box = corners_of([item])[0]
    with open_record(record, cfg) as scene:
        span = max(2.5 * np.max(box[2:] - box[:2]), SIDE / 3)
        picture, place = part_around(scene, (box[:2] + box[2:]) / 2, span, SIDE)
    for items, colour in ((labels, TRUE), (found, FOUND)):
        own = [other for other in items if other["image_id"] == item["image_id"]]
        draw_boxes(picture, place(corners_of(own)), colour)
    return picture
