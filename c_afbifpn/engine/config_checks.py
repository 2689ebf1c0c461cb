"""Values that have the right type and still cannot work, or would be ignored."""

from collections.abc import Callable
from typing import Any

from detectron2.config import CfgNode

from ..config_text import flatten
from ..errors import UserError
from ..scenes.scaling import RULES, SPECKLE, UNITS

_CHOICES: dict[str, tuple[Any, ...]] = {
    "MODEL.META_ARCHITECTURE": ("GeneralizedRCNN", "RetinaNet", "ShipDetector"),
    "MODEL.RESNETS.DEPTH": (18, 34, 50, 101, 152),
    "MODEL.AFBIFPN.NORM": ("BN", "SyncBN", "FrozenBN", "GN", ""),
    "MODEL.AFBIFPN.ZOOM": (1, 2),
    "INPUT.FORMAT": ("RGB", "BGR"),
    "INPUT.MODALITY": ("photo", "sar"),
    "INPUT.UNITS": UNITS,
    "INPUT.SCALING": RULES,
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "none"),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW", "Muon"),
    "SOLVER.PRECISION": ("auto", "mixed", "float32"),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR"),
    # Detectron2's DefaultTrainer has these, and train_net.py does not.
    "MODEL.LOAD_PROPOSALS": (False,),
    "MODEL.KEYPOINT_ON": (False,),
    "INPUT.CROP.ENABLED": (False,),
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler",),
    "SOLVER.REFERENCE_WORLD_SIZE": (0,),
    "TEST.AUG.ENABLED": (False,),
    "TEST.PRECISE_BN.ENABLED": (False,),
}
_RANGES: list[tuple[str, Callable[[Any], bool], list[str]]] = [
    (
        "above 0",
        lambda value: value > 0,
        [
            "SOLVER.MAX_ITER",
            "SOLVER.IMS_PER_BATCH",
            "SOLVER.BASE_LR",
            "INPUT.MAX_SIZE_TRAIN",
            "INPUT.MAX_SIZE_TEST",
            "INPUT.TONE.GAIN",
            "INPUT.TONE.GAMMA",
            "TEST.DETECTIONS_PER_IMAGE",
            "MODEL.FPN.OUT_CHANNELS",
            "MODEL.AFBIFPN.NUM_REPEATS",
        ],
    ),
    (
        "0 or more",
        lambda value: value >= 0,
        [
            "INPUT.MIN_SIZE_TEST",
            "INPUT.TONE.SPECKLE",
            "SOLVER.RESNET_LR_FACTOR",
            "SOLVER.KEEP_CHECKPOINTS",
            "TEST.EVAL_PERIOD",
        ],
    ),
    (
        "from 0 to 1",
        lambda value: 0 <= value <= 1,
        [
            "INPUT.FLIP_UNTIL",
            "INPUT.PATCH.UNZOOMED",
            "INPUT.PATCH.MOSAIC",
            "INPUT.PATCH.HARD",
            "INPUT.PATCH.ROTATE",
            "INPUT.PATCH.COARSE",
            "INPUT.PATCH.PASTE",
            "INPUT.PATCH.SIDELOBES",
            "INPUT.PATCH.BACKGROUND",
            "INPUT.TONE.PROBABILITY",
        ],
    ),
    ("at least 0 and below 1", lambda value: 0 <= value < 1, ["SOLVER.EMA_DECAY"]),
    ("0, or at least 32", lambda value: value == 0 or value >= 32, ["INPUT.PATCH.SIZE"]),
    ("two rising factors", lambda v: len(v) == 2 and 0 < v[0] <= v[1], ["INPUT.PATCH.SCALE"]),
    (
        "empty, or two rising sizes",
        lambda v: not v or (len(v) == 2 and 0 < v[0] <= v[1]),
        ["INPUT.PIXEL_METRES"],
    ),
    ("one or more sizes", lambda v: len(v) > 0 and min(v) >= 0, ["INPUT.MIN_SIZE_TRAIN"]),
]


def check_config(cfg: CfgNode, processes: int) -> None:
    """Also shortens a warm-up that would outlast the run."""
    values = dict(flatten(cfg))
    for key, choices in _CHOICES.items():
        if values[key] not in choices:
            options = " or ".join(map(repr, choices))
            raise UserError(f"{key} is {values[key]!r}, and train_net.py takes only {options}.")
    for wording, holds, keys in _RANGES:
        for key in keys:
            if not holds(values[key]):
                raise UserError(f"{key} is {values[key]}, and it must be {wording}.")
    solver = cfg.SOLVER
    if solver.IMS_PER_BATCH % processes:
        raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {processes} processes.")
    if cfg.MODEL.MASK_ON and cfg.INPUT.PATCH.SIZE:
        raise UserError("Patches carry no masks. With MODEL.MASK_ON, set INPUT.PATCH.SIZE to 0.")
    if cfg.INPUT.SCALING == SPECKLE and cfg.INPUT.MODALITY != "sar":
        raise UserError(f"INPUT.SCALING {SPECKLE} is for radar. Set INPUT.MODALITY sar.")
    if (cfg.INPUT.PATCH.PASTE or cfg.INPUT.PATCH.SIDELOBES) and cfg.INPUT.SCALING != SPECKLE:
        raise UserError(f"INPUT.PATCH.PASTE and SIDELOBES need INPUT.SCALING {SPECKLE}.")
    if cfg.MODEL.META_ARCHITECTURE == "ShipDetector" and (
        cfg.MODEL.MASK_ON or cfg.INPUT.MODALITY != "sar"
    ):
        raise UserError("ShipDetector reads one band and has no masks. Use INPUT.MODALITY sar.")
    if solver.AMP.ENABLED and solver.PRECISION == "float32":
        raise UserError("SOLVER.AMP.ENABLED contradicts SOLVER.PRECISION float32. Drop one.")
    if solver.WARMUP_ITERS >= solver.MAX_ITER:
        solver.WARMUP_ITERS = solver.MAX_ITER // 4
