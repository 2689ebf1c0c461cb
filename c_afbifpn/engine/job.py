"""Turns a command line into a checked job, so that mistakes stop it before anything is written."""

import hashlib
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
from ..errors import UserError, suggest
from ..labels.duplicates import find_leaks
from ..labels.files import some
from ..labels.folder import Record
from ..labels.splits import Folder
from ..modeling.build import CLASS_KEYS, is_dense, is_rotated
from ..scenes.images import pixel_size
from ..weights import Weights, read_weights
from .config_checks import check_config
from .evaluation import validates
from .run_folder import FINAL, RunFolder

MEASURED_IMAGES = 2_000  # whose pixel sizes are read
# The rate times the steps that lengths outlast untaught. At 0.1 their error has tripled.
MAX_DRIFT = 0.015
type Layers = list[tuple[str, Settings]]


@dataclass
class Job:
    """
    Attributes:
        chosen: the config keys given on the command line.
        remarks: warnings about the data, for the top of the log.
        data: the fingerprint of the training data.
    """

    cfg: CfgNode
    eval_only: bool
    resume: bool
    classes: list[str]
    train: list[Dataset]
    test: list[Dataset]
    weights: Weights | None
    chosen: list[str]
    remarks: list[str]
    data: str = ""


def prepare(
    config_file: str,
    options: Sequence[str] = (),
    eval_only: bool = False,
    resume: bool = False,
    local_processes: int = 1,
    world_size: int = 1,
) -> Job:
    layers = read_layers(config_file, options)
    if not any("OUTPUT_DIR" in settings for _, settings in layers):
        path = find_config(config_file).resolve().with_suffix("")
        ours = path.is_relative_to(CONFIGS.resolve())
        name = path.relative_to(CONFIGS.resolve()) if ours else Path(path.name)
        layers.append(("the default", {"OUTPUT_DIR": str("output" / name)}))
    return prepare_layers(
        layers, list(options[::2]), eval_only, resume, local_processes, world_size
    )


def prepare_layers(
    layers: Layers,
    chosen: list[str],
    eval_only: bool = False,
    resume: bool = False,
    local_processes: int = 1,
    world_size: int = 1,
    folders: dict[str, Folder] | None = None,
) -> Job:
    """`folders` are those of the data sets that were read already."""
    cfg = merge_layers(layers)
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
    train, test = _load(cfg, eval_only, {} if folders is None else folders)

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
        if not any(dataset.objects for dataset in train):
            raise UserError(f"DATASETS.TRAIN {cfg.DATASETS.TRAIN} has no labelled object.")
    _set_class_count(cfg, layers, classes, owner)
    train, test = ([d.with_classes(classes, owner) for d in sets] for sets in (train, test))
    remarks = list(dict.fromkeys(remark for d in (*train, *test) for remark in d.remarks))
    job = Job(cfg, eval_only, resume, classes, train, test, weights, chosen, remarks)
    if not eval_only:
        _prepare_training(job, folder)
    return job


def _load(
    cfg: CfgNode, eval_only: bool, folders: dict[str, Folder]
) -> tuple[list[Dataset], list[Dataset]]:
    """The training and the test sets, with what the model learns of them."""
    names = [] if eval_only else cfg.DATASETS.TRAIN
    sets = [load_dataset(name, folders) for name in (*names, *cfg.DATASETS.TEST)]
    known = list(dict.fromkeys(name for dataset in sets for name in dataset.classes))
    for name in cfg.DATASETS.CLASSES if names else ():
        if name not in known:
            raise UserError(f"The data has no class '{name}', only {known}.{suggest(name, known)}")
    sets = [dataset.only(cfg.DATASETS.CLASSES) for dataset in sets]
    for dataset in sets:
        if cfg.INPUT.MODALITY != "sar" and any("scene" in record for record in dataset.records):
            raise UserError(
                f"{dataset.name} holds scenes, which a model for photos would shrink to one image. "
                "Use a model with INPUT.MODALITY sar, which tiles."
            )
    if cfg.MODEL.MASK_ON:
        _check_masks(cfg, sets)
    sets = [dataset.rotated() for dataset in sets] if is_rotated(cfg) else sets
    return sets[: len(names)], sets[len(names) :]


