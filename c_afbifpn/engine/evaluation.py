"""Runs a model over the test sets through `Detector`, in float32, and records the scores."""

import json
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import print_csv_format
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes
from detectron2.utils import comm
from pycocotools import mask
from torch import Tensor
from tqdm import tqdm

from ..atomic import write_file
from ..data import Dataset
from ..data.catalog import is_validation
from ..data.preprocess import open_record
from ..inference.detections import Detections
from ..inference.detector import Detector
from ..labels.duplicates import shared_files
from ..labels.folder import Record
from ..modeling.build import is_dense, is_rotated, with_room_for
from ..scenes.scene import Scene
from ..scoring.metrics import (
    Json,
    as_predictions,
    best_threshold,
    coco_scores,
    ground_truth,
    voc_scores,
)
from ..weights import Weights
from ..weights.shared import portable_name, portable_settings
from .flips import FlippingEngine
from .torch_engine import Shapes, TorchEngine

logger = logging.getLogger(__name__)

TRUTH, PREDICTIONS, SCORES = "ground_truth.json", "coco_instances_results.json", "scores.json"
LABELS = "labels.txt"  # names their release, for a data set that has had several
Scores = dict[str, dict[str, dict[str, float | None]]]  # data set -> task -> metric


def most_objects(datasets: Sequence[Dataset]) -> int:
    """In one image. A scene is searched in tiles, which have a limit of their own."""
    records = (r for dataset in datasets for r in dataset.records if "scene" not in r)
    return max((len(record["annotations"]) for record in records), default=0)


def scoring_detector(cfg: CfgNode, state: dict[str, Tensor], classes: list[str]) -> Detector:
    """It reports what the config's heads let through, whatever the model's threshold."""
    weights = Weights(state, classes=classes, settings=portable_settings(cfg))
    floor = (cfg.MODEL.RETINANET if is_dense(cfg) else cfg.MODEL.ROI_HEADS).SCORE_THRESH_TEST
    detector = Detector(weights, floor, cfg.MODEL.DEVICE, "torch")
    assert isinstance(detector.engine, TorchEngine)
    detector.engine.make_exact()
    if cfg.TEST.AUG.ENABLED:
        detector.engine = FlippingEngine(detector.engine, cfg)
    return detector


def predict(cfg: CfgNode, detector: Detector, dataset: Dataset) -> list[Json]:
    """Every process takes a share of the images. The first gets all predictions, in order."""
    limit = with_room_for(cfg, most_objects([dataset])).TEST.DETECTIONS_PER_IMAGE
    share, found = dataset.records[comm.get_rank() :: comm.get_world_size()], {}
    hidden = None if comm.is_main_process() else True
    for record in tqdm(share, dataset.name, leave=False, disable=hidden):
        if isinstance(detector.engine, FlippingEngine):
            detector.engine.offset = record.get("label_offset", 0.0)
        with open_record(record, cfg) as scene:
            own = _detect(detector, scene, record)
        tiles = 1 if detector.colour else math.ceil(own.width * own.height / detector.tile**2)
        own = own[: max(limit * tiles, 2 * len(record["annotations"]))]
        found[record["image_id"]] = _as_predictions(own, record["image_id"])
    found = {key: value for part in comm.gather(found) for key, value in part.items()}
    return [p for record in dataset.records for p in found.get(record["image_id"], [])]


def _detect(detector: Detector, scene: Scene, record: Record) -> Detections:
    if (area := record.get("area")) is None:
        return detector.detect(scene)
    limits = None
    if scene.place and area.area < 0.9 * record["width"] * record["height"]:
        ring = area.convex_hull.buffer(32).segmentize(256)
        lon, lat = scene.place.locate(shapely.get_coordinates(ring)).T
        lon = np.unwrap(lon, period=360)
        limits = lon.min(), lat.min(), lon.max(), lat.max()
    found = detector.detect(scene, area=limits)
    return found[shapely.contains_xy(area, *found.middles.T)]


