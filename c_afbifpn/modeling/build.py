"""Builds a detector from a config, and fits a config to the data."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import FPN, GeneralizedRCNN, RetinaNet, build_model

from ..errors import UserError
from .gated_fpn import subsample_the_top_level
from .retina_head import LevelHead
from .ship_detector import ShipDetector
from .stock_convolutions import speed_up_convolutions

type Model = GeneralizedRCNN | RetinaNet | ShipDetector
CLASS_KEYS = ("MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.RETINANET.NUM_CLASSES")


def is_dense(cfg: CfgNode) -> bool:
    return cfg.MODEL.META_ARCHITECTURE == "RetinaNet"


def is_rotated(cfg: CfgNode) -> bool:
    return cfg.MODEL.ANCHOR_GENERATOR.NAME == "RotatedAnchorGenerator"


@contextmanager
def config_errors() -> Iterator[None]:
    """Detectron2 answers a config that does not add up with an assertion or a failed lookup."""
    try:
        yield
    except (UserError, FloatingPointError, torch.OutOfMemoryError):
        raise
    except (
        AssertionError,
        LookupError,
        ValueError,
        TypeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        reason = " ".join(str(error).split()) or "a check of Detectron2's failed"
        raise UserError(
            f"The config's values do not fit together ({type(error).__name__}: {reason}). "
            "Check the keys that you changed."
        ) from None


def build_detector(cfg: CfgNode) -> Model:
    """The stock model, with faster convolutions, all channels last, and a faster RetinaNet head."""
    warnings.filterwarnings("ignore", "torch.meshgrid")  # Detectron2's anchors raise it.
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.WEIGHTS = ""  # Our callers load them, so `check_stock_weights` must not object.
    grouped = is_dense(cfg) and cfg.MODEL.RETINANET.NORM == "GN"
    if grouped:  # Detectron2 0.6 tries this norm on one channel, and fails.
        cfg.MODEL.RETINANET.NORM = ""
    with config_errors():
        model = build_model(cfg)
    if isinstance(model.backbone, FPN):
        subsample_the_top_level(model.backbone)
    if is_dense(cfg):
        model.head = LevelHead(model.head, grouped).to(model.device)  # It has no registry.
    if is_rotated(cfg):  # Its rotated operators take no 16-bit values.
        for head in (model.proposal_generator.rpn_head, model.roi_heads.box_predictor):
            head.register_forward_hook(lambda _, __, output: _in_float32(output))
    speed_up_convolutions(model)
    return model.to(memory_format=torch.channels_last)


def _in_float32(value: Any) -> Any:
    return value.float() if torch.is_tensor(value) else type(value)(map(_in_float32, value))


def with_room_for(cfg: CfgNode, objects: int) -> CfgNode:
    """A copy whose limits on proposals and detections cut none of `objects` in one image."""
    cfg = cfg.clone()
    cfg.defrost()
    if objects > cfg.TEST.DETECTIONS_PER_IMAGE:
        cfg.TEST.DETECTIONS_PER_IMAGE = 2 * objects
    rpn, dense = cfg.MODEL.RPN, cfg.MODEL.RETINANET
    for phase in ("TRAIN", "TEST"):
        for key, each in ((f"PRE_NMS_TOPK_{phase}", 10), (f"POST_NMS_TOPK_{phase}", 4)):
            rpn[key] = max(rpn[key], each * objects)
    dense.TOPK_CANDIDATES_TEST = max(dense.TOPK_CANDIDATES_TEST, 15 * objects)
    return cfg
