"""Writes a shared model as an ONNX file that runs without PyTorch."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from .. import __version__
from ..atomic import write_file
from ..cache import cache_folder
from ..data import Dataset
from ..data.preprocess import load_pixels, resize_for_test
from ..data.windows import in_windows
from ..errors import UserError
from ..inference.description import KEY
from ..inference.detector import TILE
from ..inference.openvino_engine import OpenVinoEngine
from ..modeling.build import is_rotated
from ..scenes.raster import ArrayRaster
from ..scenes.scaling import fit_scaling
from ..scenes.synthetic import draw_sea
from ..scoring.metrics import coco_scores, ground_truth
from ..weights import Weights
from .evaluation import predict, scoring_detector
from .graphs import to_graph
from .torch_engine import restore

MAX_INT8_COST = 1.0  # AP
_NO_CALIBRATION = "INT8 is calibrated in ONNX Runtime, which is not installed"
CALIBRATION_IMAGES, SCORED_IMAGES = 100, 500


def float_graph(weights: Weights) -> bytes:
    if is_rotated(weights.config()):
        raise UserError(f"{weights.source} has rotated heads, which ONNX lacks. Use it as it is.")
    return _finished(to_graph(restore(weights), weights.config()), replace(weights, int8=False))


def int8_graph(weights: Weights, graph: bytes, images: Sequence[np.ndarray]) -> bytes:
    """From `float_graph`'s, calibrated on `images` as the model sees them."""
    if not find_spec("onnxruntime"):
        raise UserError(f"{_NO_CALIBRATION}. Install it, or use float32.")
    from .quantising import quantise  # Only here, because it is slow to import.

    return _finished(quantise(onnx.load_from_string(graph), images), replace(weights, int8=True))


def model_inputs(weights: Weights, datasets: Sequence[Dataset], count: int) -> list[np.ndarray]:
    cfg, records = weights.config(), [r for dataset in datasets for r in dataset.records]
    with tempfile.TemporaryDirectory() as scratch:
        records = _evenly(in_windows(_evenly(records, count), cfg, Path(scratch)), count)
        images = (resize_for_test(load_pixels(record, cfg), cfg) for record in records)
        return [image[:TILE, :TILE].copy() for image in images]


def average_precision(weights: Weights, graph: bytes, datasets: Sequence[Dataset]) -> float:
    """Of a graph, on the images of `datasets` together."""
    records = _evenly([r for dataset in datasets for r in dataset.records], SCORED_IMAGES)
    records = [record | {"image_id": i} for i, record in enumerate(records)]
    cfg, together = weights.config(), Dataset("validation", records, datasets[0].classes)
    detector = scoring_detector(cfg, weights.state, together.classes)
    detector.engine = OpenVinoEngine(Path(weights.source), 0, graph)
    return coco_scores(ground_truth(together), predict(cfg, detector, together))["AP"]


def export_onnx(weights: Weights, path: str | Path, validation: Sequence[Dataset] = ()) -> str:
    """In INT8 if that costs under 1 AP on `validation`. Returns a sentence on the choice."""
    graph, verdict = (
        float_graph(weights),
        "float32, for want of enough validation data to try INT8 on",
    )
    if not find_spec("onnxruntime"):
        verdict = f"float32: {_NO_CALIBRATION}"
    elif validation:
        rounded = int8_graph(weights, graph, model_inputs(weights, validation, CALIBRATION_IMAGES))
        before, after = (average_precision(weights, g, validation) for g in (graph, rounded))
        # A model that finds next to nothing cannot show what it would lose.
        good = before - after < MAX_INT8_COST < before / 10
        graph = rounded if good else graph
        scores = f"{before:.1f} AP in float32 and {after:.1f} in INT8"
        verdict = f"{'INT8' if good else 'float32'}: it scores {scores}"
    write_file(path, graph)
    return verdict


def exported_once(weights: Weights, int8: bool) -> Path:
    """A cached export, for a user who names an OpenVINO engine. INT8 is fitted to generated sea."""
    key = hashlib.sha256(f"{__version__} {int8} {weights.header()}".encode())
    for tensor in weights.state.values():
        key.update(tensor.cpu().double().numpy().tobytes())
    path = cache_folder() / "exported" / f"{key.hexdigest()[:24]}.onnx"
    if not path.is_file():
        graph = float_graph(weights)
        write_file(path, int8_graph(weights, graph, _generated(weights)) if int8 else graph)
    return path


def _generated(weights: Weights) -> list[np.ndarray]:
    rng, images = np.random.default_rng(0), []
    for gain in (0.3, 1, 2, 4):
        pixels = (draw_sea(192, 192, 8, rng, land=0.3)[0] * gain).clip(0, 255).astype(np.uint8)
        scaling = fit_scaling(ArrayRaster(pixels, False), weights.setting("INPUT.SCALING"))
        images.append(scaling.apply(pixels[..., None]))
    return images


def _evenly[T](items: list[T], count: int) -> list[T]:
    return items[:: -(-len(items) // count)]


def _finished(graph: onnx.ModelProto, weights: Weights) -> bytes:
    facts = {"classes": json.dumps(weights.classes), "threshold": str(weights.threshold)}
    onnx.helper.set_model_props(graph, facts | {KEY: weights.header()})
    return graph.SerializeToString()


def with_half_weights(content: bytes) -> bytes:
    """Half the file. The graph widens its kernels again as it loads, and computes in float32."""
    graph = onnx.load_from_string(content)
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > 4096:
            name, half = tensor.name, numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, f"{name}.half"))
            widen = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.graph.node.insert(0, widen)
    return graph.SerializeToString()
