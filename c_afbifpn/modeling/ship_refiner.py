"""The ship model's second stage: a closer look at each candidate, in the image's own pixels.

Every candidate fills its crop alike, so one small network measures ships of all sizes, and the
work goes with the number of ships and not with the area of the sea.

Shapes: N images, K candidates, C classes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from ..layers.crops import crops
from ..layers.residual import Residual, conv_relu, halving_stage
from .ship_finder import paired_iou

MATCHED, UNMATCHED = 0.35, 0.25  # overlaps of a candidate with a label
HIDDEN = 128
GREY_UNIT = 64.0  # Both stages divide their pixels by it.


class Refined(NamedTuple):
    """
    Attributes:
        logits: (K, C) that the new box is an object of each class.
        quality: (K,) the logit of its overlap with that object.
        hulls: (K, 3) log length, cos 2θ and sin 2θ, in units of the crop's sides.
        sides: (K, 2) of the crop, in pixels.
    """

    boxes: Tensor
    logits: Tensor
    quality: Tensor
    hulls: Tensor
    sides: Tensor

    def axes(self) -> Tensor:
        """(K, 2) vectors along each hull, of its length in pixels."""
        cos = self.hulls[:, 1] / (self.hulls[:, 1:].square().sum(1) + 1e-12).sqrt()
        x, y = ((1 + cos) / 2).clamp(min=0).sqrt(), ((1 - cos) / 2).clamp(min=0).sqrt()
        unit = torch.stack([x, torch.where(self.hulls[:, 2] < 0, -y, y)], dim=1)
        return unit * self.hulls[:, :1].exp() * self.sides


class Refiner(nn.Module):
    """With `two_views`, inference averages its answers for each crop and for its transpose.

    A mirror would not do: it turns round the part of a pixel by which labels lie off their ships.
    """

    def __init__(
        self, channels: Sequence[int], crop_size: int, classes: int, two_views: bool = False
    ) -> None:
        super().__init__()
        self.crop_size, self.two_views = crop_size, two_views
        stages = (halving_stage(a, b) for a, b in pairwise(channels))
        self.body = nn.Sequential(conv_relu(1, channels[0], 8, 4), Residual(channels[0]), *stages)
        cells = (crop_size // 2 ** (len(channels) + 1)) ** 2
        self.hidden = nn.Sequential(
            nn.Linear(channels[-1] * cells, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN)
        )
        self.scale = nn.Linear(4, HIDDEN)  # Labels' margins and the radar's blur are in pixels.
        self.geometry, self.classifier = nn.Linear(HIDDEN, 8), nn.Linear(HIDDEN, classes)
        for layer in (self.geometry, self.classifier):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor, owners: Tensor, boxes: Tensor) -> Refined:
        """(N, 1, H, W) greys with 0 for nodata, and the (K,) images of the (K, 4) candidates."""
        centres, sizes = (
            (boxes[:, :2] + boxes[:, 2:]) / 2,
            (boxes[:, 2:] - boxes[:, :2]).clamp(min=2),
        )
        sides = 1.4 * sizes + 0.3 * sizes.amax(1, keepdim=True) + 20
        views = crops(images, owners, centres, sides, self.crop_size) / GREY_UNIT
        scale = torch.cat([(sides / self.crop_size).log(), 4 * sizes / sides - 2], dim=1)
        if self.two_views and not self.training:
            geometry, logits = self._judge_both_ways(views, scale)
        else:
            geometry, logits = self._judge(views, scale)
        half = sizes / 2 * (0.4 * geometry[:, 2:4]).clamp(-2, 2).exp()
        centres = centres + 0.2 * geometry[:, :2] * sizes
        boxes = torch.cat([centres - half, centres + half], dim=1)
        hulls = torch.cat([0.3 * geometry[:, 5:6] - 0.7, geometry[:, 6:]], dim=1)
        return Refined(boxes, logits, geometry[:, 4], hulls, sides)

    def _judge(self, views: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """(K, 8) shift and growth in x and y, quality and hull, and the (K, C) classes' logits."""
        features = self.hidden(self.body(views).permute(0, 2, 3, 1).flatten(1))
        with torch.autocast(views.device.type, enabled=False):
            features = (features.float() + self.scale(scale)).relu()
            return self.geometry(features), self.classifier(features)

    def _judge_both_ways(self, views: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        count, swap = views.shape[0], [1, 0, 3, 2]
        geometry, logits = self._judge(
            torch.cat([views, views.transpose(2, 3)]), torch.cat([scale, scale[:, swap]])
        )
        signs = geometry.new_tensor([1, 1, 1, 1, 1, 1, -1, 1])  # θ becomes 90° - θ.
        turned = geometry[count:, [*swap, 4, 5, 6, 7]] * signs
        return (geometry[:count] + turned) / 2, (logits[:count] + logits[count:]) / 2

    def losses(
        self,
        images: Tensor,
        found: tuple[Tensor, Tensor, Tensor],
        targets: list[Instances],
        count: int,
    ) -> dict[str, Tensor]:
        """Trains on `count` crops: of the first stage's candidates, and of shaken labels."""
        truth = Instances.cat(targets)
        holders = torch.repeat_interleave(torch.tensor(list(map(len, targets)))).to(images.device)
        owners, boxes = _sample(found, truth, holders, count)
        # A last column stands for no label.
        overlaps = box_iou(boxes, truth.gt_boxes.tensor) * (owners[:, None] == holders)
        overlaps, nearest = F.pad(overlaps, (0, 1), value=1e-6).max(1)
        refined, matched = self(images, owners, boxes), overlaps >= MATCHED
        counted, matched = (overlaps < UNMATCHED) | matched, matched.nonzero()[:, 0]
        truth, total = truth[nearest[matched]], max(len(matched), 1)
        wanted, new = truth.gt_boxes.tensor, refined.boxes[matched]
        edges = (new - wanted).abs() / (wanted[:, 2:] - wanted[:, :2] + 2).repeat(1, 2)
        quality = paired_iou(new.detach(), wanted)

        classes = torch.zeros_like(refined.logits)
        classes[matched, truth.gt_classes] = ((quality - 0.35) / 0.2).clamp(0, 1)
        wrong = F.binary_cross_entropy_with_logits(refined.logits, classes, reduction="none")
        misjudged = F.binary_cross_entropy_with_logits(
            refined.quality[matched], quality, reduction="sum"
        )

        axes, trust = truth.gt_hulls[:, :2] / refined.sides[matched], truth.gt_hulls[:, 3]
        lengths = axes.norm(dim=1).clamp(min=1e-3)
        x, y = (axes / lengths[:, None]).T
        hulls = torch.stack([lengths.log(), x * x - y * y, 2 * x * y], dim=1)
        off = (refined.hulls[matched] - hulls).abs() @ hulls.new_tensor([1.5, 0.5, 0.5])
        return {
            "loss_class": 2 * (wrong.sum(1) * counted).mean(),
            "loss_box": 3 * edges.sum() / total,
            "loss_quality": 2 * misjudged / total,
            "loss_hull": 0.7 * (off.float() * trust).sum() / total,
        }


@torch.no_grad()
def _sample(
    found: tuple[Tensor, Tensor, Tensor], truth: Instances, holders: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Always `count` boxes, and their images: a new batch size would cost more than its crops."""
    owners, boxes, scores = found
    labels, priority = truth.gt_boxes.tensor, torch.where(truth.gt_pasted, 0.15, 1.0)
    overlaps = box_iou(boxes, labels) * (owners[:, None] == holders)
    overlaps, nearest = F.pad(overlaps, (0, 1), value=1e-6).max(1)
    false = overlaps < 0.5
    wrong = int(false.sum())
    hard = (scores * false).topk(min(count * 3 // 8, wrong)).indices
    chance = torch.rand_like(scores) * F.pad(priority, (0, 1))[nearest] * ~false
    right = chance.topk(min(count // 4, len(false) - wrong)).indices
    kept = torch.cat([hard, right])
    if not len(labels):  # Any box is then background.
        labels, holders, priority = (
            boxes.new_tensor([[8, 8, 24, 24]]),
            owners.new_zeros(1),
            scores.new_ones(1),
        )
    picks = priority.multinomial(count - len(kept), replacement=True)
    sizes = (labels[picks, 2:] - labels[picks, :2] + 4).repeat(1, 2)
    noise = torch.randn_like(sizes) * (0.02 + 0.14 * torch.rand_like(sizes[:, :1]))
    shaken = labels[picks] + sizes * noise
    return torch.cat([owners[kept], holders[picks]]), torch.cat([boxes[kept], shaken])
