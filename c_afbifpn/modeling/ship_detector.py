"""`ShipDetector`: a cheap pass finds candidates, and a second network measures them."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, detector_postprocess
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from .ship_finder import Finder, suppress
from .ship_refiner import GREY_UNIT, Refiner

CROP_BATCH = 4
TRAINING_CANDIDATES = 48  # in each image


@META_ARCH_REGISTRY.register()
class ShipDetector(nn.Module):
    """Takes and gives what `GeneralizedRCNN` does, and also `pred_hulls`.

    It reads the first channel alone. The hulls are (M, 2) vectors along each object, of its length
    in pixels. They are learnt from `gt_hulls`, where the loader gives them.
    """

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        refiner: Refiner,
        crops_per_image: int,
        candidate_score: float,
        test_score_thresh: float,
        test_nms_thresh: float,
        max_detections: int,
    ) -> None:
        super().__init__()
        self.level, shape = next(iter(backbone.output_shape().items()))
        self.backbone, self.finder = backbone, Finder(shape.channels, shape.stride)
        self.refiner, self.crops_per_image = refiner, crops_per_image
        self.candidate_score, self.max_detections = candidate_score, max_detections
        self.test_score_thresh, self.test_nms_thresh = test_score_thresh, test_nms_thresh

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        ship, heads = cfg.MODEL.SHIP, cfg.MODEL.ROI_HEADS
        return {
            "backbone": build_backbone(cfg, ShapeSpec(channels=1)),
            "refiner": Refiner(
                ship.CROP_CHANNELS, ship.CROP_SIZE, heads.NUM_CLASSES, ship.TWO_VIEWS
            ),
            "crops_per_image": heads.BATCH_SIZE_PER_IMAGE,
            "candidate_score": ship.CANDIDATE_SCORE,
            "test_score_thresh": heads.SCORE_THRESH_TEST,
            "test_nms_thresh": heads.NMS_THRESH_TEST,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    @property
    def device(self) -> torch.device:
        return self.finder.predictor.weight.device

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        greys = [item["image"][:1].to(self.device).float() for item in batched_inputs]
        batch = ImageList.from_tensors(greys, self.backbone.size_divisibility)
        images = batch.tensor
        output = self.find(images)
        if self.training:
            targets = [_with_hulls(x["instances"]).to(self.device) for x in batched_inputs]
            return self._losses(images, output, targets)
        results, floor = [], images.new_tensor(self.test_score_thresh)
        for i, (item, size) in enumerate(zip(batched_inputs, batch.image_sizes, strict=True)):
            boxes, scores, classes, hulls = self.measure(
                images[i : i + 1], output[i : i + 1], floor
            )
            height, width = item.get("height", size[0]), item.get("width", size[1])
            hulls = hulls * hulls.new_tensor([width / size[1], height / size[0]])
            fields = {"scores": scores, "pred_classes": classes, "pred_hulls": hulls}
            found = Instances(size, pred_boxes=Boxes(boxes), **fields)
            results.append({"instances": detector_postprocess(found, height, width)})
        return results

    def find(self, images: Tensor) -> Tensor:
        """(N, 1, H, W) greys, padded with zeros -> the first stage's map."""
        return self.finder(self.backbone(images / GREY_UNIT)[self.level])

    def measure(self, image: Tensor, output: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        """One image and its map -> boxes, scores, classes and hulls, best first.

        A score is at most the root of the first stage's. So a caller who wants none under
        `min_score` spares the second stage most candidates, and loses nothing.
        """
        least = min_score.square().clamp(min=self.candidate_score)
        boxes, first = self.finder.candidates(output, least, 2 * self.max_detections)
        # Spare candidates, which score 0, keep the batch from being empty, and its sizes few.
        spare = CROP_BATCH - first.shape[0] % CROP_BATCH
        boxes, first = (torch.cat([x, x.new_zeros(spare, *x.shape[1:])]) for x in (boxes, first))
        refined = self.refiner(image, torch.zeros_like(first).long(), boxes)
        second, classes = refined.logits.sigmoid().max(1)
        scores = (first * second).sqrt() * refined.quality.sigmoid()
        limits = self.test_nms_thresh, self.max_detections, self.test_score_thresh
        keep = suppress(refined.boxes, scores, *limits)
        return refined.boxes[keep], scores[keep], classes[keep], refined.axes()[keep]

    def _losses(
        self, images: Tensor, output: Tensor, targets: list[Instances]
    ) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, enabled=False):
            losses = self.finder.losses(output, targets)
            found = self.finder.batch_candidates(
                output.detach(), self.candidate_score / 2, TRAINING_CANDIDATES
            )
        crops = self.crops_per_image * len(images)
        return losses | self.refiner.losses(images, found, targets, crops)


def _with_hulls(target: Instances) -> Instances:
    """Detectron2's own loader gives boxes alone, from which no hull is learnt."""
    fields = target.get_fields()
    if not target.has("gt_hulls"):
        none = torch.zeros_like(target.gt_boxes.tensor)
        fields = {"gt_hulls": none, "gt_pasted": none[:, 0].bool(), **fields}
    return Instances((0, 0), **fields)
