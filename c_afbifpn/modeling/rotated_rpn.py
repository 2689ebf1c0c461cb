"""Detectron2's RRPN, with the same weights and results, at a cost that a CPU can afford."""

import numpy as np
import torch
from detectron2.layers.rotated_boxes import pairwise_iou_rotated
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator.rrpn import RRPN
from detectron2.structures import Instances, RotatedBoxes
from torch import Tensor


@PROPOSAL_GENERATOR_REGISTRY.register()
class NearRRPN(RRPN):
    """The stock one intersects every pair of boxes, which on a CPU takes seconds for an image."""

    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[RotatedBoxes], targets: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        every, labels, matched = RotatedBoxes.cat(anchors).tensor, [], []
        if every.is_cuda:
            return super().label_and_sample_anchors(anchors, targets)
        reach = every[:, 2:4].norm(dim=1) / 2
        for boxes in (target.gt_boxes.tensor for target in targets):
            overlaps = every.new_zeros(len(boxes), len(every))
            for row, box in zip(overlaps, boxes, strict=True):
                near = (every[:, :2] - box[:2]).norm(dim=1) <= reach + box[2:4].norm() / 2
                row[near] = pairwise_iou_rotated(box[None], every[near])[0]
            best, kinds = self.anchor_matcher(overlaps)
            labels.append(self._subsample_labels(kinds))
            matched.append(boxes[best] if len(boxes) else torch.zeros_like(every))
        return labels, matched

    @torch.no_grad()
    def predict_proposals(
        self,
        anchors: list[RotatedBoxes],
        logits: list[Tensor],
        deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        if logits[0].is_cuda:
            return super().predict_proposals(anchors, logits, deltas, image_sizes)
        best = [x.topk(min(self.pre_nms_topk[self.training], x.shape[1])) for x in logits]
        decoded = zip(self._decode_proposals(anchors, deltas), best, strict=True)
        boxes = torch.cat([x.take_along_dim(top.indices[..., None], 1) for x, top in decoded], 1)
        levels = torch.cat([torch.full_like(top.indices[0], i) for i, top in enumerate(best)])
        scores, results = torch.cat([top.values for top in best], 1), []
        for size, own, score in zip(image_sizes, map(RotatedBoxes, boxes), scores, strict=True):
            own.clip(size)
            order = score.argsort(descending=True)
            order = order[(own.nonempty(self.min_box_size) & own.tensor.isfinite().all(1))[order]]
            keep = order[self._suppress(own.tensor[order], levels[order].numpy())]
            results.append(Instances(size, proposal_boxes=own[keep], objectness_logits=score[keep]))
        return results

    def _suppress(self, boxes: Tensor, levels: np.ndarray) -> list[int]:
        """(K, 5), best first. Only pairs that are near enough to overlap that much are tried."""
        x, y, width, height, _ = boxes.numpy().T
        # A line through a rectangle's middle halves it. So where two share over half of each,
        # each holds the other's middle.
        reach = np.hypot(width, height) / 2 if self.nms_thresh > 0.5 else np.full(len(x), np.inf)
        alive = np.ones(len(x), bool)
        keep: list[int] = []
        while alive.any() and len(keep) < self.post_nms_topk[self.training]:
            keep.append(i := int(alive.argmax()))
            alive[i] = False
            near = np.hypot(x - x[i], y - y[i]) <= np.minimum(reach, reach[i])
            others = np.flatnonzero(alive & near & (levels == levels[i]))
            overlaps = pairwise_iou_rotated(boxes[i : i + 1], boxes[torch.from_numpy(others)])
            alive[others] = overlaps[0].numpy() < self.nms_thresh
        return keep
