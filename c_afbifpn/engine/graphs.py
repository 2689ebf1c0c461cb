"""Whole detectors as ONNX graphs: uint8 (H, W, 3 or 1) in; boxes, scores and classes out.

The ship model goes through `torch.export`. Detectron2's own are written for tracing, and are
traced. Their decoding is written out here, because the stock code would fix the example's number
of boxes in the graph.
"""

import io
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.modeling import GeneralizedRCNN, RetinaNet
from detectron2.modeling.meta_arch.retinanet import permute_to_N_HWA_K
from detectron2.structures import Boxes, ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from ..inference.description import HULLS, MIN_SCORE
from ..modeling import ShipDetector
from ..modeling.build import Model

OPSET = 18  # the first whose Resize has Pillow's antialiasing
OUTPUTS = ["boxes", "scores", "classes"]
Found = tuple[Tensor, ...]


def to_graph(model: Model, cfg: CfgNode) -> onnx.ModelProto:
    example = torch.randint(256, (200, 300, 3), generator=torch.Generator().manual_seed(0)).byte()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        if isinstance(model, ShipDetector):
            return _export(_WholeShipDetector(model).eval(), example)
        return _trace(_WholeDetector(model, cfg).eval(), example)


def _export(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    for name in ("torch.onnx", "torch.fx.experimental.symbolic_shapes"):
        logging.getLogger(name).setLevel(logging.ERROR)
    program = torch.onnx.export(
        module,
        (example, torch.tensor(0.0)),
        input_names=["image", MIN_SCORE],
        output_names=[*OUTPUTS, HULLS],
        dynamic_shapes=({0: "height", 1: "width", 2: "channels"}, None),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    graph = program.model_proto
    for part in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output):
        part.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    graph.graph.ClearField("value_info")
    del graph.graph.output[3]  # Every model has the same three. Our engine asks for it by name.
    del graph.graph.input[1]  # It becomes a constant, which our engine sets by its name.
    graph.graph.initializer.append(
        onnx.numpy_helper.from_array(np.zeros((), np.float32), MIN_SCORE)
    )
    return graph


def _trace(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    target: Any = io.BytesIO()  # The tracing exporter takes a stream, whatever its annotation says.
    axes = {"image": {0: "height", 1: "width", 2: "channels"}} | {k: {0: "found"} for k in OUTPUTS}
    torch.onnx.export(
        module,
        (example,),
        target,
        input_names=["image"],
        output_names=OUTPUTS,
        dynamic_axes=axes,
        opset_version=OPSET,
        dynamo=False,
    )
    graph = onnx.load_from_string(target.getvalue())
    for node in graph.graph.node:
        if node.op_type == "Resize" and node.name == "/Resize":  # The exporter has no rule for it.
            node.attribute.append(onnx.helper.make_attribute("antialias", 1))
    _drop_guards(graph.graph)
    _make_divisions_exact(graph)
    return graph


def _drop_guards(graph: onnx.GraphProto) -> None:
    """torchvision guards NMS against no boxes. ONNX needs no guard, and NNCF reads no `If`."""
    nodes = []
    for node in graph.node:
        branch = next((a.g for a in node.attribute if a.name == "else_branch"), None)
        if branch and any(inner.op_type == "NonMaxSuppression" for inner in branch.node):
            passing = onnx.helper.make_node(
                "Identity", [branch.output[0].name], node.output, node.name
            )
            nodes += [*branch.node, passing]
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _make_divisions_exact(model: onnx.ModelProto) -> None:
    """a / b of whole numbers becomes (a - a % b) / b.

    OpenVINO fuses a division with what follows it in floats, and then does not round it.
    """
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    whole = {v.name for v in values if v.type.tensor_type.elem_type == onnx.TensorProto.INT64}
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Div" and node.output[0] in whole:
            rest, even = (f"{node.name}.{part}" for part in ("rest", "even"))
            nodes.append(onnx.helper.make_node("Mod", node.input, [rest], rest))
            nodes.append(onnx.helper.make_node("Sub", [node.input[0], rest], [even], even))
            node.input[0] = even
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _inside(found: Found, size: Tensor) -> Found:
    """Clips the boxes to a (height, width), and drops those that it leaves empty."""
    boxes = found[0].clamp(min=0).minimum(size.float()[[1, 0, 1, 0]])
    keep = ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])).nonzero()[:, 0]
    return boxes[keep], *(x[keep] for x in found[1:])


