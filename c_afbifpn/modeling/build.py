"""Builds a detector from a config, and fits a config to the data."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, RetinaNet, build_model

from ..errors import UserError
from .retina_head import LevelHead
from .ship_detector import ShipDetector

type Model = GeneralizedRCNN | RetinaNet | ShipDetector
CLASS_KEYS = ("MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.RETINANET.NUM_CLASSES")


def is_dense(cfg: CfgNode) -> bool:
    return cfg.MODEL.META_ARCHITECTURE == "RetinaNet"


@contextmanager
def config_errors() -> Iterator[None]:
    """Detectron2 answers a config that does not add up with an assertion or a failed lookup."""
    try:
        yield
    except UserError:
        raise
    except (AssertionError, LookupError, ValueError, TypeError, ZeroDivisionError) as error:
        reason = " ".join(str(error).split()) or "a check of Detectron2's failed"
        raise UserError(
            f"The config's values do not fit together ({type(error).__name__}: {reason}). "
            "Check the keys that you changed."
        ) from None


def build_detector(cfg: CfgNode) -> Model:
    """The stock model, with channels-last weights in its heads too. RetinaNet's gets faster."""
    grouped = is_dense(cfg) and cfg.MODEL.RETINANET.NORM == "GN"
    if grouped:  # Detectron2 0.6 tries this norm on one channel, and fails.
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.RETINANET.NORM = ""
    with config_errors():
        model = build_model(cfg)
    if is_dense(cfg):
        model.head = LevelHead(model.head, grouped).to(model.device)  # It has no registry.
    return model.to(memory_format=torch.channels_last)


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
