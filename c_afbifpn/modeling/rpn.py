"""Detectron2's RPN, with the same weights, losses and gradients, and a cheap backward pass.

The loss reads a few hundred sampled anchors an image. So the head runs over the whole pyramid
without a graph, and once more, with one, on the 3x3 patches under those anchors.

Shapes: N images, A anchors in a cell, R anchors in an image, M sampled anchors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.proposal_generator.proposal_utils import find_top_rpn_proposals
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage, get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers.sampling import as_table
from . import batched


def by_anchor(logits: list[Tensor], deltas: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The head's maps for each level -> (N, R) logits and (N, R, 4) deltas."""
    return (
        [as_table(x).reshape(x.shape[0], -1) for x in logits],
        [as_table(x).reshape(x.shape[0], -1, 4) for x in deltas],
    )


def best_proposals(
    rpn: RPN,
    anchors: list[Boxes],
    logits: list[Tensor],
    deltas: list[Tensor],
    image_sizes: list[tuple[int, int]],
    counts: Sequence[Any],
    limit: int,
) -> list[Instances]:
    """`RPN.predict_proposals`, decoding only each level's best `counts` anchors, up to `limit`."""
    boxes, scores = [], []
    for level, level_logits, level_deltas, count in zip(
        anchors, logits, deltas, counts, strict=True
    ):
        top, index = level_logits.float().topk(count, dim=1)
        chosen = level_deltas.gather(1, index[..., None].expand(-1, -1, 4)).view(-1, 4)
        decoded = rpn.box2box_transform.apply_deltas(chosen, level.tensor[index.flatten()])
        boxes.append(decoded.view(top.shape[0], -1, 4))
        scores.append(top)
    return find_top_rpn_proposals(
        boxes, scores, image_sizes, rpn.nms_thresh, 2**31 - 1, limit, rpn.min_box_size, rpn.training
    )


@PROPOSAL_GENERATOR_REGISTRY.register()
class SparseRPN(RPN):
    """Needs the standard head with its one 3x3 convolution; with any other it is the stock RPN."""

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training or not isinstance(getattr(self.rpn_head, "conv", None), nn.Conv2d):
            return super().forward(images, features, gt_instances)
        maps = [features[name] for name in self.in_features]
        anchors = self.anchor_generator(maps)
        labels, targets = self._assign(anchors, gt_instances)
        sampled = torch.nonzero(labels >= 0, as_tuple=True)
        # This comes first because autocast keeps a weight's first cast, with or without a graph.
        sampled_logits, sampled_deltas = self._head_at(maps, *sampled)
        with torch.no_grad():
            logits, deltas = self.rpn_head(maps)
        logits, deltas = by_anchor(logits, deltas)
        with EventStorage() as totals:  # The sampled anchors of all images pass for one image.
            losses = self.losses(
                [Boxes.cat(anchors)[sampled[1]]],
                [sampled_logits[None]],
                [labels[sampled]],
                [sampled_deltas[None]],
                [targets[sampled]],
            )
        for name, (total, _) in totals.latest().items():
            get_event_storage().put_scalar(name, total / len(images))
        losses = {name: loss / len(images) for name, loss in losses.items()}
        return self.predict_proposals(anchors, logits, deltas, images.image_sizes), losses

    def _assign(self, anchors: list[Boxes], instances: Any) -> tuple[Tensor, Tensor]:
        """Each anchor's (N, R) label, which is -1 unless it is sampled, and its (N, R, 4) box."""
        if self.anchor_boundary_thresh >= 0 or not batched.pays_on(anchors[0].device):
            labels, targets = map(torch.stack, self.label_and_sample_anchors(anchors, instances))
            return labels, targets
        truth = batched.pad([x.gt_boxes.tensor for x in instances])
        boxes = Boxes.cat(anchors).tensor.expand(len(truth), -1, -1)
        matches, labels = batched.match(self.anchor_matcher, truth, boxes)
        labels = batched.sample(labels, self.batch_size_per_image, self.positive_fraction)
        return labels, truth.take_along_dim(matches[..., None], 1)

    @torch.no_grad()
    def predict_proposals(self, *predictions: Any) -> list[Instances]:
        if torch.jit.is_tracing():  # The stock code keeps the number of anchors dynamic.
            return super().predict_proposals(*predictions)
        anchors, logits, deltas, sizes = predictions
        each, limit = self.pre_nms_topk[self.training], self.post_nms_topk[self.training]
        if self.training and batched.pays_on(logits[0].device):
            boxes = self._decode_proposals([Boxes.cat(anchors)], [torch.cat(deltas, dim=1)])[0]
            return batched.top_proposals(
                boxes, logits, sizes, self.nms_thresh, each, limit, self.min_box_size
            )
        counts = [min(each, x.shape[1]) for x in logits]
        return best_proposals(self, anchors, logits, deltas, sizes, counts, limit)

    def _head_at(self, maps: list[Tensor], image: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        """(M,) image and anchor numbers -> (M,) logits and (M, 4) deltas."""
        head = self.rpn_head
        per_cell = head.objectness_logits.out_channels
        sizes = torch.tensor([x.shape[2:] for x in maps]).to(image.device, non_blocking=True)
        ends = (sizes[:, 0] * sizes[:, 1]).cumsum(0)
        cell = (anchor // per_cell).view(-1, 1, 1)
        level = torch.bucketize(cell, ends, right=True)
        h, w = sizes[level].unbind(3)
        start, step = ends[level] - h * w, torch.arange(-1, 2, device=image.device)
        y, x = (cell - start) // w + step[:, None], (cell - start) % w + step
        inside = ((y >= 0) & (y < h) & (x >= 0) & (x < w)).flatten()
        rows = (start * len(maps[0]) + (image.view(-1, 1, 1) * h + y) * w + x).flatten()
        patches = torch.cat([as_table(x) for x in maps]).index_select(0, rows * inside)
        patches = (patches * inside[:, None]).view(len(anchor), -1)
        weight = head.conv.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = F.linear(patches, weight, head.conv.bias).relu()[:, :, None, None]
        own = torch.arange(len(anchor), device=image.device), anchor % per_cell
        logits = head.objectness_logits(hidden).flatten(1)
        return logits[own], head.anchor_deltas(hidden).view(-1, per_cell, 4)[own]
