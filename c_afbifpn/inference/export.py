"""ONNX files: of a whole detector for users, and of any module for the engines."""

import io
import json
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from detectron2.layers import batched_nms
from detectron2.modeling.meta_arch.retinanet import permute_to_N_HWA_K
from detectron2.modeling.roi_heads import fast_rcnn
from torch import Tensor, nn
from torch.nn import functional as F

from ..atomic import write_file
from ..weights import Weights
from .network import Network, length

OPSET = 18  # the first whose Resize has Pillow's antialiasing


def to_onnx(module: nn.Module, example: Tensor, **options: Any) -> bytes:
    """By tracing, which Detectron2's models are written for."""
    buffer = io.BytesIO()
    # The built-in `len` would fix the example's number of proposals in the graph.
    dynamic = mock.patch.object(fast_rcnn, "len", lambda x: x.__len__(), create=True)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), dynamic:
        target: Any = buffer  # The tracing exporter takes a stream, whatever its annotation says.
        torch.onnx.export(module, (example,), target, opset_version=OPSET, dynamo=False, **options)
    return buffer.getvalue()


class _Resize(torch.autograd.Function):
    """Pillow's bilinear filter. The exporter has no rule of its own for it."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(images, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, images: Any, shape: Any) -> Any:
        absent = graph.op("prim::Constant")
        absent.setType(torch._C.OptionalType.ofTensor())
        resized = graph.op("Resize", images, absent, absent, shape, mode_s="linear", antialias_i=1)
        return resized.setType(images.type().with_sizes([1, 3, None, None]))


class _WholeDetector(nn.Module):
    """uint8 RGB (H, W, 3) -> boxes in its pixels, scores and classes."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.model, self.cfg = network, network.model, network.cfg

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        settings = self.cfg.INPUT
        size = new_size = torch._shape_as_tensor(image)[:2].double()
        x = image.permute(2, 0, 1).float()
        if settings.MODALITY == "sar":
            x = (0.299 * x[0] + 0.587 * x[1] + 0.114 * x[2]).round().expand(3, -1, -1)
        if settings.MIN_SIZE_TEST:
            limits = settings.MIN_SIZE_TEST / size.min(), settings.MAX_SIZE_TEST / size.max()
            new_size = (size * torch.minimum(*limits) + 0.5).floor()
            x = _Resize.apply(x[None], torch.cat([torch.tensor([1, 3]), new_size.long()]))[
                0
            ].round()
        x = x[[2, 1, 0]] if settings.FORMAT == "BGR" else x
        images = self.model.preprocess_image([{"image": x}])
        outputs = self.network.dense(images.tensor)
        if self.network.one_stage:
            levels = len(outputs) // 2
            boxes, scores, classes = self._retinanet(outputs[:levels], outputs[levels:])
        else:
            found = self.network.finish(images, outputs)
            boxes, scores, classes = found.pred_boxes.tensor, found.scores, found.pred_classes
        corner = [1, 0, 1, 0]
        boxes = (
            (boxes * (size / new_size).float()[corner]).clamp(min=0).minimum(size.float()[corner])
        )
        keep = ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])).nonzero()[:, 0]
        return boxes[keep], scores[keep], classes[keep]

    def _retinanet(
        self, all_logits: list[Tensor], all_deltas: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The stock decoding would fix the example's number of candidates in the graph."""
        model, found = self.model, []
        all_anchors = model.anchor_generator(all_logits)
        for anchors, logits, deltas in zip(all_anchors, all_logits, all_deltas, strict=True):
            scores = permute_to_N_HWA_K(logits, model.num_classes).flatten().sigmoid()
            count = length(scores).clamp(max=model.test_topk_candidates)
            scores, index = scores.topk(count)
            keep = (scores > model.test_score_thresh).nonzero()[:, 0]
            anchor, classes = index // model.num_classes, index % model.num_classes
            deltas = permute_to_N_HWA_K(deltas, 4)[0, anchor]
            boxes = model.box2box_transform.apply_deltas(deltas, anchors.tensor[anchor])
            found.append((boxes[keep], scores[keep], classes[keep]))
        boxes, scores, classes = map(torch.cat, zip(*found, strict=True))
        keep = batched_nms(boxes, scores, classes, model.test_nms_thresh)
        keep = keep[: model.max_detections_per_image]
        return boxes[keep], scores[keep], classes[keep]


def export_onnx(weights: Weights, path: str | Path) -> None:
    """Write the whole detector, for images of any size. Class names go into the metadata."""
    import onnx

    example = torch.randint(256, (200, 300, 3), generator=torch.Generator().manual_seed(0)).byte()
    outputs = ["boxes", "scores", "classes"]
    content = to_onnx(
        _WholeDetector(Network(weights, "cpu")).eval(),
        example,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={"image": {0: "height", 1: "width"}} | {k: {0: "found"} for k in outputs},
    )
    model = onnx.load_from_string(content)
    onnx.helper.set_model_props(
        model, {"classes": json.dumps(weights.classes), "threshold": str(weights.threshold)}
    )
    write_file(path, model.SerializeToString())
