"""Small models, and ways to run the commands."""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from c_afbifpn import cli

ROOT = Path(__file__).parents[1]
SHIP_LITE = "c_afbifpn://ship_lite.safetensors"
DEMO = "quick_schedules/demo.yaml"
C_AFBIFPN = "SSDD/faster_rcnn_R_50_C_AFBiFPN.yaml"
RETINAGATE = "Aquarium/retinanet_R_50_SE_GFPN.yaml"
EXTRA_MAP = "Aquarium/retinanet_R_50_SE_GFPN_literal.yaml"
SMALL = ["MODEL.RESNETS.DEPTH", 18, "MODEL.FPN.OUT_CHANNELS", 32, "MODEL.ROI_BOX_HEAD.FC_DIM", 64]
SMALL += ["MODEL.AFBIFPN.CFE.ZERO_START", "False"]  # Zeros would hide a fault in the branches.
FROM_SCRATCH = ["MODEL.WEIGHTS", "", "MODEL.RESNETS.NORM", "BN", "MODEL.BACKBONE.FREEZE_AT", 0]
UTM = {"crs": "EPSG:32631", "transform": from_origin(500_000, 6_000_000, 10, 10)}


def small_config(name, *options):
    from c_afbifpn.config_file import load_config  # The tests in light/ run without it.

    cfg = load_config(name, [*SMALL, "MODEL.DEVICE", "cpu", *options])
    cfg.MODEL.RESNETS.RES2_OUT_CHANNELS = 64
    return cfg


def train_arguments(data, output, *options, config=DEMO):
    words = ["--config-file", config, "OUTPUT_DIR", output, "MODEL.DEVICE", "cpu"]
    words += ["DATASETS.TRAIN", f"{data}:train", "DATASETS.TEST", f"{data}:val"]
    return list(map(str, [*words, "SOLVER.IMS_PER_BATCH", 2, "SOLVER.WARMUP_ITERS", 2, *options]))


def train(*arguments, **keywords):
    from c_afbifpn import engine

    engine.main(train_arguments(*arguments, **keywords))


def train_command(*arguments, **keywords):
    return [sys.executable, str(ROOT / "train_net.py"), *train_arguments(*arguments, **keywords)]


def command(*words):
    cli.main(list(map(str, words)))


def read_json(path):
    return json.loads(Path(path).read_text())


def write_raster(path, pixels, **profile):
    bands = pixels[None] if pixels.ndim == 2 else pixels
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile
    ) as file:
        file.write(bands)
    return path


def iou(a, b):
    a, b = np.asarray(a)[:, None], np.asarray(b)[None]
    shared = (
        (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    )
    areas = (a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2)
    return shared / (areas - shared)
