import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from c_afbifpn import Detector
from c_afbifpn.runtime import tune_process
from c_afbifpn.scenes.synthetic import draw_sea, write_chips

from .support import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
tune_process()


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):  # The tests in light/ also run without it.
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def datasets():
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).absolute()
    names = ("SSDD", "HRSID", "OpenSARShip", "aquarium", "VOC2007")
    if missing := [name for name in names if not (root / name).is_dir()]:
        pytest.skip(f"needs {', '.join(missing)} under DETECTRON2_DATASETS")
    return root


@pytest.fixture(scope="session")
def real_scenes(datasets):
    if not (folder := datasets.parent / "scenes").is_dir():
        pytest.skip("needs the Sentinel-1 rasters in scenes/, beside DETECTRON2_DATASETS")
    return folder


@pytest.fixture(scope="session")
def detector():
    return Detector(device="cpu", tile=256, overlap=64)


@pytest.fixture(scope="session")
def sea():
    """Amplitude and boxes."""
    return draw_sea(400, 520, 12, np.random.default_rng(4))


@pytest.fixture(scope="session")
def chips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "chips"
    write_chips(folder, {"train": 8, "val": 5}, 64, 96)
    return folder


@pytest.fixture(scope="session")
def finished_run(chips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    train(chips, folder, "SOLVER.MAX_ITER", 60, "SOLVER.CHECKPOINT_PERIOD", 20)
    return folder
