"""Runs a model over the test sets, in float32 and one image at a time, and records the scores."""

import json
import logging
import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.utils import comm
from torch import Tensor
from tqdm import tqdm

from ..atomic import write_file
from ..data import Dataset
from ..data.catalog import is_validation
from ..data.loader import evaluation_input
from ..modeling.build import build_detector, with_room_for
from ..prefetch import prefetch
from ..scoring.metrics import Json, best_threshold, coco_scores, ground_truth, voc_scores
from ..weights.shared import portable_name

logger = logging.getLogger(__name__)

TRUTH, PREDICTIONS, SCORES = "ground_truth.json", "coco_instances_results.json", "scores.json"
LABELS = "labels.txt"  # names their release, for a data set that has had several
Scores = dict[str, dict[str, dict[str, float | None]]]  # data set -> task -> metric


def most_objects(datasets: Sequence[Dataset]) -> int:
    return max((len(r["annotations"]) for d in datasets for r in d.records), default=0)


@torch.inference_mode()
def predict(cfg: CfgNode, state: dict[str, Tensor], dataset: Dataset) -> list[Json]:
    """Every process takes a share of the images. The first gets all predictions, in order."""
    with torch.inference_mode(False):
        model = build_detector(with_room_for(cfg, most_objects([dataset]))).eval()
        model.load_state_dict(state)
    share = dataset.records[comm.get_rank() :: comm.get_world_size()]
    inputs = prefetch(partial(evaluation_input, cfg=cfg), share, min(cfg.DATALOADER.NUM_WORKERS, 1))
    found = {}
    hidden = None if comm.is_main_process() else True
    for item in tqdm(inputs, dataset.name, len(share), leave=False, disable=hidden):
        instances = model([item])[0]["instances"].to("cpu")
        found[item["image_id"]] = instances_to_coco_json(instances, item["image_id"])
    found = {key: value for part in comm.gather(found) for key, value in part.items()}
    return [p for record in dataset.records for p in found.get(record["image_id"], [])]


def evaluate(
    cfg: CfgNode,
    state: dict[str, Tensor],
    datasets: Sequence[Dataset],
    folder: Path,
    train: Sequence[Dataset] = (),
) -> tuple[Scores, float | None]:
    """Write each set's truth and predictions, and all scores, under `folder`.

    Returns:
        The scores, and the best threshold over the validation sets that share no file with
        `train`, if there are any.
    """
    scores: Scores = {}
    validation: list[tuple[Json, list[Json]]] = []
    seen = {r["file_name"] for dataset in train for r in dataset.records}
    for dataset in datasets:
        predictions = predict(cfg, state, dataset)
        if not comm.is_main_process():
            continue
        name = short = portable_name(dataset.name)
        if name in scores:
            name = f"{short}-{len(scores) + 1}"
        truth = ground_truth(dataset)
        results = {"bbox": coco_scores(truth, predictions)}
        if cfg.MODEL.MASK_ON:
            results["segm"] = coco_scores(truth, predictions, "segm")
        if dataset.voc_metric:
            results["voc"] = voc_scores(truth, predictions, dataset.voc_metric == "voc07")
        held_out = seen.isdisjoint(record["file_name"] for record in dataset.records)
        if held_out and is_validation(short):
            validation.append((truth, predictions))
        if dataset.release:
            logger.info(f"{name} is scored on {dataset.release}.")
            write_file(folder / folder_name(name) / LABELS, f"{dataset.release}\n")
        for task, values in results.items():
            logger.info(f"{name} {task}: " + "  ".join(f"{k} {v:.2f}" for k, v in values.items()))
        scores[name] = {
            task: {k: None if math.isnan(v) else v for k, v in values.items()}
            for task, values in results.items()
        }
        write_file(folder / folder_name(name) / TRUTH, json.dumps(truth))
        write_file(folder / folder_name(name) / PREDICTIONS, json.dumps(predictions))
    if comm.is_main_process():
        write_file(folder / SCORES, json.dumps(scores, indent=1))
    return scores, best_threshold(*validation)


def folder_name(dataset: str) -> str:
    return re.sub(r"[^\w-]+", "_", dataset)
