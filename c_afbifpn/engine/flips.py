"""Test-time augmentation: an engine that sees each tile in several flips, and lets them vote."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from detectron2.config import CfgNode

from ..inference.detections import Detections
from ..inference.engines import Engine

SAME_OBJECT = 0.55  # the overlap of two views' boxes
type Flip = tuple[bool, ...]  # x is mirrored, y is mirrored, and then the two are swapped


class FlippingEngine:
    """Uses the flips that the model was trained with.

    Attributes:
        offset: the pixels by which the labels lie left of and above their objects. The model has
            learnt that, and a mirrored view would turn it round.
    """

    def __init__(self, engine: Engine, cfg: CfgNode) -> None:
        self.engine, self.offset = engine, 0.0
        self.description, self.batch, self.streams = engine.description, engine.batch, 1
        vertical = cfg.INPUT.RANDOM_FLIP == "vertical"
        self.flips: list[Flip] = [(False, False, False), (not vertical, vertical, False)]
        if cfg.INPUT.DIHEDRAL:
            self.flips = list(product((False, True), repeat=3))

    def __call__(self, tiles: Sequence[np.ndarray]) -> list[Detections]:
        results = []
        for tile in tiles:
            views = self.engine([_flipped(tile, flip) for flip in self.flips])
            size = np.array(tile.shape[1::-1])
            pairs = zip(views, self.flips, strict=True)
            results.append(vote([self._back(found, flip, size) for found, flip in pairs]))
        return results

    def _back(self, found: Detections, flip: Flip, size: np.ndarray) -> Detections:
        order = slice(None, None, -1 if flip[2] else 1)
        corners = found.boxes.reshape(-1, 2, 2)[..., order]
        corners = np.where(flip[:2], size - 2 * self.offset - corners, corners).clip(0, size)
        hulls = found.hulls
        if hulls is not None:
            hulls = np.where(flip[:2], -hulls[:, order], hulls[:, order])
        return replace(found, boxes=np.sort(corners, axis=1).reshape(-1, 4), hulls=hulls)


def _flipped(tile: np.ndarray, flip: Flip) -> np.ndarray:
    tile = tile[:: -1 if flip[1] else 1, :: -1 if flip[0] else 1]
    return np.ascontiguousarray(tile.swapaxes(0, 1) if flip[2] else tile)


def vote(views: Sequence[Detections]) -> Detections:
    """Each view gives an object one box. Their mean by score is its box.

    Its score is the mean over all views, so what few of them saw counts for less.
    """
    found = Detections.join(views)
    owners = np.repeat(np.arange(len(views)), list(map(len, views)))
    boxes, areas = found.boxes, (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1)
    left, groups = np.argsort(-found.scores, kind="stable"), []
    while len(left):
        best = left[0]
        low, high = np.maximum(boxes[left], boxes[best]), np.minimum(boxes[left], boxes[best])
        shared = (high[:, 2:] - low[:, :2]).clip(0).prod(1)
        same = shared >= SAME_OBJECT * (areas[left] + areas[best] - shared)
        near = np.flatnonzero(same & (found.classes[left] == found.classes[best]))
        voters = np.sort(near[np.unique(owners[left[near]], return_index=True)[1]])
        groups.append(left[voters])
        left = np.delete(left, voters)
    merged = [np.average(boxes[group], 0, found.scores[group] + 1e-9) for group in groups]
    return replace(
        found[np.array([group[0] for group in groups], int)],
        boxes=np.reshape(merged, (-1, 4)),
        scores=np.array([found.scores[group].sum() / len(views) for group in groups]),
    )
