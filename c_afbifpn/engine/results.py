"""Scores a run's model at its start, on the way and at its end, and writes what the run leaves."""

import logging
from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor, distributed, nn

from ..modeling.build import with_room_for
from ..weights import Weights, write_shared, write_stock
from ..weights.shared import portable_settings
from .evaluation import Scores, evaluate, most_objects, set_names, validates
from .history import History
from .job import Job
from .run_folder import EXPORTED, FINAL, INFERENCE, PICTURES, SHARED, START, RunFolder
from .solver import Solver

logger = logging.getLogger(__name__)


def describe(job: Job, state: dict[str, Tensor]) -> Weights:
    cfg = with_room_for(job.cfg, most_objects(job.train))
    return Weights(state, classes=job.classes, settings=portable_settings(cfg))


def share(weights: Weights, scores: Scores, threshold: float | None, folder: Path) -> float:
    """Write the shared model, and return its threshold."""
    weights = replace(weights, scores=scores, threshold=threshold or weights.threshold)
    write_shared(weights, folder / SHARED)
    origin = "chosen on validation data" if threshold else "a default, for want of validation data"
    logger.info(f"Wrote {folder / SHARED}. Its threshold is {weights.threshold}, {origin}.")
    return weights.threshold


class Results:
    def __init__(self, job: Job, solver: Solver, folder: RunFolder, history: History) -> None:
        self.job, self.solver, self.folder, self.history = job, solver, folder, history
        self.choosing = job.cfg.TEST.KEEP_BEST
        self.validation = {n: d for n, d in set_names(job.test).items() if validates(d, job.train)}

    def score_start(self) -> None:
        """With the pixel sizes that it knows, which the run may have widened."""
        cfg, start = self.job.cfg.clone(), self.job.weights
        if start and start.settings:
            cfg.INPUT.PIXEL_METRES = tuple(start.setting("INPUT.PIXEL_METRES"))
        logger.info("Scoring the starting model")
        state, folder = _on_every_process(self.solver.scored), self.folder.path / START
        self._note(cfg, state, evaluate(cfg, state, self.job.test, folder, quiet=True)[0])

    def score(self, quiet: bool = False) -> Scores:
        """A run that chooses its weights leaves its test sets for the end."""
        cfg, state = self.job.cfg, _on_every_process(self.solver.scored)
        sets = list(self.validation.values()) if self.choosing else self.job.test
        scores = evaluate(cfg, state, sets, self.folder.path / INFERENCE, quiet=quiet)[0]
        self._note(cfg, state, scores)
        return scores

    def _note(self, cfg: CfgNode, state: dict[str, Tensor], scores: Scores) -> None:
        scores, iteration = comm.all_gather(scores)[0], self.solver.iteration
        self.history.scores[iteration] = scores
        if self.choosing:
            state = {key: tensor.cpu() for key, tensor in state.items()}
            own = {"iteration": iteration, "state": state, "pixel_metres": cfg.INPUT.PIXEL_METRES}
            self.history.offer(own, scores, list(self.validation))

    def finish(self) -> Scores:
        """Write the last or the best weights, with their scores and pictures."""
        job, state, path = self.job, _on_every_process(self.solver.scored), self.folder.path
        if self.choosing and (best := self.history.best):
            job, state = replace(job, cfg=job.cfg.clone()), best["state"]
            job.cfg.INPUT.PIXEL_METRES = best["pixel_metres"]
        weights = describe(job, state)
        if comm.is_main_process():
            write_stock(weights, path / FINAL)
            (path / EXPORTED).unlink(missing_ok=True)  # `detect` would prefer it to new weights.
        scores, threshold = evaluate(job.cfg, state, job.test, path / INFERENCE, job.train)
        if comm.is_main_process():
            from .pictures import draw_run  # Only here, because it is slow to import.

            threshold = share(weights, scores, threshold, path)
            if not self.choosing:
                self.history.best, self.history.scores[self.solver.iteration] = None, scores
            draw_run(self.folder, job.cfg, self.history, job.test, threshold)
            logger.info(f"The pictures are in {path / PICTURES}")
            self.history.report(scores)
        return scores


def _on_every_process(model: nn.Module) -> dict[str, Tensor]:
    """The first process's state. Each keeps its own batch statistics while it trains."""
    state = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    if comm.get_world_size() > 1:
        for key, _ in model.named_buffers():
            if key in state:
                distributed.broadcast(state[key], 0)
    return state
