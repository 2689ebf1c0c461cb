"""Chooses what runs the dense part of the network, and how the tiles share the machine."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ..data.preprocess import to_tensor
from ..data.synthetic import draw_sea
from ..errors import UserError
from .network import Engine, Network

ENGINES = ("auto", "torch", "openvino", "openvino-int8")
COMPILE_PIXELS = 8_000_000  # Below this, PyTorch is done before OpenVINO has compiled.
GPU_BATCH = 8
# Tiles in flight on a CPU. Two keep the cores busy between operators, and each costs memory.
CPU_STREAMS = 2


@dataclass
class Plan:
    """`streams` threads each run `batch` tiles at a time. With 0 streams, the caller does."""

    network: Network
    engine: Engine
    batch: int = 1
    streams: int = 0

    def run(self, tiles: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.network(tiles, self.engine) if tiles else []

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Divide PyTorch's threads among the streams, whose own threads start inside the block."""
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads // max(self.streams, 1), 1))
        try:
            yield
        finally:
            torch.set_num_threads(threads)


class Engines:
    def __init__(self, network: Network, name: str, int8_checked: bool) -> None:
        """`int8_checked`: the model's file says that INT8 was measured to cost it under 1 AP."""
        self.network, self.name, self.int8_checked = network, name, int8_checked
        self.on_cpu = network.model.device.type == "cpu"
        if name not in ENGINES or (name.startswith("openvino") and not self.on_cpu):
            raise UserError(
                f"The engine is '{name}'. Use auto or torch, or on a CPU one of {ENGINES}."
            )
        self._compiled = lru_cache(2)(self._compile)

    def choose(self, shape: tuple[int, ...], tiles: int) -> Plan:
        """For an image of `tiles` tiles of (H, W). Nothing but this image decides it."""
        if not self.on_cpu:
            return Plan(self.network, self.network.dense, GPU_BATCH)
        name = self.name
        if name == "auto" and tiles * shape[0] * shape[1] >= COMPILE_PIXELS:
            name = "openvino-int8" if self.int8_checked and _has_exact_int8() else "openvino"
        streams = min(CPU_STREAMS, torch.get_num_threads()) if tiles > 2 else 0
        if not name.startswith("openvino"):
            return Plan(self.network, self.network.dense, 1, streams)
        stride = self.network.model.backbone.size_divisibility
        padded = tuple(-(-side // stride) * stride for side in shape)
        return Plan(
            self.network, self._compiled(padded, streams, name.endswith("int8")), 1, streams
        )

    def _compile(self, shape: tuple[int, int], streams: int, int8: bool) -> Engine:
        from .openvino_engine import OpenVinoEngine  # Only here, because it is slow to import.

        calibration = self._calibration() if int8 else None
        threads = torch.get_num_threads()
        return OpenVinoEngine(self._graph, (1, 3, *shape), max(streams, 1), threads, calibration)

    @cached_property
    def _graph(self) -> bytes:
        from .openvino_engine import trace

        return trace(self.network.dense)

    def _calibration(self) -> Tensor:
        """Generated sea, land and ships, dark to bright. It is the same for every scene."""
        rng, inputs = np.random.default_rng(0), []
        for gain in (0.3, 1, 2, 4):
            pixels = (draw_sea(192, 192, 8, rng, land=0.3)[0] * gain).clip(0, 255).astype(np.uint8)
            inputs.append({"image": to_tensor(pixels[..., None], self.network.cfg)})
        return self.network.model.preprocess_image(inputs).tensor.contiguous()


def _has_exact_int8() -> bool:
    """Without VNNI, x86 sums 8-bit products in 16 bits, which can overflow."""
    return platform.machine().lower() in ("x86_64", "amd64") and torch.cpu._is_vnni_supported()
