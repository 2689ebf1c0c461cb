"""A shared model, split into its dense part, which an engine may run, and the rest.

The dense part is the backbone and the convolutional head, and nearly all of the work. Everything
before and after it is Detectron2's own code, whatever the engine.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ..data.preprocess import to_tensor
from ..modeling.build import Model, build_detector, is_dense
from ..modeling.rpn import best_proposals, by_anchor
from ..weights import Weights, load_weights

# (N, 3, H, W), normalised and padded -> the features, then the logits and deltas of each level
Engine = Callable[[Tensor], Sequence[Tensor]]
MAX_OBJECTS = 3_000  # in one tile or photo


def length(x: Tensor) -> Tensor:
    """`len(x)`, in a form that tracing does not fix."""
    return torch._shape_as_tensor(x)[0]


class DensePart(nn.Module):
    def __init__(self, model: Model, one_stage: bool) -> None:
        super().__init__()
        self.backbone = model.backbone
        if one_stage:
            self.head, self.levels, self.features = model.head, model.head_in_features, []
        else:
            self.head = model.proposal_generator.rpn_head
            self.levels = model.proposal_generator.in_features
            self.features = model.roi_heads.box_in_features

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        logits, deltas = self.head([features[name] for name in self.levels])
        return [*(features[name] for name in self.features), *logits, *deltas]


def _restore(weights: Weights, device: str = "cpu") -> Model:
    """The stock model that `weights` describe, ready for inference of boxes."""
    cfg = weights.config()
    cfg.MODEL.DEVICE = device
    cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, MAX_OBJECTS)
    with torch.random.fork_rng([]):  # The random start must not move the caller's generator.
        model = build_detector(cfg)
    load_weights(model, cfg, weights, whole=True)
    if cfg.MODEL.MASK_ON:
        model.roi_heads.mask_on = False
    return model.eval().requires_grad_(False)


class Network:
    def __init__(self, weights: Weights, device: str, min_score: float = 1.0) -> None:
        """It reports boxes from the config's score floor, or from `min_score` if that is lower."""
        self.cfg, self.model = weights.config(), _restore(weights, device)
        self.one_stage = is_dense(self.cfg)
        self.dense: DensePart = DensePart(self.model, self.one_stage).eval()
        for module in self.model.modules():
            if hasattr(module, "test_score_thresh"):
                module.test_score_thresh = min(module.test_score_thresh, min_score)

    @torch.inference_mode()
    def __call__(self, batch: Sequence[np.ndarray], engine: Engine) -> list[np.ndarray]:
        """uint8 (H, W, C) images of one size -> for each, (M, 6) rows of box, score and class."""
        images = self.model.preprocess_image([{"image": to_tensor(x, self.cfg)} for x in batch])
        outputs = engine(images.tensor)
        results = []
        for i, size in enumerate(images.image_sizes):
            image = ImageList(images.tensor[i : i + 1], [size])
            found = self.finish(image, [output[i : i + 1] for output in outputs])
            found.pred_boxes.clip(size)
            found = found[found.pred_boxes.nonempty()]
            columns = [found.pred_boxes.tensor, found.scores[:, None], found.pred_classes[:, None]]
            results.append(torch.cat(columns, dim=1).double().cpu().numpy())
        return results

    def finish(self, image: ImageList, outputs: list[Tensor]) -> Instances:
        """From the dense part's outputs for one image to its detections."""
        levels, names = len(self.dense.levels), self.dense.features
        logits, deltas = outputs[-2 * levels : -levels], outputs[-levels:]
        # Anchors need only the size of each level, which the logits have.
        if self.one_stage:
            return self.model.forward_inference(image, logits, [logits, deltas])[0]
        rpn = self.model.proposal_generator
        anchors = rpn.anchor_generator(logits)
        logits, deltas = by_anchor(logits, deltas)
        # The config's limits suit a chip. A crowded tile also keeps all that the RPN believes in.
        # The counts stay tensors, so that an exported graph does the same.
        before, after = rpn.pre_nms_topk[False], rpn.post_nms_topk[False]
        counts = [
            (x > 0).sum().clamp(max=3 * MAX_OBJECTS).clamp(min=before).minimum(length(x[0]))
            for x in logits
        ]
        limit = max(after, 2 * MAX_OBJECTS)
        proposals = best_proposals(rpn, anchors, logits, deltas, image.image_sizes, counts, limit)[
            0
        ]
        proposals = proposals[: (proposals.objectness_logits > 0).sum().clamp(min=after)]
        features = dict(zip(names, outputs, strict=False))
        return self.model.roi_heads(image, features, [proposals])[0][0]
