"""Runs a checked job in one process of the group: the training loop, or an evaluation alone."""

import logging
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from detectron2.utils import comm
from detectron2.utils.events import (
    CommonMetricPrinter,
    EventStorage,
    EventWriter,
    JSONWriter,
    TensorboardXWriter,
)
from detectron2.utils.logger import setup_logger
from torch import nn

from ..atomic import write_file
from ..data.loader import Batch, TrainBatches
from ..data.points import points_of, size_points
from ..data.windows import in_windows
from ..errors import UserError
from ..inference.description import KEY, parse_header
from ..labels.folder import Record
from ..modeling.build import build_detector, config_errors, with_room_for
from ..urls import public
from ..weights import load_weights
from ..weights.classes import for_classes
from .evaluation import Scores, evaluate, most_objects, scoring_detector
from .history import History
from .job import Job
from .results import Results, describe, share
from .run_folder import (
    CONFIG,
    DATA,
    METRICS,
    RunFolder,
)
from .solver import Solver

logger = logging.getLogger(__name__)

LOG_PERIOD = 20
CHECKPOINT_SECONDS = 600  # On a CPU, SOLVER.CHECKPOINT_PERIOD iterations can take hours.


def run(job: Job) -> None:
    torch.backends.cudnn.benchmark = job.cfg.CUDNN_BENCHMARK
    (_evaluate_only if job.eval_only else _train)(job)


def _start_log(folder: Path, job: Job) -> None:
    logging.raiseExceptions = False  # A full disk is reported once, by the write that matters.
    setup_logger.cache_clear()
    output = str(folder) if comm.is_main_process() else None
    for log in map(logging.getLogger, ("detectron2", "c_afbifpn")):
        # Those of an earlier run in this process would write into that run's log.
        others = [handler for handler in log.handlers if handler.name != __name__]
        log.handlers = others.copy()
        setup_logger(output, comm.get_rank(), name=log.name, color=sys.stdout.isatty())
        for handler in set(log.handlers) - set(others):
            handler.name = __name__
    for remark in job.remarks:
        logger.warning(remark)


def _evaluate_only(job: Job) -> None:
    assert job.weights is not None
    model = build_detector(job.cfg)
    load_weights(model, job.cfg, job.weights, whole=True, chosen=job.chosen)
    folder = RunFolder(job.cfg.OUTPUT_DIR).new_evaluation() if comm.is_main_process() else Path()
    _start_log(folder, job)
    logger.info(f"Evaluating {job.weights.source}")
    scores, threshold = evaluate(job.cfg, model.state_dict(), job.test, folder)
    if comm.is_main_process():
        write_file(folder / CONFIG, public(job.cfg.dump()))
        if job.weights.settings is None:
            share(describe(job, model.state_dict()), scores, threshold, folder)
        logger.info(f"The scores and predictions are in {folder}")


def _train(job: Job) -> None:
    cfg, folder, main = job.cfg, RunFolder(job.cfg.OUTPUT_DIR), comm.is_main_process()
    cfg.SEED = comm.all_gather(cfg.SEED)[0]
    torch.manual_seed(cfg.SEED)
    model = build_detector(with_room_for(cfg, most_objects(job.train)))
    trained, history = False, History()
    if job.weights is not None:
        start = for_classes(job.weights, job.classes)
        trained = load_weights(model, cfg, start, whole=False, chosen=job.chosen)
    with config_errors():
        solver = Solver(cfg, model)
    for module in model.modules() if cfg.SOLVER.FREEZE_NORMS else ():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm):
            module.eval()
    with ExitStack() as stack:
        if main:
            stack.enter_context(folder.locked())
            if not job.resume:
                folder.check_free()  # again, now that no other run can start
        _start_log(folder.path, job)
        if job.resume and (content := folder.last_checkpoint()):
            classes = parse_header(content[KEY], str(folder.path))["classes"]
            if classes != job.classes:
                raise UserError(f"The run has the classes {classes}, and the data {job.classes}.")
            history = History(**content["training"].get("history", {}))
            solver.load_state_dict(content.pop("training"), content.pop("model"))
        if len(set(comm.all_gather(solver.iteration))) > 1:
            raise UserError("To resume on several machines, put OUTPUT_DIR on a shared disk.")
        if solver.iteration > cfg.SOLVER.MAX_ITER:
            raise UserError(
                f"The run has {solver.iteration} iterations, more than SOLVER.MAX_ITER."
            )
        if main:
            write_file(folder.path / CONFIG, public(cfg.dump()))
            write_file(folder.path / DATA, f"{job.data}\n")
            folder.drop_metrics_from(solver.iteration)
        _Loop(job, solver, folder, history).run(trained)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the loop can save between two steps."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(n, lambda number, _: received.append(number)) for n in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


