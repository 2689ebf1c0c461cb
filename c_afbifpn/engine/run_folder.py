"""A run's `OUTPUT_DIR`: who may write there, its checkpoints, and its metrics."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import filelock
from detectron2.config import CfgNode

from ..atomic import write_file
from ..config_file import load_config
from ..config_text import flatten
from ..errors import UserError
from ..weights import Weights, write_stock
from ..weights.reading import read_content
from ..weights.shared import portable_name

logger = logging.getLogger(__name__)

CONFIG, METRICS = "config.yaml", "metrics.json"
FINAL, SHARED = "model_final.pth", "model.safetensors"
_FREE_ON_RESUME = (
    r"OUTPUT_DIR|TEST\.|DATASETS\.TEST|DATALOADER\.NUM_WORKERS|MODEL\.(DEVICE|WEIGHTS)|.*_TEST$"
    r"|SOLVER\.(MAX_ITER|WARMUP_ITERS|CHECKPOINT_PERIOD|KEEP_CHECKPOINTS|PRECISION)"
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted(self.path.glob("model_" + "[0-9]" * 7 + ".pth"), reverse=True)

    def check_free(self) -> None:
        if any(any(self.path.glob(pattern)) for pattern in ("*.pth", "*.safetensors", METRICS)):
            raise UserError(
                f"{self.path} holds another run. Add --resume to continue it, "
                "or set OUTPUT_DIR to a new folder."
            )

    def check_same_run(self, cfg: CfgNode) -> None:
        """For `--resume`. Where `cfg` has no seed, it gets the run's."""
        finished = (self.path / FINAL).exists() or (self.path / SHARED).exists()
        if finished and not self.checkpoints():
            raise UserError(f"{self.path} holds a finished run with no checkpoint to resume from.")
        if not (self.path / CONFIG).is_file():
            return
        stored = load_config(self.path / CONFIG)
        cfg.SEED = stored.SEED if cfg.SEED < 0 else cfg.SEED
        before, now = (
            dict(flatten(c)) | {"DATASETS.TRAIN": list(map(portable_name, c.DATASETS.TRAIN))}
            for c in (stored, cfg)
        )
        for key, value in now.items():
            if json.dumps(before[key]) != json.dumps(value) and not re.match(_FREE_ON_RESUME, key):
                raise UserError(
                    f"The run in {self.path} has {key} {before[key]!r}, and not {value!r}. Resume "
                    f"it with --config-file {self.path / CONFIG}, or choose a new OUTPUT_DIR."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock", blocking=False).acquire()
        except filelock.Timeout:
            raise UserError(f"Another run is using {self.path}. Set another OUTPUT_DIR.") from None
        with lock:
            for partial in self.path.glob(".partial-*"):
                partial.unlink()
            yield

    def save(self, weights: Weights, training: dict[str, Any], keep: int) -> Path:
        """`weights` are where Detectron2's tools look for a model, and `training` is the rest."""
        path = self.path / f"model_{training['iteration'] - 1:07}.pth"
        write_stock(weights, path, training=training)
        write_file(self.path / "last_checkpoint", path.name)
        older = [other for other in self.checkpoints() if other < path]
        for old in older[keep - 1 :] if keep else []:
            old.unlink()
        return path

    def last_checkpoint(self) -> dict[str, Any] | None:
        """The newest checkpoint that can be read."""
        paths = self.checkpoints()
        for path in paths:
            try:
                content = read_content(path)
            except UserError as error:
                if path == paths[-1]:
                    raise
                logger.warning(f"{error} Trying the checkpoint before it.")
                continue
            if "training" not in content:
                raise UserError(
                    f"{path} was not written by train_net.py. Start from it with MODEL.WEIGHTS, "
                    "in a new OUTPUT_DIR."
                )
            return content
        return None

    def drop_metrics_from(self, iteration: int) -> None:
        """Remove what a killed run logged after its checkpoint, and any line that was cut off."""
        path = self.path / METRICS
        if path.is_file():
            lines = [line for line in path.read_text().splitlines() if line.endswith("}")]
            kept = [line for line in lines if json.loads(line)["iteration"] < iteration]
            write_file(path, "".join(f"{line}\n" for line in kept))

    def new_evaluation(self) -> Path:
        """An empty folder, so that `--eval-only` overwrites nothing."""
        for number in count(1):
            path = self.path / f"eval_{number}"
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                if not path.is_dir():
                    raise
        return path