class _WholeShipDetector(nn.Module):
    def __init__(self, model: ShipDetector) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, min_score: Tensor) -> Found:
        height, width, step = image.shape[0], image.shape[1], self.model.backbone.size_divisibility
        right, below = ((side + step - 1) // step * step - side for side in (width, height))
        grey = F.pad(image.permute(2, 0, 1)[None, :1], (0, right, 0, below)).float()
        size = torch.stack([torch.scalar_tensor(side) for side in (height, width)])
        found = self.model.measure(grey, self.model.find(grey), min_score)
        boxes, scores, classes, hulls = _inside(found, size)
        # The hulls are no output of the file, and a reader would drop what no output depends on.
        return boxes, scores + hulls.abs().sum(1).clamp(max=0), classes, hulls


class _WholeDetector(nn.Module):
    def __init__(self, model: GeneralizedRCNN | RetinaNet, cfg: CfgNode) -> None:
        super().__init__()
        self.model, self.settings = model, cfg.INPUT

    def forward(self, image: Tensor) -> Found:
        settings, sides = self.settings, list[Any](image.shape[:2])  # tensors, while tracing
        size = new_size = torch.stack(sides)
        x = image.permute(2, 0, 1).float().expand(3, -1, -1)
        if settings.MODALITY == "sar":  # It is tiled, and never resized.
            x = (0.299 * x[0] + 0.587 * x[1] + 0.114 * x[2]).round().expand(3, -1, -1)
        elif settings.MIN_SIZE_TEST:
            # In whole numbers, because OpenVINO infers absurd sizes from a factor in floats.
            shortest, longest = settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST
            scaled = _scaled(size, shortest, size.min()), _scaled(size, longest, size.max())
            new_size = torch.minimum(*scaled)
            x = F.interpolate(x[None], list[Any](new_size), mode="bilinear")[0].round()
        x = x[[2, 1, 0]] if settings.FORMAT == "BGR" else x
        images = self.model.preprocess_image([{"image": x}])
        decode = _retinanet if isinstance(self.model, RetinaNet) else _rcnn
        boxes, *rest = decode(self.model, images, self.model.backbone(images.tensor))
        return _inside((boxes * (size.float() / new_size.float())[[1, 0, 1, 0]], *rest), size)


def _scaled(size: Tensor, wanted: int, side: Tensor) -> Tensor:
    """size * wanted / side, rounded."""
    return torch.div(2 * wanted * size + side, 2 * side, rounding_mode="trunc")


def _best(boxes: Tensor, scores: Tensor, classes: Tensor, overlap: float, limit: int) -> Found:
    keep = batched_nms(boxes, scores, classes, overlap)[:limit]
    return boxes[keep], scores[keep], classes[keep]


def _retinanet(model: RetinaNet, _: ImageList, features: dict[str, Tensor]) -> Found:
    maps, found = [features[name] for name in model.head_in_features], []
    for anchors, logits, deltas in zip(
        model.anchor_generator(maps), *model.head(maps), strict=True
    ):
        scores = permute_to_N_HWA_K(logits, model.num_classes).flatten().sigmoid()
        scores, index = scores.topk(scores.shape[0].clamp(max=model.test_topk_candidates))
        keep = (scores > model.test_score_thresh).nonzero()[:, 0]
        anchor, classes = index // model.num_classes, index % model.num_classes
        deltas = permute_to_N_HWA_K(deltas, 4)[0, anchor]
        boxes = model.box2box_transform.apply_deltas(deltas, anchors.tensor[anchor])
        found.append((boxes[keep], scores[keep], classes[keep]))
    boxes, scores, classes = map(torch.cat, zip(*found, strict=True))
    return _best(boxes, scores, classes, model.test_nms_thresh, model.max_detections_per_image)


def _rcnn(model: GeneralizedRCNN, images: ImageList, features: dict[str, Tensor]) -> Found:
    """The standard box head is a cascade of one stage."""
    heads, size = model.roi_heads, images.image_sizes[0]
    boxes = model.proposal_generator(images, features)[0][0].proposal_boxes.tensor
    maps, stages = [features[name] for name in heads.box_in_features], []
    parts = [heads.box_head, heads.box_predictor]
    cascade = isinstance(heads.box_predictor, nn.ModuleList)
    for head, predictor in zip(*parts, strict=True) if cascade else [parts]:
        logits, deltas = predictor(head(heads.box_pooler(maps, [Boxes(boxes)])))
        stages.append(logits.softmax(1)[:, :-1])
        boxes = predictor.box2box_transform.apply_deltas(deltas, boxes)
        corner = size.float()[[1, 0, 1, 0]]
        boxes = boxes.reshape(-1, 4).clamp(min=0).minimum(corner).reshape(deltas.shape)
    scores = torch.stack(stages).mean(0)
    proposal, classes = (scores > predictor.test_score_thresh).nonzero().unbind(1)
    boxes = boxes.reshape(scores.shape[0], -1, 4).expand(-1, heads.num_classes, -1)
    limits = predictor.test_nms_thresh, predictor.test_topk_per_image
    return _best(boxes[proposal, classes], scores[proposal, classes], classes, *limits)