def _as_predictions(found: Detections, image_id: int | str) -> list[Json]:
    predictions = as_predictions(found, image_id)
    if not isinstance(found, Shapes):
        return predictions
    for i, prediction in enumerate(predictions):
        if found.rotated is not None:
            prediction["rotated_box"] = found.rotated[i].ravel().tolist()
        if found.masks is not None:
            small, box = torch.from_numpy(found.masks[[i]]), Boxes(found.boxes[[i]])
            whole = paste_masks_in_image(small, box, (found.height, found.width))[0]
            encoded = mask.encode(np.asfortranarray(whole.numpy(), np.uint8))
            prediction["segmentation"] = encoded | {"counts": encoded["counts"].decode()}
    return predictions


def set_names(datasets: Sequence[Dataset]) -> dict[str, Dataset]:
    """By the names that their scores go under."""
    named: dict[str, Dataset] = {}
    for dataset in datasets:
        name = portable_name(dataset.name)
        named[f"{name}-{len(named) + 1}" if name in named else name] = dataset
    return named


def validates(dataset: Dataset, train: Sequence[Dataset]) -> bool:
    """Whether a threshold or a checkpoint may be chosen on it."""
    seen = [record for own in train for record in own.records]
    return is_validation(dataset.name) and not shared_files(dataset.records, seen)


def evaluate(
    cfg: CfgNode,
    state: dict[str, Tensor],
    datasets: Sequence[Dataset],
    folder: Path,
    train: Sequence[Dataset] = (),
    quiet: bool = False,
) -> tuple[Scores, float | None]:
    """Write each set's truth and predictions, and all scores, under `folder`.

    Returns:
        The scores, and the best threshold over the validation sets that share no file with
        `train`, if there are any.
    """
    scores: Scores = {}
    validation: list[tuple[Json, list[Json]]] = []
    detector = None
    for name, dataset in set_names(datasets).items():
        detector = detector or scoring_detector(cfg, state, dataset.classes)
        predictions = predict(cfg, detector, dataset)
        if not comm.is_main_process():
            continue
        truth, home = ground_truth(dataset, is_rotated(cfg)), folder / folder_name(name)
        results = _score(cfg, dataset, truth, predictions) if truth["annotations"] else {}
        if validates(dataset, train):
            validation.append((truth, predictions))
        if dataset.release:
            write_file(home / LABELS, f"{dataset.release}\n")
        if ids := dataset.category_ids:  # as the server that holds the labels numbers them
            numbers = [ids.get(kind, i) for i, kind in enumerate(dataset.classes)]
            predictions = [p | {"category_id": numbers[p["category_id"]]} for p in predictions]
        scores[name] = {
            task: {k: None if math.isnan(v) else v for k, v in values.items()}
            for task, values in results.items()
        }
        write_file(home / TRUTH, json.dumps(truth))
        write_file(home / PREDICTIONS, json.dumps(predictions))
        if not quiet:
            _report(name, dataset, results, home)
    if comm.is_main_process():
        write_file(folder / SCORES, json.dumps(scores, indent=1))
    return scores, best_threshold(*validation)


def _score(
    cfg: CfgNode, dataset: Dataset, truth: Json, predictions: list[Json]
) -> dict[str, dict[str, float]]:
    results = {"bbox": coco_scores(truth, predictions)}
    if cfg.MODEL.MASK_ON:
        results["segm"] = coco_scores(truth, predictions, "segm")
    if dataset.voc_metric and not is_rotated(cfg):
        results["voc"] = voc_scores(truth, predictions, dataset.voc_metric == "voc07")
    return results


def _report(name: str, dataset: Dataset, results: dict[str, dict[str, float]], home: Path) -> None:
    if not results:
        logger.info(f"{name} has no labels to score. The predictions are in {home / PREDICTIONS}")
        return
    if dataset.release:
        logger.info(f"{name} is scored on {dataset.release}.")
    for task, values in results.items():
        logger.info(f"{name} {task}: " + "  ".join(f"{k} {v:.2f}" for k, v in values.items()))
    logger.info(f"Evaluation results for {name} in csv format:")
    print_csv_format(results)


def folder_name(dataset: str) -> str:
    return re.sub(r"[^\w-]+", "_", dataset)