class _Loop:
    def __init__(self, job: Job, solver: Solver, folder: RunFolder, history: History) -> None:
        self.job, self.cfg, self.solver, self.folder = job, job.cfg, solver, folder
        self.storage, self.history = EventStorage(solver.iteration), history
        self.saved_at = time.monotonic()
        self.writers: list[EventWriter] = []
        self.results = Results(job, solver, folder, history)

    def run(self, trained: bool) -> None:
        """`trained`: the run starts from a whole detector."""
        with self.storage, ExitStack() as stack:
            if trained and self.job.test:
                self.results.score_start()
            self.folder.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder.path) as scratch:
                records = [record for dataset in self.job.train for record in dataset.records]
                records = in_windows(records, self.cfg, Path(scratch))
                self._size_points(records, trained)
                with _deferred_signals() as signals:
                    if comm.is_main_process():
                        writers = self._open_writers()
                        self.writers = [stack.enter_context(closing(w)) for w in writers]
                    self._train(records, signals)
            if self.cfg.TEST.KEEP_BEST:
                self.results.score(quiet=True)
                self._save()
            self._log(self.results.finish())

    def _size_points(self, records: list[Record], by_model: bool) -> None:
        """The boxes go into the checkpoints, because a resumed run has no starting model."""
        if not self.solver.iteration and points_of(records):
            arguments = self.cfg, self.solver.scored.state_dict(), self.job.classes
            engine = scoring_detector(*arguments).engine if by_model else None
            self.history.point_boxes = size_points(records, engine)
        for point, box in zip(points_of(records), self.history.point_boxes, strict=True):
            point["bbox"] = box

    def _open_writers(self) -> list[EventWriter]:
        return [
            CommonMetricPrinter(self.cfg.SOLVER.MAX_ITER),
            JSONWriter(str(self.folder.path / METRICS)),
            TensorboardXWriter(str(self.folder.path), purge_step=self.solver.iteration),
        ]

    def _train(self, records: list[Record], signals: list[int]) -> None:
        cfg, solver = self.cfg, self.solver
        if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            records = [record for record in records if record["annotations"]]
        iterations = range(solver.iteration, cfg.SOLVER.MAX_ITER)
        start = self.job.weights.source if self.job.weights else "random weights"
        logger.info(
            f"Training on {len(records)} images or windows of {', '.join(self.job.classes)}, on "
            f"{solver.device} in {solver.dtype or torch.float32}, with seed {cfg.SEED}, from "
            + (f"iteration {solver.iteration}" if solver.iteration else start)
        )
        loader = TrainBatches(cfg, records, comm.get_rank(), comm.get_world_size())
        # Worker processes that were left running would keep a spawned process from ending.
        with closing(loader.ahead(iterations, solver.device)) as batches:
            self._iterate(iterations, batches, signals)

    def _iterate(self, iterations: range, batches: Iterator[Batch], signals: list[int]) -> None:
        cfg = self.cfg
        for iteration in iterations:
            self.storage.iter, began = iteration, time.perf_counter()
            try:
                batch = next(batches)
            except (UserError, BrokenExecutor):
                if iteration > iterations.start:
                    self._save()
                raise
            waited = time.perf_counter() - began
            self._step(batch)
            self.storage.put_scalars(data_time=waited, time=time.perf_counter() - began)
            done, last = iteration + 1, iteration == iterations[-1]
            overdue = time.monotonic() - self.saved_at > CHECKPOINT_SECONDS
            stop = max(comm.all_gather(max(signals, default=0)))
            if done % LOG_PERIOD == 0 or last or stop or iteration == iterations.start:
                for writer in self.writers:
                    writer.write()
            scoring = _due(done, cfg.TEST.EVAL_PERIOD) and not last
            if last or stop or overdue or scoring or _due(done, cfg.SOLVER.CHECKPOINT_PERIOD):
                self._save()
            if stop:
                logger.info(f"Stopped after iteration {done} and saved. Add --resume to continue.")
                sys.exit(128 + stop)
            if scoring:
                self._log(self.results.score())
                if cfg.TEST.KEEP_BEST:
                    self._save()  # again, with what may now be the best

    def _step(self, batch: Batch) -> None:
        solver = self.solver
        seed = np.random.SeedSequence([self.cfg.SEED, 2, solver.iteration, comm.get_rank()])
        generators = (torch.default_generator, *torch.cuda.default_generators)
        for generator in generators:  # Anchors and proposals are sampled at random.
            generator.manual_seed(int(seed.generate_state(1)[0]))
        rate = max(group["lr"] for group in solver.optimizer.param_groups)
        self.storage.put_scalar("lr", rate, smoothing_hint=False)
        try:
            with config_errors() if solver.iteration == 0 else ExitStack():
                losses = solver.step(batch)
        except FloatingPointError:
            raise UserError(
                f"Training diverged at iteration {solver.iteration}. Lower SOLVER.BASE_LR (now "
                f"{self.cfg.SOLVER.BASE_LR}) or raise SOLVER.WARMUP_ITERS. Without pretrained "
                "weights, also set MODEL.RESNETS.NORM BN and MODEL.BACKBONE.FREEZE_AT 0."
            ) from None
        everyone = comm.all_gather(losses)
        losses = {key: float(np.mean([part[key] for part in everyone])) for key in losses}
        self.storage.put_scalars(total_loss=sum(losses.values()), **losses)

    def _save(self) -> None:
        if comm.is_main_process():
            weights = describe(self.job, self.solver.scored.state_dict())
            training = self.solver.state_dict() | {"history": vars(self.history)}
            self.folder.save(weights, training, self.cfg.SOLVER.KEEP_CHECKPOINTS)
        self.saved_at = time.monotonic()

    def _log(self, scores: Scores) -> None:
        self.storage.iter = self.solver.iteration
        for name, tasks in scores.items():
            prefix = f"{name}/" if len(self.job.test) > 1 else ""
            for task, values in tasks.items():
                known = {f"{prefix}{task}/{k}": v for k, v in values.items() if v is not None}
                self.storage.put_scalars(**known, smoothing_hint=False)
        for writer in self.writers[1:]:
            writer.write()


def _due(done: int, period: int) -> bool:
    return period > 0 and done % period == 0
