import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from c_afbifpn.data.synthetic import write_chips
from c_afbifpn.runtime import tune_process

from .support import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
tune_process()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def datasets():
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"))
    missing = [name for name in ("SSDD", "aquarium", "VOC2007") if not (root / name).is_dir()]
    if missing:
        pytest.skip(f"needs {', '.join(missing)} under DETECTRON2_DATASETS")
    return root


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
