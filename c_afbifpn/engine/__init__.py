"""Training, evaluation and checkpoints: what `train_net.py` runs."""

from .launch import main
from .solver import build_optimizer

__all__ = ["build_optimizer", "main"]
