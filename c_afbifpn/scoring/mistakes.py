"""What a model got wrong at one threshold: its misses, false alarms and mixed-up classes."""

from dataclasses import dataclass

import numpy as np

from .metrics import Json, cells, match


@dataclass
class Mistakes:
    """
    Attributes:
        confusion: counts by true class and by found class. The last of each is background.
        misses: annotations, the largest first.
        false_alarms: predictions, the most confident first.
    """

    confusion: np.ndarray
    misses: list[Json]
    false_alarms: list[Json]


def find_mistakes(truth: Json, predictions: list[Json]) -> Mistakes:
    """Boxes pair up at an IoU of 0.5, whatever their classes."""
    objects, none = {a["id"]: a for a in truth["annotations"]}, len(truth["categories"])
    alike = [
        [item | {"category_id": 0} for item in items] for items in (objects.values(), predictions)
    ]
    found = Mistakes(np.zeros((none + 1, none + 1), int), [], [])
    for cell in cells(match(truth | {"annotations": alike[0]}, alike[1])):
        for i, partner, ignored in zip(
            cell["dtIds"], cell["dtMatches"][0], cell["dtIgnore"][0], strict=True
        ):
            if not ignored:
                prediction = predictions[i - 1]
                true = objects[partner]["category_id"] if partner else none
                found.confusion[true, prediction["category_id"]] += 1
                found.false_alarms += [] if partner else [prediction]
        for i, partner, ignored in zip(
            cell["gtIds"], cell["gtMatches"][0], cell["gtIgnore"], strict=True
        ):
            if not (partner or ignored):
                found.confusion[objects[i]["category_id"], none] += 1
                found.misses.append(objects[i])
    found.misses.sort(key=lambda annotation: -annotation["area"])
    found.false_alarms.sort(key=lambda prediction: -prediction["score"])
    return found
