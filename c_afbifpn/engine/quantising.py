"""An ONNX graph's convolutions in 8 bits, by NNCF."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")  # NNCF would report to its makers.
import nncf
from nncf.quantization.range_estimator import RangeEstimatorParametersSet


def quantise(graph: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """`images` are inputs that span the values to expect."""
    nncf.set_log_level(logging.ERROR)
    rounded = nncf.quantize(
        graph,
        nncf.Dataset([{"image": image} for image in images]),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(images),
        ignored_scope=nncf.Scope(names=_kept_exact(graph.graph), validate=False),
        # By default a range is the mean of each image's, which would clip the brightest ships.
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX
        ),
    )
    _round_before_enlarging(rounded.graph)
    return rounded


def _round_before_enlarging(graph: onnx.GraphProto) -> None:
    """Rounding commutes with repeating cells, and rounding first leaves a quarter of the work."""
    readers = defaultdict(list)
    for node in graph.node:
        for value in node.input:
            readers[value].append(node)
    for resize in [node for node in graph.node if node.op_type == "Resize"]:
        nearest = all(a.s == b"nearest" for a in resize.attribute if a.name == "mode")
        after = readers[resize.output[0]]
        if nearest and [node.op_type for node in after] == ["QuantizeLinear"]:
            position = list(graph.node).index(resize)
            for offset, original in enumerate((after[0], readers[after[0].output[0]][0])):
                name = f"{original.name}.early"
                inputs = [resize.input[0], *original.input[1:]]
                early = onnx.helper.make_node(original.op_type, inputs, [name], name)
                graph.node.insert(position + offset, early)
                resize.input[0] = name


def _kept_exact(graph: onnx.GraphProto) -> list[str]:
    """All but the convolutions that feed others, and what lies on the short way between them.

    The rest holds coordinates and scores, which 8 bits would round.
    """
    writers = {output: node for node in graph.node for output in node.output}
    passing = {"Relu", "Add", "Resize", "MaxPool"}
    rounded: set[str] = set()

    def feeds_from_convolution(value: str) -> bool:
        node = writers.get(value)
        if node is None or node.op_type not in {"Conv", *passing}:
            return False
        inputs = node.input if node.op_type == "Add" else node.input[:1]
        if (
            node.name in rounded
            or node.op_type == "Conv"
            or all(map(feeds_from_convolution, inputs))
        ):
            rounded.add(node.name)
        return node.name in rounded

    for node in graph.node:
        if node.op_type in ("Conv", "Relu"):
            feeds_from_convolution(node.input[0])
    return [node.name for node in graph.node if node.name not in rounded]
