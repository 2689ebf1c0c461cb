"""Megapixels per second against SAHI and YOLO, on one scene with the same tiles.

Usage: .peers/bin/python -m benchmarks.peers

`make bench` installs the peers in `.peers/`. The YOLOs have random weights and find nothing, which
spares them all post-processing.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from c_afbifpn import Detector, cli
from c_afbifpn.data import load_dataset
from c_afbifpn.inference.detector import OVERLAP, TILE
from c_afbifpn.inference.engines import CPU_STREAMS
from c_afbifpn.inference.export import to_onnx
from c_afbifpn.inference.network import Network
from c_afbifpn.inference.openvino_engine import OpenVinoEngine, trace
from c_afbifpn.inference.tiling import tile_windows
from c_afbifpn.prefetch import prefetch

from .mosaic import ENCODINGS, assemble, read_chips
from .timing import interleave, report

CORES = torch.get_num_threads()  # Ultralytics lowers it for the whole process.
# Neither peer may call home or install anything.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
from ultralytics import YOLO
from ultralytics.utils import NUM_THREADS as YOLO_THREADS

SIDE = TILE + 3 * (TILE - OVERLAP)  # 4 x 4 tiles, with no remainder to favour either tiler


def sahi(model: Any, pixels: np.ndarray) -> Callable[[], object]:
    return partial(
        get_sliced_prediction,
        np.repeat(pixels[..., None], 3, axis=2),
        model,
        slice_height=TILE,
        slice_width=TILE,
        overlap_height_ratio=OVERLAP / TILE,
        overlap_width_ratio=OVERLAP / TILE,
        perform_standard_pred=False,
        verbose=0,
    )


class _OneMap(nn.Module):
    """A YOLO whose output has the four axes that our engine expects."""

    def __init__(self, yolo: nn.Module) -> None:
        super().__init__()
        self.yolo = yolo

    def forward(self, images: Tensor) -> Tensor:
        return self.yolo(images)[0][..., None]


def yolo_on_our_engine(name: str, pixels: np.ndarray) -> Callable[[], object]:
    def tile(window: tuple[int, int, int, int]) -> Tensor:
        x0, y0, x1, y1 = window
        return (torch.from_numpy(pixels[y0:y1, x0:x1]) / 255).expand(1, 3, -1, -1).contiguous()

    windows, model = tile_windows(SIDE, SIDE, TILE, OVERLAP), YOLO(f"{name}.yaml").model
    example = tile(windows[0])
    with torch.no_grad():  # Real statistics keep random weights from fading to constants.
        for norm in (m for m in model.modules() if isinstance(m, nn.BatchNorm2d)):
            norm.momentum = 1.0
        model.train()(example)
    graph = to_onnx(_OneMap(model.eval().fuse(verbose=False)).eval(), example)
    engine = OpenVinoEngine(graph, example.shape, CPU_STREAMS, CORES, example)
    return lambda: list(prefetch(engine, map(tile, windows), CPU_STREAMS))


def on_onnx_runtime(detector: Detector, pixels: np.ndarray) -> Callable[[], object]:
    """Our network, with ONNX Runtime for its dense part."""
    onnxruntime.disable_telemetry_events()
    network = Network(detector.weights, "cpu", detector.threshold)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(trace(network.dense), options)

    def engine(images: Tensor) -> list[Tensor]:
        return list(
            map(torch.from_numpy, session.run(None, {"images": images.contiguous().numpy()}))
        )

    windows = tile_windows(SIDE, SIDE, TILE, OVERLAP)
    return lambda: [network([pixels[y0:y1, x0:x1, None]], engine) for x0, y0, x1, y1 in windows]


def on_threads(threads: int, run: Callable[[], object]) -> None:
    torch.set_num_threads(threads)
    run()


def main() -> None:
    scene = assemble(read_chips(load_dataset("ssdd_test"))).amplitude
    pixels = ENCODINGS["uint8"](scene[:SIDE, :SIDE])
    ours = Detector()
    shared = {"device": "cuda" if torch.cuda.is_available() else "cpu"}
    with tempfile.TemporaryDirectory() as scratch:
        cli.main(["export", "--output", str(weights := Path(scratch, "ship_lite.pth"))])
        same_weights = AutoDetectionModel.from_pretrained(
            "detectron2",
            model_path=str(weights),
            config_path=str(weights.with_suffix(".yaml")),
            confidence_threshold=ours.threshold,
            category_mapping={"0": "ship"},
            **shared,
        )
    runs: dict[str, Callable[[], object]] = {"c_afbifpn, default engine": partial(ours, pixels)}
    for engine in ("openvino", "torch"):
        runs[f"c_afbifpn, {engine} float32"] = partial(Detector(engine=engine), pixels)
    runs["c_afbifpn, ONNX Runtime float32"] = on_onnx_runtime(ours, pixels)
    runs["SAHI, the same weights"] = sahi(same_weights, pixels)
    for name in ("yolo11s", "yolo11n"):
        model = AutoDetectionModel.from_pretrained(
            "ultralytics", model=YOLO(f"{name}.yaml"), image_size=TILE, **shared
        )
        runs[f"SAHI + {name}"] = sahi(model, pixels)
        runs[f"{name} on our INT8 engine, network alone"] = yolo_on_our_engine(name, pixels)
    timed = {name: partial(on_threads, CORES, run) for name, run in runs.items()}
    installed = f"SAHI + yolo11s, on the {YOLO_THREADS} thread(s) that it picks"
    timed[installed] = partial(on_threads, YOLO_THREADS, runs["SAHI + yolo11s"])
    seconds = interleave(timed, rounds=2)
    ours_seconds = next(iter(seconds.values()))
    rows = [
        [name, f"{SIDE**2 / 1e6 / s:.1f}", f"{s / ours_seconds:.2f}x"]
        for name, s in seconds.items()
    ]
    report(f"{SIDE} x {SIDE} pixels in 16 tiles", ["", "Mpx/s", "Our default is"], rows)


if __name__ == "__main__":
    main()
