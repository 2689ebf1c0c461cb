"""Detectron2's RPN, with the same weights, losses and gradients, and a cheap backward pass.

The loss reads a few hundred sampled anchors an image. So the head runs over the whole pyramid
without a graph, and once more, with one, on the 3x3 patches under those anchors.

Shapes: N images, A anchors in a cell, R anchors in an image, M sampled anchors.
"""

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


@PROPOSAL_GENERATOR_REGISTRY.register()
class SparseRPN(RPN):
    """Needs the standard head with its one 3x3 convolution; with any other it is the stock RPN."""

    # Above 0, inference keeps all that the head believes in, for up to this many objects, besides
    # the config's number of proposals, which suits a chip.
    crowd = 0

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
        joined = Boxes.cat(anchors)
        labels, targets = self._assign(joined, gt_instances)
        sampled = torch.nonzero(labels >= 0, as_tuple=True)
        # This comes first because autocast keeps a weight's first cast, with or without a graph.
        sampled_logits, sampled_deltas = self._head_at(maps, *sampled)
        with torch.no_grad():
            logits, deltas = by_anchor(*self.rpn_head(maps))
        with EventStorage() as totals:  # The sampled anchors of all images pass for one image.
            losses = self.losses(
                [joined[sampled[1]]],
                [sampled_logits[None]],
                [labels[sampled]],
                [sampled_deltas[None]],
                [targets[sampled]],
            )
        for name, (total, _) in totals.latest().items():
            get_event_storage().put_scalar(name, total / len(images))
        losses = {name: loss / len(images) for name, loss in losses.items()}
        return self.predict_proposals(anchors, logits, deltas, images.image_sizes), losses

    def _assign(self, anchors: Boxes, instances: Any) -> tuple[Tensor, Tensor]:
        """Each anchor's (N, R) label, which is -1 unless it is sampled, and its (N, R, 4) box."""
        if self.anchor_boundary_thresh >= 0 or not batched.pays_on(anchors.device):
            labels, targets = map(torch.stack, self.label_and_sample_anchors([anchors], instances))
            return labels, targets
        truth = batched.pad([x.gt_boxes.tensor for x in instances])
        boxes = anchors.tensor.expand(len(truth), -1, -1)
        matches, labels = batched.match(self.anchor_matcher, truth, boxes)
        labels = batched.sample(labels, self.batch_size_per_image, self.positive_fraction)
        return labels, truth.take_along_dim(matches[..., None], 1)

    @torch.no_grad()
    def predict_proposals(self, *predictions: Any) -> list[Instances]:
        anchors, logits, deltas, sizes = predictions
        each, limit = self.pre_nms_topk[self.training], self.post_nms_topk[self.training]
        if self.training and batched.pays_on(logits[0].device):
            boxes = self._decode_proposals([Boxes.cat(anchors)], [torch.cat(deltas, dim=1)])[0]
            return batched.top_proposals(
                boxes, logits, sizes, self.nms_thresh, each, limit, self.min_box_size
            )
        if not self.crowd:
            return super().predict_proposals(anchors, logits, deltas, sizes)
        # The counts stay tensors, so that an exported graph does the same.
        levels, scores = self._decode_proposals(anchors, deltas), []
        for i, x in enumerate(logits):
            count = (x > 0).sum(1).max().clamp(max=3 * self.crowd).clamp(min=each)
            best, index = x.float().topk(count.minimum(torch.ones_like(x[0]).long().sum()), dim=1)
            levels[i] = levels[i].gather(1, index[..., None].expand(-1, -1, 4))
            scores.append(best)
        most = max(limit, 2 * self.crowd)
        found = find_top_rpn_proposals(
            levels, scores, sizes, self.nms_thresh, 2**31 - 1, most, self.min_box_size, False
        )
        return [own[: (own.objectness_logits > 0).sum().clamp(min=limit)] for own in found]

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
