"""Runs an ONNX file from `c-afbifpn export` on a CPU."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..cache import cache_folder
from ..errors import UserError
from ..runtime import cores
from .description import HULLS, KEY, MIN_SCORE, Description, parse_header
from .detections import Detections

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Importing openvino would report to its makers.
import openvino as ov

MAX_STREAMS = 8  # Each holds a tile's maps, about 60 MB.
# One for the process. On Linux each core installs a signal stack, and puts back the one before it
# when it is freed. If that one is gone by then, the next signal is a segmentation fault.
_CORE = ov.Core()


class OpenVinoEngine:
    batch = 1

    def __init__(self, path: Path, min_score: float | None, content: bytes | None = None) -> None:
        """A `min_score` of None is the model's threshold. `content` stands in for the file's."""
        try:
            # From bytes, a graph cannot name other files as its weights.
            model = _CORE.read_model(content or path.read_bytes())
            header = model.get_rt_info(["framework", KEY]).astype(str)
            self.description = Description(**parse_header(header, str(path)))
        except UserError:
            raise
        except (RuntimeError, ValueError, KeyError, TypeError):
            raise UserError(
                f"{path} is damaged, or lacks the description that `c-afbifpn export` gives an "
                "ONNX file. Export the model again."
            ) from None
        if self.description.measures_hulls:
            model.add_outputs(HULLS)
        for node in model.get_ops():
            if node.get_friendly_name() == MIN_SCORE:
                least = self.description.threshold if min_score is None else min_score
                node.output(0).replace(ov.op.Constant(np.array(least, np.float32)).output(0))
        self._channels = 3 if self.description.setting("INPUT.MODALITY") == "photo" else 1
        if self._channels == 3:
            _settle_resize(model)
        model.reshape([-1, -1, self._channels])
        self.streams = min(cores(), MAX_STREAMS)
        options = {
            "INFERENCE_PRECISION_HINT": "f32",  # bfloat16 would round coordinates by pixels.
            "NUM_STREAMS": self.streams,
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,
        }
        with suppress(OSError):  # Compiling takes as long as a small scene's search.
            (folder := cache_folder() / "compiled").mkdir(parents=True, exist_ok=True)
            if content is None and os.access(folder, os.W_OK):
                options["CACHE_DIR"] = str(folder)
        self._compiled = _CORE.compile_model(model, "CPU", options)
        self._threads = threading.local()
        # Two threads that both make a process's first call can deadlock in OpenVINO's bindings.
        self([np.zeros((32, 32, 1), np.uint8)])

    def __call__(self, tiles: Sequence[np.ndarray]) -> list[Detections]:
        if not hasattr(self._threads, "request"):
            self._threads.request = self._compiled.create_infer_request()
        results = []
        for tile in tiles:
            pixels = np.require(
                np.broadcast_to(tile, (*tile.shape[:2], self._channels)), None, ["C", "W"]
            )
            outputs = self._threads.request.infer([pixels], share_inputs=True).to_tuple()
            arrays = [x.astype(float) if x.dtype.kind == "f" else x for x in outputs]
            results.append(Detections(*arrays))
        return results


def _settle_resize(model: ov.Model) -> None:
    """Migrates the photo models that versions 0.2 and 0.3 exported.

    They compute their resize's factor in floats, and OpenVINO then infers absurd sizes. `Detector`
    has resized the photo already, so the factor is 1.
    """
    values = {name: out for node in model.get_ops() for out in node.outputs() for name in out.names}
    if "/Reciprocal_output_0" in values:
        values["/Min_output_0"].replace(ov.op.Constant(np.array(1, np.float32)).output(0))
