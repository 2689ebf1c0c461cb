"""COCO AP on resampled test images, without matching the boxes again for each resample."""

from collections.abc import Sequence

import numpy as np

from .metrics import Json, cells, match

_RECALLS = np.linspace(0, 1, 101)


class ResampledAP:
    """Call it with how many times each image counts, in the order of their sorted ids."""

    def __init__(self, truth: Json, predictions: list[Json]) -> None:
        evaluation = match(truth, predictions)
        position = {image: i for i, image in enumerate(evaluation.params.imgIds)}
        self.images, self._classes = len(position), []
        matches = cells(evaluation)
        for category in evaluation.params.catIds:
            if own := [e for e in matches if e["category_id"] == category]:
                objects = np.zeros(self.images)
                for e in own:
                    objects[position[e["image_id"]]] = (e["gtIgnore"] == 0).sum()
                order = np.argsort(-np.concatenate([e["dtScores"] for e in own]), kind="stable")
                image = [position[e["image_id"]] for e in own for _ in e["dtScores"]]
                counted = ~np.hstack([e["dtIgnore"] for e in own]).astype(bool)[:, order]
                hit = (np.hstack([e["dtMatches"] for e in own]) > 0)[:, order] & counted
                self._classes.append((objects, np.array(image, int)[order], hit, counted))

    def __call__(self, counts: np.ndarray) -> float:
        scores = []
        for objects, image, hit, counted in self._classes:
            if total := objects @ counts:
                hits, tries = ((flags * counts[image]).cumsum(1) for flags in (hit, counted))
                precision = np.pad(hits / np.maximum(tries, 1), ((0, 0), (0, 1)))
                envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
                scores += [
                    best[np.searchsorted(found / total, _RECALLS)]
                    for best, found in zip(envelope, hits, strict=True)
                ]
        return float(100 * np.mean(scores)) if scores else float("nan")


def resampled_means(runs: Sequence[ResampledAP], resamples: int) -> np.ndarray:
    """The mean AP of `runs` on each resample. All calls draw the same ones, which pairs them."""
    images = runs[0].images
    draws = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), resamples)
    return np.array([np.mean([run(counts) for run in runs]) for counts in draws])
