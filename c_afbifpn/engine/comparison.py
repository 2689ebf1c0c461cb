"""Groups finished runs by config, and tabulates their scores and differences."""

import bz2
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from ..config_file import load_config
from ..config_text import flatten
from ..data import load_dataset
from ..errors import UserError
from ..modeling.build import is_rotated
from ..scoring.bootstrap import ResampledAP, resampled_means
from ..scoring.metrics import HEADLINE, Json, coco_scores, ground_truth
from .evaluation import LABELS, PREDICTIONS, SCORES, TRUTH, folder_name
from .run_folder import CONFIG, FINAL, INFERENCE

MIN_IMAGES = 4  # with objects. Resampling fewer says nothing about other images.
_SAME_ROW = (
    r"SEED|OUTPUT_DIR|DATASETS\.TEST|MODEL\.DEVICE|DATALOADER\.NUM_WORKERS|.*(PERIOD|CHECKPOINTS)"
)


class OtherLabelsError(UserError):
    pass


@dataclass
class Run:
    """The scores of one run, or of one `--eval-only`, on one data set."""

    path: Path
    dataset: str

    @cached_property
    def _folder(self) -> Path:
        folder = _results(self.path) / folder_name(self.dataset)
        if not folder.is_dir():
            raise UserError(f"{self.path} was not scored on {self.dataset}. Use --eval-only on it.")
        return folder

    @cached_property
    def truth(self) -> Json:
        """Stored results leave it out, because the labels belong to the data set."""
        if (path := self._folder / TRUTH).is_file():
            return _read_json(path)
        dataset, labels = load_dataset(self.dataset), self._folder / LABELS
        if labels.is_file() and (release := labels.read_text().strip()) != dataset.release:
            raise OtherLabelsError(
                f"{self.path} was scored on {release}, and this machine has {dataset.release}."
            )
        rotated = is_rotated(load_config(self.path / CONFIG))
        return ground_truth(dataset.rotated() if rotated else dataset, rotated)

    @cached_property
    def predictions(self) -> list[Json]:
        path = self._folder / PREDICTIONS
        return _read_json(path if path.is_file() else path.with_suffix(".json.bz2"))


def _results(run: Path) -> Path:
    return run / INFERENCE if (run / INFERENCE).is_dir() else run


def _read_json(path: Path) -> Any:
    try:
        content = path.read_bytes()
        return json.loads(bz2.decompress(content) if path.suffix == ".bz2" else content)
    except (ValueError, OSError, EOFError) as error:
        raise UserError(f"{path} could not be read ({error}). Evaluate the run again.") from None


def find_rows(folders: Sequence[Path], dataset: str | None = None) -> dict[str, list[Run]]:
    """The runs in and below `folders`, with those that differ only in their seed in one row."""

    def below(folder: Path) -> list[Path]:
        if (folder / CONFIG).is_file() and (_results(folder) / SCORES).is_file():
            if any(folder.glob("model_0*.pth")) and not (folder / FINAL).is_file():
                raise UserError(
                    f"The run in {folder} has not finished. Resume it, or leave it out."
                )
            return [folder]
        return [run for child in sorted(folder.glob("*/")) for run in below(child)]

    rows: dict[str, list[Path]] = {}
    for folder in folders:
        if not (paths := below(folder)):
            raise UserError(f"{folder} holds no finished run.")
        for path in paths:
            settings = [
                kv for kv in flatten(load_config(path / CONFIG)) if not re.match(_SAME_ROW, kv[0])
            ]
            row = rows.setdefault(json.dumps(settings), [])
            row += [] if any(map(path.samefile, row)) else [path]
    groups = list(rows.values())
    name = dataset or list(_read_json(_results(groups[0][0]) / SCORES))[-1]
    names = [_row_name([path.absolute() for path in group]) for group in groups]
    if len(set(names)) < len(names):
        names = [str(group[0]) for group in groups]
    found = {n: [Run(path, name) for path in group] for n, group in zip(names, groups, strict=True)}
    first, *others = (run for runs in found.values() for run in runs)
    labels = _labels(first)
    if not labels[0]:
        raise UserError(f"{name} has no labels to score. Choose another set with --dataset.")
    for run in others:
        if _labels(run) != labels:
            raise UserError(f"{run.path} and {first.path} were scored on different labels.")
    return found


def _labels(run: Run) -> list[Any]:
    keys = ("image_id", "category_id", "bbox", "rotated_box")
    boxes = [list(map(a.get, keys)) for a in run.truth["annotations"]]
    return [boxes, run.truth["categories"]]


def _row_name(paths: list[Path]) -> str:
    """What the folders of a row share, without the part that numbers the seeds."""
    shared = os.path.commonprefix([str(path) for path in paths])  # noqa: RUF071
    pattern = r"[/_-]+(seed|s|run)?[_-]?\d*$" if len(paths) > 1 else r"[/_-]+seed[_-]?\d+$"
    return Path(re.sub(pattern, "", shared)).name


def table(
    rows: dict[str, list[Run]], resamples: int = 1000, keep: Callable[[Json], bool] | None = None
) -> str:
    """Markdown. The first row is the baseline. `keep` picks the images to score on."""
    scores, means = {}, {}
    for name, runs in rows.items():
        pairs = [_restrict(run, keep) for run in runs]
        scores[name] = np.array(
            [[s[key] for key in HEADLINE] for s in (coco_scores(*p) for p in pairs)]
        )
        if len(rows) > 1:
            means[name] = resampled_means([ResampledAP(*pair) for pair in pairs], resamples)
    # The noise between seeds, pooled over the rows that have several.
    squares = sum(((s[:, 0] - s[:, 0].mean()) ** 2).sum() for s in scores.values())
    freedom = sum(len(s) - 1 for s in scores.values())
    base, lines = next(iter(rows)), []
    images = {a["image_id"] for a in _restrict(rows[base][0], keep)[0]["annotations"]}
    for name, values in scores.items():
        lines.append([name, str(len(values)), *map(_mean_and_std, values.T)])
        if name != base:
            gain = values[:, 0].mean() - scores[base][:, 0].mean()
            low, high = np.nanpercentile(means[name] - means[base], [2.5, 97.5])
            noise = 2 * np.sqrt(
                squares / max(freedom, 1) * (1 / len(values) + 1 / len(scores[base]))
            )
            verdict = "better" if gain > 0 else "worse"
            if low <= 0 <= high or abs(gain) <= noise:
                verdict = "inconclusive"
            elif not freedom:
                verdict += ", seed noise unknown"
            interval = f" [{low:+.1f}, {high:+.1f}]"
            if len(images) < MIN_IMAGES:
                interval, verdict = "", "inconclusive: too few test images"
            elif not round(low, 1) < round(high, 1):
                interval, verdict = "", "inconclusive"
            lines[-1] += [f"{gain:+.1f}{interval}", verdict]
    extra = ["AP gain [95% interval]", "Verdict"] if len(rows) > 1 else []
    lines[0] += [""] * len(extra)
    return tabulate(lines, ["Model", "Seeds", *HEADLINE, *extra], "github", disable_numparse=True)


def _restrict(run: Run, keep: Callable[[Json], bool] | None) -> tuple[Json, list[Json]]:
    images = list(filter(keep, run.truth["images"]))
    ids = {image["id"] for image in images}
    annotations = [a for a in run.truth["annotations"] if a["image_id"] in ids]
    truth = {**run.truth, "images": images, "annotations": annotations}
    return truth, [p for p in run.predictions if p["image_id"] in ids]


def _mean_and_std(values: np.ndarray) -> str:
    if np.isnan(values).any():
        return "-"
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")
