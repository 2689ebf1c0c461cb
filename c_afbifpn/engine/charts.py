"""A run's charts: its curves, precision against recall, and the confusion matrix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ..atomic import replacing
from ..scoring.metrics import Json, ranked_hits
from .history import History

MAX_CLASSES = 20  # in one chart. They are those with the most objects.


@contextmanager
def _chart(path: Path, width: float, height: float, columns: int = 1) -> Iterator[Any]:
    with matplotlib.rc_context({"text.parse_math": False}):  # A class may have a $ in its name.
        figure = Figure((width, height), layout="tight")
        yield figure.subplots(1, columns)
        with replacing(path) as partial:
            figure.savefig(partial, dpi=100)


def draw_curves(metrics: Sequence[Json], history: History, path: Path) -> None:
    with _chart(path, 11, 4.2, 2) as (losses, scores):
        rows = [row for row in metrics if "total_loss" in row]
        for key in (
            ["total_loss", *(key for key in rows[0] if key.startswith("loss"))] if rows else ()
        ):
            values = [row.get(key) for row in rows]
            losses.plot([row["iteration"] + 1 for row in rows], values, ".-", label=key)
        losses.set(xlabel="iteration", title="Training loss", ylim=(0, None))
        for name in dict.fromkeys(n for own in history.scores.values() for n in own if own[n]):
            steps = sorted(step for step, own in history.scores.items() if name in own)
            for key, style in (
                (("AP50", "s-"), ("AP", ".--"))
                if len(steps) > 1 or len(history.scores) == 1
                else ()
            ):
                values = [history.scores[step][name]["bbox"][key] for step in steps]
                scores.plot(steps, values, style, label=f"{name} {key}")
        if history.best:
            scores.axvline(history.best["iteration"], color="grey", linestyle=":", label="kept")
        scores.set(xlabel="iteration", title="Scores", ylim=(0, 103))
        for axes in (losses, scores):
            axes.grid(alpha=0.3)
            if axes.lines:
                axes.legend(fontsize="small")


def _commonest(truth: Json) -> list[int]:
    kinds = [annotation["category_id"] for annotation in truth["annotations"]]
    counts = np.bincount(kinds, minlength=len(truth["categories"]))
    return sorted(np.argsort(-counts, kind="stable")[:MAX_CLASSES].tolist())


def draw_precision_recall(
    truth: Json, predictions: list[Json], threshold: float, title: str, path: Path
) -> None:
    with _chart(path, 6, 5) as axes:
        for kind in _commonest(truth):
            own = [
                [a for a in items if a["category_id"] == kind]
                for items in (truth["annotations"], predictions)
            ]
            scores, hits, objects = ranked_hits((truth | {"annotations": own[0]}, own[1]))
            if objects:
                recall = 100 * hits.cumsum() / objects
                precision = 100 * hits.cumsum() / np.arange(1, len(hits) + 1)
                at = np.flatnonzero(scores >= threshold)[-1:].tolist()
                label = f"{truth['categories'][kind]['name']} ({objects})"
                axes.plot(recall, precision, "o-", markevery=at, label=label)
        axes.set(xlabel="recall, %", ylabel="precision, %", xlim=(0, 103), ylim=(0, 103))
        axes.set_title(f"{title}, at an IoU of 0.5\nA dot marks the threshold, {threshold:.2f}")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(fontsize="small", loc="lower left")


def draw_confusion(truth: Json, confusion: np.ndarray, title: str, path: Path) -> None:
    kinds = _commonest(truth)
    names = [*(truth["categories"][kind]["name"] for kind in kinds), "background"]
    counts, side = confusion[[*kinds, -1]][:, [*kinds, -1]], 4 + 0.35 * len(names)
    # False alarms are shaded as shares of what was found, and the rest of what was labelled.
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    shares[-1] = counts[-1] / counts.sum(0).clip(1)
    with _chart(path, side, side) as axes:
        axes.imshow(shares, "Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, counts[row, column], color=colour, ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="found as", ylabel="labelled as", title=title)
