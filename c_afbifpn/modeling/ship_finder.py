"""The ship model's first stage: a score and a box in every cell of one map, with no anchors.

Shapes: N images, H x W cells, G labelled objects, K candidates.
"""

import math

import torch
from detectron2.structures import Instances
from fvcore.nn import giou_loss
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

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
        logits = output[:, :1]
        peaks = (logits >= F.max_pool2d(logits, 3, 1, 1)) & (logits.sigmoid() > min_score)
        cells = peaks.flatten().nonzero()[:, 0]
        values = output[0].flatten(1)[:, cells].T
        boxes = self._boxes(values, self._centres(cells, output.shape[3]))
        keep = suppress(boxes, values[:, 0].sigmoid(), MAX_OVERLAP, limit)
        return boxes[keep], values[keep, 0].sigmoid()

    def losses(self, output: Tensor, targets: list[Instances]) -> dict[str, Tensor]:
        """A score learns the overlap of its cell's box: quality focal loss (Li et al., 2020)."""
        values = output.flatten(2).transpose(1, 2)
        centres = self._centres(
            torch.arange(values.shape[1], device=output.device), output.shape[3]
        )
        assigned = [_assign(centres, target) for target in targets]
        cells, truth, weights = map(torch.cat, zip(*assigned, strict=True))
        images = torch.cat([torch.full_like(part[0], i) for i, part in enumerate(assigned)])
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


def _assign(centres: Tensor, target: Instances) -> tuple[Tensor, Tensor, Tensor]:
    """The cells in the core of an object, with its box and their weights."""
    boxes = target.gt_boxes.tensor
    if not len(boxes):
        return centres.new_zeros(0, dtype=torch.long), boxes, centres.new_zeros(0)
    sides = boxes[:, 2:] - boxes[:, :2]
    along = torch.tensor([1.0, 0]).to(boxes).expand_as(sides)
    if target.has("gt_hulls"):  # The core lies along the hull, so that moored ships share no cell.
        axes, widths = target.gt_hulls[:, :2], target.gt_hulls[:, 2]
        lengths = axes.norm(dim=1).minimum(sides.norm(dim=1))
        known = lengths[:, None] > 0
        along = torch.where(known, F.normalize(axes), along)
        sides = torch.where(known, torch.stack([lengths, widths], dim=1), sides)
    frames = torch.stack([along, along.flip(1) * along.new_tensor([-1, 1])], dim=1)
    frames = frames / (CORE * sides / 2).clamp(min=MIN_REACH)[..., None]  # (G, 2, 2)
    middles = (frames @ (boxes[:, :2] + boxes[:, 2:])[..., None] / 2).flatten()
    away = (centres @ frames.flatten(0, 1).T - middles).square()
    distances, owners = (away[:, ::2] + away[:, 1::2]).min(1)
    cells = (distances <= 1).nonzero()[:, 0]
    owners = owners[cells]
    # Large ships count for more than small ones, but not by their area.
    weights = (4 / owners.bincount()[owners]).pow(0.7).clamp(max=1.5)
    return cells, boxes[owners], weights
