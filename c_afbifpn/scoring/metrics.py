"""Scores in percent, from ground truth and predictions in COCO's form."""

import contextlib
import io
from collections import defaultdict
from typing import Any

import numpy as np
import shapely
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..inference.detections import Detections
from ..labels.dataset import Dataset

Json = dict[str, Any]
HEADLINE = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def ground_truth(dataset: Dataset, rotated: bool = False) -> Json:
    """COCO JSON that pycocotools scores rightly: ids start at 1, and area is the box's.

    Args:
        rotated: the objects' rotated boxes are to be scored, and not their upright ones.
    """
    kept = ["segmentation", "point", *["rotated_box"] * rotated]
    images: list[Json] = []
    annotations: list[Json] = []
    for record in dataset.records:
        images.append(
            {
                "id": record["image_id"],
                **{k: record.get(k) for k in ("file_name", "width", "height")},
            }
        )
        for item in record["annotations"]:
            x0, y0, x1, y1 = map(float, item["bbox"])
            area = _polygons([item])[0].area if rotated else (x1 - x0) * (y1 - y0)
            annotation = {
                "id": len(annotations) + 1,
                "image_id": record["image_id"],
                "category_id": item["category_id"],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                # pycocotools ignores an object whose area is in no range.
                "area": -1 if item.get("difficult") else area,
                "iscrowd": item.get("iscrowd", 0),
            }
            annotations.append(annotation | {k: item[k] for k in kept if k in item})
    categories = [{"id": i, "name": name} for i, name in enumerate(dataset.classes)]
    info = {"labels": dataset.release} if dataset.release else {}
    return {"info": info, "images": images, "annotations": annotations, "categories": categories}


def as_predictions(found: Detections, image_id: int | str) -> list[Json]:
    boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).tolist()
    return [
        {"image_id": image_id, "category_id": int(kind), "bbox": box, "score": float(score)}
        for box, score, kind in zip(boxes, found.scores, found.classes, strict=True)
    ]


def _polygons(items: list[Json]) -> np.ndarray:
    return shapely.polygons(np.reshape([item["rotated_box"] for item in items], (-1, 4, 2)))


class _Matcher(COCOeval):
    """Also knows the overlap of rotated boxes, and of a box with a labelled point."""

    def computeIoU(self, image: int | str, category: int) -> Any:
        overlaps, objects = super().computeIoU(image, category), self._gts[image, category]
        if not len(overlaps) or self.params.iouType != "bbox":
            return overlaps
        found = sorted(self._dts[image, category], key=lambda p: -p["score"])
        if "rotated_box" in objects[0] and "rotated_box" in found[0]:
            a, b, overlaps = _polygons(found), _polygons(objects), np.zeros_like(overlaps)
            i, j = shapely.STRtree(b).query(a)
            shared = shapely.area(shapely.intersection(a[i], b[j]))
            overlaps[i, j] = shared / (shapely.area(a[i]) + shapely.area(b[j]) - shared + 1e-9)
        if points := [j for j, item in enumerate(objects) if item.get("point")]:
            a = np.array([p["bbox"] for p in found])[:, None]
            b = np.array([objects[j]["bbox"] for j in points])
            away = np.abs(a[..., :2] + a[..., 2:] / 2 - b[:, :2] - b[:, 2:] / 2)
            # A box that holds the point, or is centred near it, is right at every threshold.
            hit = (away <= np.maximum(a[..., 2:], b[:, 2:]) / 2).all(2)
            overlaps[:, points] = hit * (0.96 + 0.03 / (1 + away.sum(2)))
        return overlaps


def cells(evaluation: COCOeval) -> list[Json]:
    """The matches in each image and class, over objects of all sizes."""
    return [e for e in evaluation.evalImgs if e and e["aRng"] == evaluation.params.areaRng[0]]


def match(truth: Json, predictions: list[Json], task: str = "bbox") -> COCOeval:
    """pycocotools' matching, image by image, with no cap on the number of detections."""

    def index(annotations: list[Json]) -> COCO:
        coco = COCO()
        coco.dataset = {**truth, "annotations": annotations}
        coco.createIndex()
        return coco

    found = [
        {**p, "id": i, "area": p["bbox"][2] * p["bbox"][3], "iscrowd": 0}
        for i, p in enumerate(predictions, 1)
    ]
    for p in found:
        p["area"] = _polygons([p])[0].area if "rotated_box" in p else p["area"]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = _Matcher(index([dict(a) for a in truth["annotations"]]), index(found), task)
        evaluation.params.maxDets = [max(len(found), 1)]
        evaluation.evaluate()
    return evaluation


