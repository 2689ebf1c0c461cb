"""`c-afbifpn train`: chooses a model and a schedule for a folder, and runs the trainer."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..config_file import merge_layers
from ..config_text import Settings, read_layers
from ..data import Dataset, load_dataset
from ..errors import UserError
from ..inference.engines import DEFAULT_CONFIG, locate_model
from ..labels.files import some
from ..labels.splits import Folder
from ..modeling.build import CLASS_KEYS, is_rotated
from ..scenes.images import read_image
from ..weights import read_weights
from .export import export_onnx
from .job import Job, Layers, prepare_layers
from .run_folder import CONFIG, EXPORTED, SHARED, RunFolder
from .trainer import run

logger = logging.getLogger(__name__)

PHOTO_CONFIG = "photos.yaml"
SCORINGS = 6
MIN_STEPS, MAX_STEPS = 120, 6_000
PATCHES_PER_OBJECT, EPOCHS = 30, 40  # of a model that trains on patches, and on whole images
FULL_RATES = {"Muon": 0.0035, "AdamW": 0.0007, "SGD": 0.015}
# The share of those that fine-tunes a detector on few objects, and on many.
GENTLE, BOLD = (50, 0.02), (5_000, 0.2)
SHIP_NAMES = r"(ship|vessel|boat|object|item)s?|\d+"  # of a data set's only class
RARE = 5  # Fewer objects than this teach the ship model no new class.
INT8_OBJECTS = 200  # Fewer cannot show what INT8 costs.


def train_folder(
    path: Path,
    output: Path,
    model: str | None = None,
    steps: int | None = None,
    classes: Sequence[str] = (),
    resume: bool = False,
    options: Settings | None = None,
) -> None:
    """`options` are config keys and values, which have the last word."""
    path, run_folder = path.expanduser().absolute(), RunFolder(output)
    if path.is_dir() and path.resolve().is_relative_to(run_folder.path.resolve()):
        raise UserError(f"The run would be written over {path}. Give --output a new folder.")
    if not resume:
        run_folder.check_free("--output")
    folder = Folder(path)
    *splits, left = folder.plan()
    train, test = ([f"{path}:{split}" for split in own] for own in splits)
    folders = {str(path): folder}
    remarks = [f"The splits {some(left)} are not used."] if left else []
    if resume and run_folder.checkpoints():
        layers = read_layers(run_folder.path / CONFIG)
        chosen: Settings = {"SOLVER.MAX_ITER": steps} if steps else {}
        chosen |= {"DATASETS.CLASSES": list(classes)} if classes else {}
    else:
        datasets = [load_dataset(name, folders) for name in (*train, test[0])]
        layers, known = _start(model, datasets[0])
        classes = classes or _worth_learning(datasets, remarks)
        datasets = [dataset.only(classes) for dataset in datasets[:-1]]
        chosen = _schedule(layers, known, datasets, steps) | {"DATASETS.CLASSES": list(classes)}
    chosen |= {"DATASETS.TRAIN": train, "DATASETS.TEST": test, "OUTPUT_DIR": str(output)}
    layers += [("the recipe", chosen), ("the command line", options or {})]
    job = prepare_layers(layers, list(options or ()), resume=resume, folders=folders)
    job.remarks += remarks
    run(job)
    _export(job, run_folder.path)


def _start(model: str | None, data: Dataset) -> tuple[Layers, list[str]]:
    """The config to start from, and the classes that its weights know."""
    name = model or (PHOTO_CONFIG if _in_colour(data) else DEFAULT_CONFIG)
    try:
        source = locate_model(name)
    except UserError:  # No detector ships for that config, so it starts as it says.
        return read_layers(name), []
    if source.lower().endswith(".onnx"):
        raise UserError(f"{source} is ONNX, which cannot be trained. Give the .safetensors file.")
    weights = read_weights(source)
    weights.config()  # It says what to do with weights that have none.
    settings = {k: v for k, v in (weights.settings or {}).items() if k not in (*CLASS_KEYS, "SEED")}
    return [(weights.source, settings | {"MODEL.WEIGHTS": source})], weights.classes or []


def _in_colour(data: Dataset) -> bool:
    """Radar is grey, though JPEG may tint it a little. Scenes need a model that tiles."""
    if any("scene" in record for record in data.records):
        return False
    sample = data.records[:: -(-len(data.records) // 9)]
    images = (read_image(record["file_name"])[::4, ::4] for record in sample)
    return bool(np.median([np.ptp(image, axis=2).mean() for image in images]) > 4)


def _worth_learning(datasets: list[Dataset], remarks: list[str]) -> list[str]:
    """A few islands or buoys among ships would cost the model what it knows of ships alone."""
    names = datasets[0].classes
    counts = Counter(names[a["category_id"]] for d in datasets for a in d.annotations)
    others = {name: count for name, count in counts.items() if name.lower() != "ship"}
    if max(others.values(), default=0) >= RARE or 10 * sum(others.values()) > counts.total():
        return []
    if others:
        few = ", ".join(f"{count} of {name}" for name, count in others.items())
        remarks.append(f"Too few to learn, and so background: {few}. --classes overrides that.")
    return [name for name in counts if name not in others] if len(names) > 1 else []


def _schedule(
    layers: Layers, known: list[str], train: list[Dataset], steps: int | None
) -> Settings:
    cfg, objects = merge_layers(layers), max(sum(dataset.objects for dataset in train), 1)
    names = {name.casefold() for name in train[0].classes}
    renamed = known == ["ship"] and re.fullmatch(SHIP_NAMES, "|".join(names))
    familiar = renamed or names <= set(map(str.casefold, known))
    if not steps:
        images = sum(len(dataset.records) for dataset in train)
        samples = PATCHES_PER_OBJECT * objects if cfg.INPUT.PATCH.SIZE else EPOCHS * images
        slower = 1 if familiar else 3  # New classes take longer.
        steps = np.clip(samples / min(cfg.SOLVER.IMS_PER_BATCH, 12), MIN_STEPS, MAX_STEPS) * slower
        steps = int(round(steps / SCORINGS / 10) * SCORINGS * 10)
    settings: Settings = {
        "SOLVER.MAX_ITER": steps,
        "SOLVER.IMS_PER_BATCH": min(cfg.SOLVER.IMS_PER_BATCH, 12),
        "SOLVER.WARMUP_ITERS": min(steps // 10, 200),
        "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
        "TEST.EVAL_PERIOD": max(-(-steps // SCORINGS), 10),
        "TEST.KEEP_BEST": True,
    }
    if known:
        share = np.exp(np.interp(np.log(objects), *np.log([GENTLE, BOLD]).T))
        share = share if familiar else BOLD[1]
        rate = float(f"{share * FULL_RATES[cfg.SOLVER.OPTIMIZER]:.2g}")
        settings |= {"SOLVER.BASE_LR": rate, "SOLVER.FREEZE_NORMS": True}
    return settings


def _export(job: Job, folder: Path) -> None:
    if is_rotated(job.cfg):
        logger.info(f"Use it with Detectron2 installed: c-afbifpn detect --model {folder}")
        return
    validation = job.test[:1] if job.test[0].objects >= INT8_OBJECTS else []
    verdict = export_onnx(read_weights(folder / SHARED), folder / EXPORTED, validation)
    logger.info(f"Wrote {folder / EXPORTED} in {verdict}.")
    logger.info(f"Use it: c-afbifpn detect SCENE --model {folder} --output found.geojson")
