"""Runs the dense part of a network in OpenVINO, in float32 or with 8-bit convolutions."""

import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .export import to_onnx

# Importing openvino reports to its makers unless this module is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov
from openvino import opset13 as ops
from openvino import passes

_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}  # bfloat16 would round the sampler's coordinates.
_MIN_QUANTIZED_WEIGHTS = 1000  # Smaller convolutions gain less than converting their input costs.


class OpenVinoEngine:
    """For one image at a time, of one shape. Outputs last until that thread's next call.

    Args:
        streams: how many threads will call it at once. They share `threads` cores.
        calibration: (N, 3, H, W) inputs that span the values to expect. If given, it runs in INT8.
    """

    def __init__(
        self,
        graph: bytes,
        shape: Sequence[int],
        streams: int,
        threads: int,
        calibration: Tensor | None,
    ) -> None:
        core = ov.Core()
        model = core.read_model(graph)
        if calibration is not None:
            quantize(core, model, calibration.numpy())
        model.reshape(list(shape))
        # The rest of the network reads channels-last rows, which is also how OpenVINO holds them.
        steps = ov.preprocess.PrePostProcessor(model)
        steps.input().preprocess().convert_layout([0, 3, 1, 2])
        for i in range(len(model.outputs)):
            steps.output(i).postprocess().convert_layout([0, 2, 3, 1])
        options = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled = core.compile_model(steps.build(), "CPU", _FLOAT32 | options)
        self._threads = threading.local()

    def __call__(self, images: Tensor) -> list[Tensor]:
        if not hasattr(self._threads, "request"):
            self._threads.request = self._compiled.create_infer_request()
        pixels = images.permute(0, 2, 3, 1).contiguous().numpy()
        outputs = self._threads.request.infer([pixels], share_inputs=True, share_outputs=True)
        return [torch.from_numpy(x).permute(0, 3, 1, 2) for x in outputs.to_tuple()]


def trace(module: nn.Module) -> bytes:
    """An ONNX graph of `module` for one image of any size."""
    axes = {"images": {2: "height", 3: "width"}}
    return to_onnx(module, torch.zeros(1, 3, 128, 160), input_names=["images"], dynamic_axes=axes)


def quantize(core: Any, model: Any, calibration: np.ndarray) -> None:
    """Mark the inputs and weights of the large convolutions for 8 bits, in place.

    An input gets the range that it shows on `calibration`, and a weight that of its channel.
    """
    folding = passes.Manager()
    folding.register_pass(passes.ConstantFolding())
    folding.run_passes(model)
    convolutions = [
        op
        for op in model.get_ordered_ops()
        if op.get_type_name() == "Convolution"
        and np.prod(op.get_input_shape(1)) >= _MIN_QUANTIZED_WEIGHTS
    ]
    sources = {_key(source): source for source in map(_before_pooling, convolutions)}
    probe = core.compile_model(
        ov.Model(list(sources.values()), model.get_parameters()), "CPU", _FLOAT32
    )
    ranges = [[(x.min(), x.max()) for x in probe(image[None]).to_tuple()] for image in calibration]
    lows, highs = np.min(ranges, axis=0)[:, 0], np.max(ranges, axis=0)[:, 1]
    marked = {op.get_name() for op in convolutions}
    for source, low, high in zip(sources.values(), lows, highs, strict=True):
        high = max(high, -low, 1e-6)
        # A ReLU's other readers take the 8 bits too, so that a residual block never leaves them.
        readers = [
            reader
            for reader in source.get_target_inputs()
            if low >= 0 or reader.get_node().get_name() in marked
        ]
        rounded = _rounded(source, -high * 128 / 127 if low < 0 else 0, high, 256)
        for reader in readers:
            reader.replace_source_output(rounded)
    for op in convolutions:
        weight = op.input_value(1)
        high = np.abs(weight.get_node().get_data()).max((1, 2, 3), keepdims=True).clip(1e-12)
        op.input(1).replace_source_output(_rounded(weight, -high, high, 255))


def _before_pooling(convolution: Any) -> Any:
    """Its input. Rounding commutes with max-pooling, and rounding first leaves less to write."""
    source = convolution.input_value(0)
    pool = source.get_node()
    if (
        pool.get_type_name() == "MaxPool"
        and pool.input_value(0).get_node().get_type_name() == "Relu"
    ):
        return pool.input_value(0)
    return source


def _key(output: Any) -> tuple[str, int]:
    return output.get_node().get_name(), output.get_index()


def _rounded(source: Any, low: Any, high: Any, levels: int) -> Any:
    limits = [ops.constant(np.asarray(limit, np.float32)) for limit in (low, high, low, high)]
    return ops.fake_quantize(source, *limits, levels).output(0)
