"""Detectron2's matching, sampling and NMS for all images of a training batch at once.

The stock code takes one image at a time and waits for the device some twenty times for each, which
leaves a GPU idle. Lists of boxes are padded with zeros to one length.

Shapes: N images, G true boxes, R candidate boxes.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou

MAX_PAIRS = 1 << 25  # of boxes compared at once, which takes about 1 GB
NMS_PASSES = 8  # between two looks at the result


def pays_on(device: torch.device) -> bool:
    """A CPU has no device to wait for, so it keeps the stock code."""
    return device.type != "cpu"


def pad(tensors: Sequence[Tensor]) -> Tensor:
    """N of (R_i, ...) -> (N, R, ...), where R is at least 1."""
    padded = pad_sequence(list(tensors), batch_first=True)
    return padded if padded.shape[1] else padded.new_zeros(len(padded), 1, *padded.shape[2:])


def clip(boxes: Tensor, image_sizes: Sequence[tuple[int, int]]) -> Tensor:
    """(N, R, 4) boxes, each to its image's height and width."""
    corners = torch.tensor([[[w, h, w, h]] for h, w in image_sizes])
    return boxes.clamp(min=0).minimum(corners.to(boxes.device, non_blocking=True))


def each_image(function: Callable[[Tensor, Tensor], Any], a: Tensor, b: Tensor) -> Any:
    """`function` of each image's (A, ...) and (B, ...), on as many images at once as fit."""
    images = max(MAX_PAIRS // (a.shape[1] * b.shape[1]), 1)
    return torch.vmap(function, chunk_size=images if images < len(a) else None)(a, b)


def match(matcher: Matcher, truth: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(N, G, 4) and (N, R, 4) -> the (N, R) matches and labels of `matcher`. Padding gets -1."""

    def one(truth: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        iou = box_iou(truth, boxes)
        best, matches = iou.max(0)
        labels = torch.full_like(matches, matcher.labels[0])
        for threshold, label in zip(matcher.thresholds[1:-1], matcher.labels[1:], strict=True):
            labels = labels.masked_fill(best >= threshold, label)
        if matcher.allow_low_quality_matches:
            closest = (iou == iou.amax(1, keepdim=True)) & truth.bool().any(1, keepdim=True)
            labels = labels.masked_fill(closest.any(0), 1)
        return matches, labels.masked_fill(~boxes.bool().any(1), -1)

    return each_image(one, truth, boxes)


def sample(labels: Tensor, count: int, positive_fraction: float) -> Tensor:
    """Keeps `count` of each image's (N, R) labels, drawn as in `subsample_labels`. The rest: -1."""
    noise = torch.rand(labels.shape, device=labels.device)
    rank = torch.arange(min(count, labels.shape[1]), device=labels.device).expand(len(labels), -1)

    def draw(among: Tensor, limit: Tensor | int) -> Tensor:
        order = noise.masked_fill(~among, -1).topk(rank.shape[1]).indices
        return torch.zeros_like(among).scatter_(1, order, rank < limit) & among

    positive = draw(labels == 1, int(count * positive_fraction))
    negative = draw(labels == 0, count - positive.sum(1, keepdim=True))
    return labels.masked_fill(~(positive | negative), -1)


def nms(boxes: Tensor, present: Tensor, threshold: float) -> Tensor:
    """Which of the (N, R, 4) `boxes`, best first and `present`, greedy NMS keeps.

    Each pass drops what the last pass's survivors overlap, and settles at least one more box. So
    the fixed point is the greedy result (Cluster-NMS: Zheng et al., 2020).
    """
    beats = each_image(lambda a, b: box_iou(a, b) > threshold, boxes, boxes).tril(-1)
    keep = present
    while True:
        for _ in range(NMS_PASSES):
            before, keep = keep, present & ~(beats & keep[:, None]).any(2)
        if torch.equal(before, keep):
            return keep


def top_proposals(
    boxes: Tensor,
    scores: list[Tensor],
    image_sizes: list[tuple[int, int]],
    threshold: float,
    per_level: int,
    limit: int,
    min_side: float,
) -> list[Instances]:
    """`find_top_rpn_proposals`, for all levels' (N, R, 4) boxes and each one's (N, R_i) scores."""
    n = len(image_sizes)
    starts = torch.tensor([0, *accumulate(x.shape[1] for x in scores[:-1])])[:, None]
    starts = starts.to(boxes.device, non_blocking=True)
    levels = pad_sequence([x.T for x in scores], True, -torch.inf).movedim(2, 0).float()
    best, index = levels.topk(min(per_level, levels.shape[2]))
    index = (index + starts).clamp(max=boxes.shape[1] - 1).reshape(n, -1, 1)
    boxes, best = clip(boxes.take_along_dim(index, 1), image_sizes), best.reshape(n, -1)
    present = (boxes[..., 2:] - boxes[..., :2] > min_side).all(2) & (best > -torch.inf)
    groups = n * len(scores)
    keep = nms(boxes.view(groups, -1, 4), present.view(groups, -1), threshold).view(n, -1)
    top, order = best.masked_fill(~keep, -torch.inf).topk(min(limit, best.shape[1]))
    chosen = boxes.take_along_dim(order[..., None], 1)
    return [
        Instances(size, proposal_boxes=Boxes(chosen[i, :count]), objectness_logits=top[i, :count])
        for i, (size, count) in enumerate(zip(image_sizes, keep.sum(1).tolist(), strict=True))
    ]
