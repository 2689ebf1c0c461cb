"""Training, evaluation and checkpoints: what `train_net.py` runs."""

from ..requirements import need_detectron2

need_detectron2()

from .launch import main
from .solver import build_optimizer

__all__ = ["build_optimizer", "main"]
