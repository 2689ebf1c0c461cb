"""The ship model's first stage: a score and a box in every cell of one map, with no anchors.

Shapes: N images, H x W cells, G labelled objects, K candidates.
"""

import math

import torch
from detectron2.structures import Instances
from fvcore.nn import giou_loss
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import batched_nms, nms

from .batched import each_image, pad

CORE = 0.5  # Cells within this share of a hull's half-axes answer for it.
MIN_REACH = 3.0  # pixels, so that the smallest ship has a cell
MAX_OVERLAP = 0.6  # between candidates


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """(K, 4) and (K, 4) -> (K,)"""
    shared = (a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])).clamp(min=0).prod(1)
    return shared / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - shared + 1e-6)


def suppress(boxes: Tensor, scores: Tensor, overlap: float, limit: int, floor: float = 0) -> Tensor:
    """The best `limit` that NMS keeps, of those above `floor`. A slice would not export."""
    keep = nms(boxes, scores, overlap)
    wanted = (torch.arange(keep.shape[0], device=keep.device) < limit) & (scores[keep] > floor)
    return keep[wanted.nonzero()[:, 0]]


class Finder(nn.Module):
    """Its map has five channels: the score's logit, the way to the centre, and the log size."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride, self.predictor = stride, nn.Conv2d(channels, 5, 1)
        nn.init.normal_(self.predictor.weight, std=0.01)
        self.predictor.bias = nn.Parameter(torch.tensor([-5.0, 0, 0, 0, 0]))

    def forward(self, features: Tensor) -> Tensor:
        """(N, C, H, W) -> float32 (N, 5, H, W)"""
        with torch.autocast(features.device.type, enabled=False):
            return self.predictor(features.float())

    def _centres(self, cells: Tensor, width: int) -> Tensor:
        rows = cells // torch.full_like(cells, width)
        return (torch.stack([cells - rows * width, rows], dim=1) + 0.5) * self.stride

    def _boxes(self, values: Tensor, centres: Tensor) -> Tensor:
        """(K, 5) values of the cells at (K, 2) -> (K, 4)"""
        half = 12 * values[:, 3:].clamp(max=math.log(100)).exp()
        centres = centres + values[:, 1:3] * half
        return torch.cat([centres - half, centres + half], dim=1)

    def candidates(
        self, output: Tensor, min_score: Tensor | float, limit: int
    ) -> tuple[Tensor, Tensor]:
        """One image's (1, 5, H, W) -> at most `limit` boxes at its peaks and their scores."""
        cells = _peaks(output[:, :1], min_score).flatten().nonzero()[:, 0]
        values = output[0].flatten(1)[:, cells].T
        boxes = self._boxes(values, self._centres(cells, output.shape[3]))
        keep = suppress(boxes, values[:, 0].sigmoid(), MAX_OVERLAP, limit)
        return boxes[keep], values[keep, 0].sigmoid()

    def batch_candidates(
        self, output: Tensor, min_score: float, limit: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(N, 5, H, W) -> the images, boxes and scores of each image's best `limit` peaks."""
        scores = (output[:, :1].sigmoid() * _peaks(output[:, :1], min_score)).flatten(1)
        scores, cells = scores.topk(min(limit, scores.shape[1]))
        owners, _ = found = scores.nonzero(as_tuple=True)
        scores, cells = scores[found], cells[found]
        values = output.flatten(2)[owners, :, cells]
        boxes = self._boxes(values, self._centres(cells, output.shape[3]))
        keep = batched_nms(boxes, scores, owners, MAX_OVERLAP)
        return owners[keep], boxes[keep], scores[keep]

    def losses(self, output: Tensor, targets: list[Instances]) -> dict[str, Tensor]:
        """A score learns the overlap of its cell's box: quality focal loss (Li et al., 2020)."""
        values = output.flatten(2).transpose(1, 2)
        centres = self._centres(
            torch.arange(values.shape[1], device=output.device), output.shape[3]
        )
        images, cells, truth, weights = _assign(centres, targets)
        boxes, total = (
            self._boxes(values[images, cells], centres[cells]),
            weights.sum().clamp(min=8),
        )
        logits = values[..., 0]
        wanted, emphasis = torch.zeros_like(logits), torch.full_like(logits, 0.5)
        wanted[images, cells] = paired_iou(boxes.detach(), truth).clamp(min=0.3)
        emphasis[images, cells] = weights
        errors = F.binary_cross_entropy_with_logits(logits, wanted, emphasis, reduction="none")
        return {
            "loss_find_score": 2 * (errors * (logits.sigmoid() - wanted).square()).sum() / total,
            "loss_find_box": 2 * (giou_loss(boxes, truth) * weights).sum() / total,
        }


def _peaks(logits: Tensor, min_score: Tensor | float) -> Tensor:
    least = torch.as_tensor(min_score / (1 - min_score)).log()
    return logits >= F.max_pool2d(logits, 3, 1, 1).maximum(least)


def _assign(centres: Tensor, targets: list[Instances]) -> tuple[Tensor, ...]:
    """The images and cells in the core of an object, with its box and their weights."""
    boxes, hulls = pad([t.gt_boxes.tensor for t in targets]), pad([t.gt_hulls for t in targets])
    sides = boxes[..., 2:] - boxes[..., :2]
    # The core lies along the hull, where it is known, so that moored ships share no cell.
    lengths = hulls[..., :2].norm(dim=2).minimum(sides.norm(dim=2))
    sides = torch.where(lengths[..., None] > 0, torch.stack([lengths, hulls[..., 2]], 2), sides)
    angles = hulls[..., 1].atan2(hulls[..., 0])
    cos, sin = angles.cos(), angles.sin()
    frames = torch.stack([cos, sin, -sin, cos], dim=2).unflatten(2, (2, 2))
    frames = frames / (CORE * sides / 2).clamp(min=MIN_REACH)[..., None]
    middles = frames @ (boxes[..., :2] + boxes[..., 2:])[..., None] / 2
    middles = middles.masked_fill(~boxes.bool().any(2)[..., None, None], torch.inf)  # padding

    def nearest(cores: Tensor, centres: Tensor) -> tuple[Tensor, ...]:
        """(G, 2, 3) maps into the unit circle -> each cell's least distance, and its object."""
        away = (cores[..., :2] @ centres.T - cores[..., 2:]).square()
        return tuple((away[:, 0] + away[:, 1]).min(0))

    cores = torch.cat([frames, middles], dim=3)
    distances, owners = each_image(nearest, cores, centres.expand(len(boxes), -1, -1))
    inside = distances <= 1
    counts = torch.zeros_like(lengths).scatter_add_(1, owners, inside.to(lengths.dtype))
    images, cells = inside.nonzero(as_tuple=True)
    owners = owners[images, cells]
    # Large ships count for more than small ones, but not by their area.
    weights = (4 / counts[images, owners]).pow(0.7).clamp(max=1.5)
    return images, cells, boxes[images, owners], weights
