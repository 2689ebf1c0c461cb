"""Detectron2's ROI heads, with the same weights and results, on a faster pooler for CPUs.

On a GPU, they sample the proposals of all images at once.

Shapes: M boxes, S x S output bins, G x G samples in a bin.
"""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ..layers.sampling import as_table, sample_bilinear
from . import batched


class RowPooler(nn.Module):
    """Computes what `stock` does, reading whole channels-last rows of all levels at once.

    That takes aligned ROIAlign with a fixed sampling ratio, on a CPU. The rest goes to `stock`.
    """

    def __init__(self, stock: ROIPooler) -> None:
        super().__init__()
        self.stock = stock
        op = stock.level_poolers[0]
        self.ratio = op.sampling_ratio if isinstance(op, ROIAlign) and op.aligned else 0

    def forward(self, maps: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        """Levels of (N, C, H, W) and the boxes of each image -> (M, C, S, S)."""
        stock, ratio = self.stock, self.ratio
        if ratio < 1 or maps[0].device.type != "cpu" or torch.jit.is_tracing():
            return stock(maps, box_lists)
        level = assign_boxes_to_levels(
            box_lists,
            stock.min_level,
            stock.max_level,
            stock.canonical_box_size,
            stock.canonical_level,
        )
        image = torch.repeat_interleave(torch.tensor([len(boxes) for boxes in box_lists]))
        sizes = torch.tensor([x.shape[2:] for x in maps])
        cells = sizes.prod(1)
        origin = ((cells.cumsum(0) - cells) * len(box_lists))[level] + image * cells[level]
        height, width = sizes[level].unbind(1)
        boxes = Boxes.cat(box_lists).tensor / 2.0 ** (level + stock.min_level)[:, None] - 0.5
        rows, columns = stock.output_size
        y, y_inside = _sample_points(boxes[:, 1], boxes[:, 3], height, rows, ratio)
        x, x_inside = _sample_points(boxes[:, 0], boxes[:, 2], width, columns, ratio)
        along_y, along_x = (-1, rows, 1, ratio, 1), (-1, 1, columns, 1, ratio)
        pooled = sample_bilinear(
            torch.cat([as_table(x) for x in maps]),
            origin.int().view(-1, 1, 1, 1, 1),
            width.int().view(-1, 1, 1, 1, 1),
            y.view(along_y),
            x.view(along_x),
            weight=(y_inside / ratio**2).view(along_y) * x_inside.view(along_x),
            points=ratio**2,
        )
        return pooled.view(-1, rows, columns, maps[0].shape[1]).permute(0, 3, 1, 2)


def _sample_points(
    start: Tensor, end: Tensor, size: Tensor, bins: int, ratio: int
) -> tuple[Tensor, Tensor]:
    """Along one axis: (M, S * G) coordinates, and whether ROIAlign counts each as inside."""
    steps = (torch.arange(bins * ratio) + 0.5) / (bins * ratio)
    points, size = start[:, None] + (end - start)[:, None] * steps, size[:, None]
    return points.clamp(min=0).minimum(size - 1), (points >= -1) & (points <= size)


class _ConvLinear(nn.Linear):
    """Infers on a CPU as a 1x1 convolution: oneDNN is up to twice as fast there as the BLAS."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training or x.device.type != "cpu" or torch.jit.is_tracing() or not len(x):
            return super().forward(x)
        maps = x[None, None].permute(0, 3, 1, 2)
        # Dilation leaves a 1x1 kernel as it is, and makes PyTorch pick oneDNN on one thread too.
        return as_table(torch.conv2d(maps, self.weight[:, :, None, None], self.bias, dilation=2))


def _log_samples(labels: Tensor, prefix: str) -> list[int]:
    """Logs (N, R) labels as the stock heads do, and returns how many each image has."""
    counts = torch.stack([(labels == 1).sum(1), (labels == 0).sum(1)]).cpu()
    for kind, count in zip(("fg", "bg"), counts, strict=True):
        get_event_storage().put_scalar(f"{prefix}/num_{kind}_samples", count.float().mean())
    return counts.sum(0).tolist()


class _RowPooling:
    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        arguments = super().from_config(cfg, input_shape)  # type: ignore[misc]
        for head in arguments.get("box_heads") or [arguments["box_head"]]:
            for name, layer in list(head.named_children()):
                if type(layer) is nn.Linear:
                    faster = _ConvLinear(layer.in_features, layer.out_features, device="meta")
                    faster.weight, faster.bias = layer.weight, layer.bias
                    setattr(head, name, faster)
        return {k: RowPooler(v) if isinstance(v, ROIPooler) else v for k, v in arguments.items()}

    @torch.no_grad()
    def label_and_sample_proposals(
        self: Any, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        boxes_only = not (targets[0].has("gt_masks") or targets[0].has("gt_keypoints"))
        if not (boxes_only and batched.pays_on(targets[0].gt_boxes.device)):
            return super().label_and_sample_proposals(proposals, targets)  # type: ignore[misc]
        truth = batched.pad([x.gt_boxes.tensor for x in targets])
        boxes = batched.pad([x.proposal_boxes.tensor for x in proposals])
        boxes = torch.cat([boxes, truth], dim=1) if self.proposal_append_gt else boxes
        matches, labels = batched.match(self.proposal_matcher, truth, boxes)
        labels = batched.sample(labels, self.batch_size_per_image, self.positive_fraction)
        image, _ = sampled = torch.nonzero(labels >= 0, as_tuple=True)
        matched = image, matches[sampled]
        classes = batched.pad([x.gt_classes for x in targets])[matched]
        classes = classes.masked_fill(labels[sampled] == 0, self.num_classes)
        counts = _log_samples(labels, "roi_head")
        parts = (x.split(counts) for x in (boxes[sampled], truth[matched], classes))
        return [
            Instances(x.image_size, proposal_boxes=Boxes(own), gt_boxes=Boxes(true), gt_classes=c)
            for x, own, true, c in zip(proposals, *parts, strict=True)
        ]


@ROI_HEADS_REGISTRY.register()
class RowROIHeads(_RowPooling, StandardROIHeads):
    """`StandardROIHeads` on a `RowPooler`."""


@ROI_HEADS_REGISTRY.register()
class RowCascadeROIHeads(_RowPooling, CascadeROIHeads):
    """`CascadeROIHeads` on a `RowPooler`."""

    def _create_proposals_from_boxes(
        self, boxes: list[Tensor], image_sizes: list[tuple[int, int]]
    ) -> list[Instances]:
        if not (self.training and batched.pays_on(boxes[0].device)):
            return super()._create_proposals_from_boxes(boxes, image_sizes)
        clipped = batched.clip(batched.pad(boxes).detach(), image_sizes)
        present = (clipped[..., 2:] > clipped[..., :2]).all(2)
        parts = clipped[present].split(present.sum(1).tolist())
        pairs = zip(image_sizes, parts, strict=True)
        return [Instances(size, proposal_boxes=Boxes(own)) for size, own in pairs]

    @torch.no_grad()
    def _match_and_label_boxes(
        self, proposals: list[Instances], stage: int, targets: list[Instances]
    ) -> list[Instances]:
        if not batched.pays_on(targets[0].gt_boxes.device):
            return super()._match_and_label_boxes(proposals, stage, targets)
        truth = batched.pad([x.gt_boxes.tensor for x in targets])
        boxes = batched.pad([x.proposal_boxes.tensor for x in proposals])
        matches, labels = batched.match(self.proposal_matchers[stage], truth, boxes)
        classes = batched.pad([x.gt_classes for x in targets]).gather(1, matches)
        classes = classes.masked_fill(labels == 0, self.num_classes)
        truth = truth.take_along_dim(matches[..., None], 1)
        _log_samples(labels, f"stage{stage}/roi_head")
        for own, true, kinds in zip(proposals, truth, classes, strict=True):
            own.gt_boxes, own.gt_classes = Boxes(true[: len(own)]), kinds[: len(own)]
        return proposals
