"""The scores along a run, from its starting model on, and the best weights so far."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .evaluation import Scores

logger = logging.getLogger(__name__)

WORSE = 0.9  # A model with less than this share of its start's AP gets a warning.


@dataclass
class History:
    """Plain values, which go into each checkpoint.

    Attributes:
        scores: by the number of iterations. Those at 0 are the starting model's.
        best: its "iteration", "AP" and "state", and the "pixel_metres" that it was scored with.
        point_boxes: what the starting model made of the labels that are points.
    """

    scores: dict[int, Scores] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    point_boxes: list[list[float]] = field(default_factory=list)

    def offer(self, candidate: dict[str, Any], scores: Scores, names: list[str]) -> None:
        """Keep `candidate` if its mean AP on the sets `names` is the best. A tie goes to it."""
        values = [scores[name]["bbox"]["AP"] or 0 for name in names if scores.get(name)]
        if values and not (self.best and np.mean(values) < self.best["AP"]):
            self.best = candidate | {"AP": float(np.mean(values))}

    def report(self, final: Scores) -> None:
        """Log the starting model's scores beside the `final` ones."""
        if self.best and self.best["iteration"]:
            logger.info(f"Kept the weights of iteration {self.best['iteration']}, the best ones.")
        elif self.best:
            logger.warning("No checkpoint beat the starting model, so its weights were kept.")
        for name, tasks in self.scores.get(0, {}).items():
            if tasks and final.get(name):
                before, after = (
                    [own["bbox"][key] or 0 for key in ("AP", "AP50")]
                    for own in (tasks, final[name])
                )
                line = (
                    f"{name}: the starting model scores {before[0]:.1f} AP and {before[1]:.1f} "
                    f"AP50, and the new one {after[0]:.1f} and {after[1]:.1f}."
                )
                if after[0] < WORSE * before[0] - 1:
                    logger.warning(f"{line} It got worse. `c-afbifpn train` fine-tunes gently.")
                else:
                    logger.info(line)
