"""Batches for training and inputs for evaluation.

A training batch is a function of the seed and the iteration alone. So a resumed run sees what an
unbroken one would, and so does any number of threads or processes.
"""

from collections import abc
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances
from numpy.random import Generator, default_rng

from ..labels.folder import Record
from ..prefetch import prefetch
from ..scenes.resizing import resize, resize_factor
from .augment import random_flips, random_tone
from .patches import PatchSampler
from .preprocess import load_pixels, resize_for_test, to_tensor
from .workers import in_processes

CACHE_BYTES = 1 << 30  # in each process, for up to four of them
# On a small patch, all cells of RetinaNet's coarsest level touch the border, and the inner cells of
# a whole image then give false detections. So some steps take fewer, wider patches.
FEWEST_CELLS, WIDE_CELLS, WIDE_PERIOD = 4, 6, 4
Batch = list[dict[str, Any]]


def evaluation_input(record: Record, cfg: CfgNode) -> dict[str, Any]:
    pixels = load_pixels(record, cfg)
    return {
        "image": to_tensor(resize_for_test(pixels, cfg), cfg),
        "image_id": record["image_id"],
        "height": pixels.shape[0],
        "width": pixels.shape[1],
    }


def _wide_side(cfg: CfgNode) -> int:
    side, levels = cfg.INPUT.PATCH.SIZE, cfg.MODEL.RETINANET.IN_FEATURES
    if cfg.MODEL.META_ARCHITECTURE != "RetinaNet":
        return side
    stride = max((2**level for level in range(10) if f"p{level}" in levels), default=0)
    return side if side >= FEWEST_CELLS * stride else WIDE_CELLS * stride


class TrainBatches:
    """Call it with an iteration to get this process's share of that iteration's batch."""

    def __init__(
        self, cfg: CfgNode, records: Sequence[Record], rank: int = 0, world_size: int = 1
    ) -> None:
        self.cfg, self.records, self.rank, self.world_size = cfg, records, rank, world_size
        self.patches = PatchSampler(cfg, records, self._pixels)
        self._cache: dict[tuple[str, int | None], np.ndarray] = {}
        self._room = CACHE_BYTES
        self._epoch = 0, self._shuffle(0)

    def ahead(self, iterations: range, device: torch.device) -> abc.Generator[Batch, None, None]:
        """The batches of `iterations`, made while the network trains on `device`."""
        # On a CPU, more workers would only take cores from the network.
        workers = min(self.cfg.DATALOADER.NUM_WORKERS, 1 if device.type == "cpu" else 16)
        # Patches are mostly Python's work. Whole images are Pillow's, and too large for a pipe.
        if workers > 1 and self.cfg.INPUT.PATCH.SIZE:
            self._room = CACHE_BYTES * min(workers, 4) // workers
            return in_processes(self, iterations, workers)
        return prefetch(self, iterations, workers)

    def __call__(self, iteration: int) -> Batch:
        per_epoch = -(-len(self.records) // self.cfg.SOLVER.IMS_PER_BATCH)
        epoch, order = self._epoch
        if epoch != iteration // per_epoch:
            _, order = self._epoch = iteration // per_epoch, self._shuffle(iteration // per_epoch)
        batch = order[iteration % per_epoch]
        side = usual = self.cfg.INPUT.PATCH.SIZE
        if usual and iteration % WIDE_PERIOD == WIDE_PERIOD - 1:
            side = _wide_side(self.cfg)
            batch = batch[: max(len(batch) * usual**2 // side**2, 2 * self.world_size)]
        make = partial(self._patch, side=side) if side else self._whole
        flip = iteration < self.cfg.INPUT.FLIP_UNTIL * self.cfg.SOLVER.MAX_ITER
        return [
            make(self.records[batch[slot]], flip, default_rng([self.cfg.SEED, 1, iteration, slot]))
            for slot in range(self.rank, len(batch), self.world_size)
        ]

    def _shuffle(self, epoch: int) -> np.ndarray:
        """(batches, batch size) record numbers. Portraits go together, which saves padding."""
        rng, size = default_rng([self.cfg.SEED, 0, epoch]), self.cfg.SOLVER.IMS_PER_BATCH
        order = np.resize(rng.permutation(len(self.records)), -(-len(self.records) // size) * size)
        if self.cfg.DATALOADER.ASPECT_RATIO_GROUPING and not self.cfg.INPUT.PATCH.SIZE:
            tall = [
                self.records[i].get("height", 0) > self.records[i].get("width", 0) for i in order
            ]
            order = order[np.argsort(tall, kind="stable")]
        return rng.permutation(order.reshape(-1, size))

    def _pixels(self, record: Record) -> np.ndarray:
        key = record["file_name"], record.get("band")
        if key in self._cache:
            return self._cache[key]
        pixels = load_pixels(record, self.cfg)
        if self._room > 0:
            self._cache[key] = pixels
            self._room -= pixels.nbytes
        return pixels

    def _patch(self, record: Record, flip: bool, rng: Generator, side: int) -> dict[str, Any]:
        pixels, objects = self.patches.sample(record, flip, rng, side)
        boxes = objects.labelled_boxes().clip(0, len(pixels))
        instances = Instances(
            pixels.shape[:2],
            gt_boxes=Boxes(torch.from_numpy(boxes).float()),
            gt_classes=torch.from_numpy(objects.classes),
            gt_hulls=torch.from_numpy(objects.hulls()).float(),
            gt_pasted=torch.from_numpy(objects.pasted),
        )
        return {"image": to_tensor(pixels, self.cfg), "instances": instances}

    def _whole(self, record: Record, flip: bool, rng: Generator) -> dict[str, Any]:
        cfg, pixels = self.cfg, self._pixels(record)
        sizes, (height, width) = cfg.INPUT.MIN_SIZE_TRAIN, pixels.shape[:2]
        by_range = cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range"
        shortest = rng.integers(sizes[0], sizes[-1] + 1) if by_range else rng.choice(sizes)
        pixels = resize(
            pixels, resize_factor(height, width, int(shortest), cfg.INPUT.MAX_SIZE_TRAIN)
        )
        flips = random_flips(pixels.shape[0], pixels.shape[1], cfg, flip, rng)
        transform = T.ResizeTransform(height, width, *pixels.shape[:2]) + flips
        pixels = flips.apply_image(np.array(random_tone(pixels, cfg, rng)))
        keys = (
            "bbox",
            "bbox_mode",
            "category_id",
            *(["segmentation"] if cfg.MODEL.MASK_ON else []),
        )
        annotations = [
            detection_utils.transform_instance_annotations(
                {key: annotation[key] for key in keys}, transform, pixels.shape[:2]
            )
            for annotation in record["annotations"]
            if not annotation.get("iscrowd")
        ]
        instances = detection_utils.annotations_to_instances(
            annotations, pixels.shape[:2], cfg.INPUT.MASK_FORMAT
        )
        instances = detection_utils.filter_empty_instances(instances)
        return {"image": to_tensor(pixels, cfg), "instances": instances}
