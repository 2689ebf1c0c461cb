"""A run's `OUTPUT_DIR`: who may write there, its checkpoints, and its metrics."""

import json
import logging
import re
import shutil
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
FINAL, SHARED, EXPORTED = "model_final.pth", "model.safetensors", "model.onnx"
INFERENCE, START, PICTURES = "inference", "start", "pictures"
DATA = "training_data.sha256"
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

    def check_free(self, option: str = "OUTPUT_DIR") -> None:
        """A run that failed before its first checkpoint leaves nothing to protect."""
        patterns = ("*.pth", "*.safetensors", EXPORTED, f"{INFERENCE}/*.json")
        if any(any(self.path.glob(pattern)) for pattern in patterns):
            raise UserError(
                f"{self.path} holds another run. Add --resume to continue it, "
                f"or set {option} to a new folder."
            )

    def check_same_run(self, cfg: CfgNode, data: str) -> None:
        """For `--resume`. Where `cfg` has no seed, it gets the run's.

        Args:
            data: the fingerprint of the training data.
        """
        finished = (self.path / FINAL).exists() or (self.path / SHARED).exists()
        if finished and not self.checkpoints():
            raise UserError(f"{self.path} holds a finished run with no checkpoint to resume from.")
        if not ((self.path / CONFIG).is_file() and self.checkpoints()):
            return
        stored = load_config(self.path / CONFIG)
        cfg.SEED = stored.SEED if cfg.SEED < 0 else cfg.SEED
        cfg.MODEL.SHIP.HULLS = stored.MODEL.SHIP.HULLS  # It went by the starting weights.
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
        if (self.path / DATA).is_file() and (self.path / DATA).read_text().strip() != data:
            raise UserError(
                f"The run in {self.path} trained on other images or labels than those of "
                f"{', '.join(cfg.DATASETS.TRAIN)}. Give it its own, or start a new run from it."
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
                shutil.rmtree(partial) if partial.is_dir() else partial.unlink()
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

    def metrics(self) -> list[dict[str, Any]]:
        """Without a line that was cut off."""
        path = self.path / METRICS
        lines = path.read_text().splitlines() if path.is_file() else []
        return [json.loads(line) for line in lines if line.endswith("}")]

    def drop_metrics_from(self, iteration: int) -> None:
        """Remove what a killed run logged after its checkpoint."""
        kept = [row for row in self.metrics() if row["iteration"] < iteration]
        if (self.path / METRICS).is_file():
            write_file(self.path / METRICS, "".join(f"{json.dumps(row)}\n" for row in kept))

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