def coco_scores(truth: Json, predictions: list[Json], task: str = "bbox") -> dict[str, float]:
    """The keys of Detectron2's `COCOEvaluator`. A size or class with no objects is NaN."""
    evaluation = match(truth, predictions, task)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0]  # IoU, recall, class, size
    every = precision[..., 0]
    parts = [every, every[0], every[5], *(precision[..., size] for size in (1, 2, 3))]
    named = dict(zip(HEADLINE, parts, strict=True))
    named |= {f"AP-{c['name']}": every[..., i] for i, c in enumerate(truth["categories"])}
    return {
        name: float(100 * part[part >= 0].mean()) if (part >= 0).any() else float("nan")
        for name, part in named.items()
    }


def ranked_hits(*results: tuple[Json, list[Json]]) -> tuple[np.ndarray, np.ndarray, int]:
    """Falling scores, whether each is right at an IoU of 0.5, and the number of objects.

    `results` are pairs of truth and predictions.
    """
    matches = [cell for result in results for cell in cells(match(*result))]
    rows = [
        (score, matched > 0)
        for e in matches
        for score, matched, ignored in zip(
            e["dtScores"], e["dtMatches"][0], e["dtIgnore"][0], strict=True
        )
        if not ignored
    ]
    scores, hits = np.reshape(sorted(rows, reverse=True), (-1, 2)).T
    return scores, hits, sum(int((e["gtIgnore"] == 0).sum()) for e in matches)


def best_threshold(*results: tuple[Json, list[Json]]) -> float | None:
    """The score threshold with the best F1 over all `results`. None if nothing was found."""
    scores, hits, objects = ranked_hits(*results)
    if not hits.any():
        return None
    best = np.argmax(hits.cumsum() / (np.arange(1, len(hits) + 1) + objects))
    return round(float(scores[best] + np.append(scores, 0)[best + 1]) / 2, 4)


def voc_scores(truth: Json, predictions: list[Json], eleven_points: bool) -> dict[str, float]:
    """The devkit's mAP at an IoU of 0.5, over the classes that have objects."""
    scores = {}
    for category in truth["categories"]:
        objects = [a for a in truth["annotations"] if a["category_id"] == category["id"]]
        found = [p for p in predictions if p["category_id"] == category["id"]]
        if count := sum(a["area"] >= 0 for a in objects):
            hits = _voc_hits(objects, found)
            recall, precision = hits.cumsum() / count, hits.cumsum() / np.arange(1, len(hits) + 1)
            envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
            if eleven_points:
                score = envelope[np.searchsorted(recall, np.arange(0, 1.1, 0.1))].mean()
            else:
                score = (np.diff(recall, prepend=0) * envelope[:-1]).sum()
            scores[f"AP-{category['name']}"] = float(100 * score)
    return {"mAP": float(np.mean(list(scores.values()) or [np.nan])), **scores}


def _voc_hits(objects: list[Json], found: list[Json]) -> np.ndarray:
    """Whether each detection is right, best first. Those on a difficult object are left out.

    Continuous boxes give the overlaps that the devkit gets from 1-based, inclusive pixels. As in
    the devkit, and unlike in Detectron2, exactly 0.5 is enough.
    """
    by_image, taken, hits = defaultdict(list), set(), []
    for item in objects:
        by_image[item["image_id"]].append(item)
    for prediction in sorted(found, key=lambda p: -p["score"]):
        near = by_image[prediction["image_id"]]
        boxes = [item["bbox"] for item in near]
        overlaps = (
            mask.iou([prediction["bbox"]], boxes, [0] * len(near))[0] if near else np.zeros(1)
        )
        if overlaps.max() < 0.5:
            hits.append(False)
        elif (best := near[overlaps.argmax()])["area"] >= 0:
            hits.append(best["id"] not in taken)
            taken.add(best["id"])
    return np.array(hits, bool)
