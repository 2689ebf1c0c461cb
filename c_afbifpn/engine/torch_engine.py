"""Runs a shared model in PyTorch, for `Detector`. A GPU takes batches, in half precision."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from detectron2.modeling import GeneralizedRCNN

from ..data.preprocess import to_tensor
from ..devices import check_device, pool_in_float32
from ..inference.description import Description
from ..inference.detections import Detections
from ..modeling.build import Model, build_detector
from ..modeling.rpn import SparseRPN
from ..weights import Weights, load_weights
from .cuda_graph import is_capturable, replay_inference

MAX_OBJECTS = 3_000  # in one tile or photo
GPU_BATCH = 8


def restore(weights: Weights, device: str = "cpu", min_score: float = 1.0) -> Model:
    """The model that `weights` describe, ready to find the boxes of a crowded tile."""
    cfg = weights.config()
    cfg.MODEL.DEVICE = device
    cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, MAX_OBJECTS)
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME == "RPN":
        cfg.MODEL.PROPOSAL_GENERATOR.NAME = "SparseRPN"  # the same weights and results
    for heads in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET):
        heads.SCORE_THRESH_TEST = min(heads.SCORE_THRESH_TEST, min_score)
    with torch.random.fork_rng([]):  # The random start must not move the caller's generator.
        model = build_detector(cfg)
    load_weights(model, cfg, weights, whole=True)
    if isinstance(model, GeneralizedRCNN):
        model.roi_heads.mask_on = False
    if isinstance(rpn := getattr(model, "proposal_generator", None), SparseRPN):
        rpn.crowd = MAX_OBJECTS
    return model.eval().requires_grad_(False)


class TorchEngine:
    streams = 1

    def __init__(self, weights: Weights, device: str | None, min_score: float) -> None:
        self.device = check_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.description: Description = weights
        self.cfg, self.model = weights.config(), restore(weights, str(self.device), min_score)
        warnings.filterwarnings("ignore", "torch.meshgrid")  # Detectron2's anchors raise it.
        self.half = self.device.type == "cuda"
        self.batch = GPU_BATCH if self.half else 1
        if self.half:
            pool_in_float32(self.model)
            if is_capturable(self.cfg, self.model.backbone):
                replay_inference(self.model.backbone)

    @torch.inference_mode()
    def __call__(self, tiles: Sequence[np.ndarray]) -> list[Detections]:
        alike = defaultdict(list)
        results: dict[int, Detections] = {}
        for i, tile in enumerate(tiles):  # Padding to another tile's size would change a result.
            alike[tile.shape].append(i)
        for group in alike.values():
            for batch in batched(group, self.batch):
                with torch.autocast(self.device.type, torch.float16, enabled=self.half):
                    found = self.model([{"image": to_tensor(tiles[i], self.cfg)} for i in batch])
                results |= dict(zip(batch, map(_detections, found), strict=True))
        return [results[i] for i in range(len(tiles))]


def _detections(output: dict[str, Any]) -> Detections:
    found = output["instances"].to("cpu")
    boxes, scores = found.pred_boxes.tensor.double().numpy(), found.scores.double().numpy()
    hulls = found.pred_hulls.double().numpy() if found.has("pred_hulls") else None
    return Detections(boxes, scores, found.pred_classes.numpy(), hulls)
