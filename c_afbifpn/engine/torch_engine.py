"""Runs a shared model in PyTorch, for `Detector`. A GPU takes batches, in half precision."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Instances, RotatedBoxes

from ..data.preprocess import to_tensor
from ..data.rotated import rotated_corners
from ..devices import check_device, pool_in_float32
from ..inference.description import Description
from ..inference.detections import Detections
from ..modeling.build import Model, build_detector, is_rotated
from ..modeling.rpn import SparseRPN
from ..weights import Weights, load_weights
from .cuda_graph import is_capturable, replay_inference
from .folding import fold_for_inference

MAX_OBJECTS = 3_000  # in one tile or photo
GPU_BATCH = 8


@dataclass
class Shapes(Detections):
    """Detections that take their rotated boxes or masks along through tiles, for evaluation.

    Attributes:
        rotated: (M, 4, 2) corners. `boxes` are their bounds.
        masks: (M, S, S) probabilities across each box.
    """

    rotated: np.ndarray | None = None
    masks: np.ndarray | None = None

    def _arrays(self) -> dict[str, Any]:
        own = {"rotated": self.rotated, "masks": self.masks}
        return super()._arrays() | {key: value for key, value in own.items() if value is not None}

    def moved(self, factors: Any = (1, 1), shift: Any = (0, 0)) -> Self:
        rotated = None if self.rotated is None else self.rotated * factors + shift
        return replace(super().moved(factors, shift), rotated=rotated)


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


def prepare_for_gpu(cfg: CfgNode, model: Model) -> None:
    """For a model on a GPU that will only infer, in float32 or under autocast."""
    pool_in_float32(model)
    fold_for_inference(model)
    if is_capturable(cfg, model.backbone):
        replay_inference(model.backbone)


class TorchEngine:
    streams = 1

    def __init__(self, weights: Weights, device: str | None, min_score: float) -> None:
        self.device = check_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.description: Description = weights
        self.cfg, self.model = weights.config(), restore(weights, str(self.device), min_score)
        self.half = self.device.type == "cuda"
        self.shapes = False
        self.batch = GPU_BATCH if self.half else 1
        if self.half:
            prepare_for_gpu(self.cfg, self.model)

    def make_exact(self) -> None:
        """For evaluation: float32, and `Shapes` from a model that has more than upright boxes."""
        self.half, self.shapes = False, self.cfg.MODEL.MASK_ON or is_rotated(self.cfg)
        if isinstance(self.model, GeneralizedRCNN):
            self.model.roi_heads.mask_on = self.cfg.MODEL.MASK_ON

    @torch.inference_mode()
    def __call__(self, tiles: Sequence[np.ndarray]) -> list[Detections]:
        alike = defaultdict(list)
        results: dict[int, Detections] = {}
        for i, tile in enumerate(tiles):  # Padding to another tile's size would change a result.
            alike[tile.shape].append(i)
        for group in alike.values():
            for batch in batched(group, self.batch):
                with torch.autocast(self.device.type, torch.float16, enabled=self.half):
                    found = self._run([{"image": to_tensor(tiles[i], self.cfg)} for i in batch])
                results |= dict(zip(batch, map(self._detections, found), strict=True))
        return [results[i] for i in range(len(tiles))]

    def _run(self, inputs: list[dict[str, Any]]) -> list[Instances]:
        if self.shapes and isinstance(self.model, GeneralizedRCNN):
            # Masks stay as small as the head made them.
            return self.model.inference(inputs, do_postprocess=False)
        return [output["instances"] for output in self.model(inputs)]

    def _detections(self, found: Instances) -> Detections:
        found, rotated = found.to("cpu"), None
        boxes, scores = found.pred_boxes.tensor.double().numpy(), found.scores.double().numpy()
        if isinstance(found.pred_boxes, RotatedBoxes):
            rotated, size = (
                np.reshape(list(map(rotated_corners, boxes)), (-1, 4, 2)),
                found.image_size,
            )
            boxes = np.hstack([rotated.min(1), rotated.max(1)]).clip(0, size[::-1] * 2)
        hulls = found.pred_hulls.double().numpy() if found.has("pred_hulls") else None
        fields = boxes, scores, found.pred_classes.numpy(), hulls
        if not self.shapes:
            return Detections(*fields)
        masks = found.pred_masks[:, 0].numpy() if found.has("pred_masks") else None
        return Shapes(*fields, rotated=rotated, masks=masks)
