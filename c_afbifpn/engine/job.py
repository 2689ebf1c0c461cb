"""Turns a command line into a checked job, so that mistakes stop it before anything is written."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detectron2.config import CfgNode

from ..config_file import merge_layers
from ..config_text import CONFIGS, Settings, find_config, flatten, read_layers
from ..data import Dataset, load_dataset
from ..data.objects import Objects
from ..devices import check_device
from ..errors import UserError
from ..modeling.build import CLASS_KEYS, is_dense
from ..prefetch import prefetch
from ..scenes.images import pixel_size, verify_image
from ..weights import Weights, read_weights
from .config_checks import check_config
from .run_folder import FINAL, RunFolder

VERIFIED_IMAGES = 2_000  # Decoding more would take longer than seconds.


@dataclass
class Job:
    """`chosen` are the config keys given on the command line."""

    cfg: CfgNode
    eval_only: bool
    resume: bool
    classes: list[str]
    train: list[Dataset]
    test: list[Dataset]
    weights: Weights | None
    chosen: list[str]


def prepare(
    config_file: str,
    options: Sequence[str] = (),
    eval_only: bool = False,
    resume: bool = False,
    local_processes: int = 1,
    world_size: int = 1,
) -> Job:
    layers = read_layers(config_file, options)
    cfg, chosen = merge_layers(layers), list(options[::2])
    if not any("OUTPUT_DIR" in settings for _, settings in layers):
        path = find_config(config_file).resolve().with_suffix("")
        ours = path.is_relative_to(CONFIGS.resolve())
        cfg.OUTPUT_DIR = str(
            "output" / (path.relative_to(CONFIGS.resolve()) if ours else Path(path.name))
        )
    if not cfg.MODEL.WEIGHTS and not _stated_for(
        layers, "SOLVER.RESNET_LR_FACTOR", "MODEL.WEIGHTS"
    ):
        cfg.SOLVER.RESNET_LR_FACTOR = 1.0  # A random ResNet has nothing to forget.
    check_config(cfg, 1 if eval_only else world_size)
    check_device(cfg.MODEL.DEVICE, local_processes)
    folder = RunFolder(cfg.OUTPUT_DIR)
    key = "TEST" if eval_only else "TRAIN"
    if not cfg.DATASETS[key]:
        raise UserError(f"DATASETS.{key} is empty. Name a data set, or FOLDER:SPLIT.")
    train = [] if eval_only else [load_dataset(name) for name in cfg.DATASETS.TRAIN]
    test = [load_dataset(name) for name in cfg.DATASETS.TEST]

    weights = None
    if eval_only:
        own = [path for path in (folder.path / FINAL, *folder.checkpoints()) if path.is_file()]
        # In a config file, MODEL.WEIGHTS is where the run started and not what it learned.
        if own and "MODEL.WEIGHTS" not in chosen:
            cfg.MODEL.WEIGHTS = str(own[0])
        if not cfg.MODEL.WEIGHTS:
            raise UserError("--eval-only needs weights. Set MODEL.WEIGHTS, or a run's OUTPUT_DIR.")
        weights = read_weights(cfg.MODEL.WEIGHTS)
        classes, owner = weights.classes or test[0].classes, weights.source
    else:
        classes = list(dict.fromkeys(name for dataset in train for name in dataset.classes))
        owner = "the training data"
        if not any(record["annotations"] for dataset in train for record in dataset.records):
            raise UserError(f"DATASETS.TRAIN {cfg.DATASETS.TRAIN} has no labelled object.")
    _set_class_count(cfg, layers, classes, owner)
    train, test = ([d.with_classes(classes, owner) for d in sets] for sets in (train, test))
    if cfg.MODEL.MASK_ON:
        _check_masks([*train, *test])
    if not eval_only:
        _cover_pixel_sizes(cfg, train)
        if cfg.MODEL.META_ARCHITECTURE == "ShipDetector":
            objects = (Objects.of(record) for dataset in train for record in dataset.records)
            cfg.MODEL.SHIP.HULLS &= cfg.INPUT.PATCH.SIZE > 0 and any(o.trust.any() for o in objects)
        if resume:
            folder.check_same_run(cfg)
        else:
            folder.check_free()
        cfg.SEED = secrets.randbelow(2**31) if cfg.SEED < 0 else cfg.SEED
        if cfg.MODEL.WEIGHTS and not (resume and folder.checkpoints()):
            weights = read_weights(cfg.MODEL.WEIGHTS)
        paths = list(dict.fromkeys(r["file_name"] for d in (*test, *train) for r in d.records))
        list(prefetch(verify_image, paths[:VERIFIED_IMAGES], threads=4))
    return Job(cfg, eval_only, resume, classes, train, test, weights, chosen)


def _stated_for(layers: list[tuple[str, Settings]], key: str, subject: str) -> bool:
    """Whether `key` is set by the layer that gave `subject` its value, or by a later one."""
    last = max((i for i, (_, keys) in enumerate(layers) if subject in keys), default=0)
    return any(key in settings for _, settings in layers[last:])


def _set_class_count(
    cfg: CfgNode, layers: list[tuple[str, Settings]], classes: list[str], owner: str
) -> None:
    """A count written for other data, in a file below the one that names this data, gives way."""
    values, unused = dict(flatten(cfg)), CLASS_KEYS[not is_dense(cfg)]
    for key in CLASS_KEYS:
        stated = _stated_for(layers, key, "DATASETS.TRAIN")
        # A dumped config states the other head's key too, at Detectron2's default.
        if stated and values[key] != len(classes) and (key, values[key]) != (unused, 80):
            raise UserError(
                f"{key} is {values[key]}, but {owner} has {len(classes)}: {', '.join(classes)}. "
                "Leave the key out: the count comes from the data."
            )
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = cfg.MODEL.RETINANET.NUM_CLASSES = len(classes)


def _cover_pixel_sizes(cfg: CfgNode, train: list[Dataset]) -> None:
    """Training keeps its images' pixels, so `detect` must keep pixels of those sizes too."""
    if cfg.INPUT.PIXEL_METRES:
        paths = list(dict.fromkeys(r["file_name"] for d in train for r in d.records))
        sizes = [*cfg.INPUT.PIXEL_METRES, *filter(None, map(pixel_size, paths[:VERIFIED_IMAGES]))]
        cfg.INPUT.PIXEL_METRES = min(sizes), max(sizes)


def _check_masks(datasets: list[Dataset]) -> None:
    for record in (record for dataset in datasets for record in dataset.records):
        if not all("segmentation" in annotation for annotation in record["annotations"]):
            raise UserError(f"MODEL.MASK_ON is set, but {record['file_name']} has no masks.")