def _prepare_training(job: Job, folder: RunFolder) -> None:
    cfg, records = job.cfg, [record for dataset in job.train for record in dataset.records]
    if cfg.TEST.KEEP_BEST and not any(validates(dataset, job.train) for dataset in job.test):
        raise UserError(
            "TEST.KEEP_BEST needs a validation set that shares no file with the training data. "
            "Add one to DATASETS.TEST, or train on FOLDER:auto_train and score FOLDER:auto_val."
        )
    _cover_pixel_sizes(cfg, records)
    job.data = _fingerprint(records)
    if job.resume:
        folder.check_same_run(cfg, job.data)
    else:
        folder.check_free()
    cfg.SEED = secrets.randbelow(2**31) if cfg.SEED < 0 else cfg.SEED
    if not (job.resume and folder.checkpoints()):
        job.weights = read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
        if cfg.MODEL.META_ARCHITECTURE == "ShipDetector" and cfg.MODEL.SHIP.HULLS:
            _decide_on_hulls(job, records)
    leaks = find_leaks([record for dataset in job.test for record in dataset.records], records)
    for dataset in job.test:
        if own := [Path(r["file_name"]).name for r in dataset.records if r["file_name"] in leaks]:
            job.remarks.append(
                f"{len(own)} of the {len(dataset.records)} images of {dataset.name} are also in "
                f"the training data, so its scores are too high: {some(own)}."
            )


def _decide_on_hulls(job: Job, records: list[Record]) -> None:
    cfg, solver = job.cfg, job.cfg.SOLVER
    if cfg.INPUT.PATCH.SIZE and any(Objects.of(record).trust.any() for record in records):
        return
    known = bool(job.weights and job.weights.measures_hulls)
    gentle = solver.FREEZE_NORMS and solver.BASE_LR * solver.MAX_ITER <= MAX_DRIFT
    cfg.MODEL.SHIP.HULLS = known and gentle
    if known and solver.FREEZE_NORMS and not gentle:
        job.remarks.append(
            "The new model will give no lengths or headings: a run this long unlearns them unless "
            "some ships have outlines, rotated boxes, or lines from bow to stern."
        )


def _fingerprint(records: list[Record]) -> str:
    """Of the labels, and of the files' names, sizes and middles. It outlasts moving a folder."""
    digest = hashlib.sha256()
    for record in records:
        path, area = Path(record["file_name"]), record.get("area")
        labels = [
            (a["category_id"], [round(v, 1) for v in a["bbox"]]) for a in record["annotations"]
        ]
        digest.update(ascii([path.name, labels, area and round(area.area)]).encode())
        if not path.is_dir():
            with path.open("rb") as file:
                digest.update(b"%d" % file.seek(path.stat().st_size // 2) + file.read(4096))
    return digest.hexdigest()


def _stated_for(layers: Layers, key: str, subject: str) -> bool:
    """Whether `key` is set by the layer that gave `subject` its value, or by a later one."""
    last = max((i for i, (_, keys) in enumerate(layers) if subject in keys), default=0)
    return any(key in settings for _, settings in layers[last:])


def _set_class_count(cfg: CfgNode, layers: Layers, classes: list[str], owner: str) -> None:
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


def _cover_pixel_sizes(cfg: CfgNode, records: list[Record]) -> None:
    """Images train in their own pixels, so `detect` must keep pixels of those sizes too.

    Scenes are zoomed for training as `detect` zooms them.
    """
    if cfg.INPUT.PIXEL_METRES:
        paths = list(dict.fromkeys(r["file_name"] for r in records if "scene" not in r))
        sizes = [*cfg.INPUT.PIXEL_METRES, *filter(None, map(pixel_size, paths[:MEASURED_IMAGES]))]
        cfg.INPUT.PIXEL_METRES = min(sizes), max(sizes)


def _check_masks(cfg: CfgNode, datasets: list[Dataset]) -> None:
    for record in (record for dataset in datasets for record in dataset.records):
        for annotation in record["annotations"]:
            if "segmentation" not in annotation:
                raise UserError(f"MODEL.MASK_ON is set, but {record['file_name']} has no masks.")
            if isinstance(annotation["segmentation"], dict) and not annotation.get("iscrowd"):
                cfg.INPUT.MASK_FORMAT = "bitmask"  # Painted masks have no polygons.
