"""Replays a backbone's passes as CUDA graphs.

Launching a backbone's thousands of kernels takes longer than running them.
"""

import threading
import warnings
from collections import Counter
from collections.abc import Hashable

import torch
from detectron2.config import CfgNode
from detectron2.modeling import FPN, Backbone
from detectron2.utils import comm
from torch import Tensor

from ..modeling import AFBiFPN
from ..modeling.ship_backbone import ShipBackbone

SIGHTINGS = 3  # of an input shape before inference captures it, which takes as long as three passes
MAX_GRAPHS = 6


def is_capturable(cfg: CfgNode, backbone: Backbone) -> bool:
    """Whether it is on a GPU, and its operators are known to allow a capture."""
    return (
        next(backbone.parameters()).is_cuda
        and isinstance(backbone, AFBiFPN | FPN | ShipBackbone)
        and not any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE)
    )


def can_replay(cfg: CfgNode, backbone: Backbone) -> bool:
    """Training also needs one input shape and one process."""
    return cfg.INPUT.PATCH.SIZE > 0 and comm.get_world_size() == 1 and is_capturable(cfg, backbone)


def replay_backbone(backbone: Backbone) -> None:
    """Captures the next batch. Batches of another shape run as before."""
    eager = backbone.forward
    # The capture has a stream of its own, and PyTorch remarks on that in the first backward pass.
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")

    def capture(sample: Tensor) -> dict[str, Tensor]:
        backbone.forward = eager
        statistics = [buffer.clone() for buffer in backbone.buffers()]
        enabled = torch.is_autocast_enabled("cuda")
        with torch.cuda.device(sample.device), torch.autocast("cuda", None, enabled, False):
            torch.cuda.make_graphed_callables(backbone, (sample,), 2, allow_unused_input=True)
        for buffer, before in zip(backbone.buffers(), statistics, strict=True):
            buffer.copy_(before)  # The warm-up passes must not count as steps.
        graphed = backbone.forward
        backbone.forward = lambda x: (graphed if x.shape == sample.shape else eager)(x)
        return graphed(sample)

    backbone.forward = capture


def replay_inference(backbone: Backbone) -> None:
    """For a backbone on a GPU that will be neither trained nor moved. Threads may share it."""
    eager, lock = backbone.forward, threading.Lock()
    seen: Counter[Hashable] = Counter()
    graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, dict[str, Tensor]]] = {}

    def forward(x: Tensor) -> dict[str, Tensor]:
        half = torch.is_autocast_enabled("cuda")
        key = x.shape, half
        with lock, torch.cuda.device(x.device):
            seen[key] += 1
            if seen[key] == SIGHTINGS and len(graphs) < MAX_GRAPHS:
                graph, sample = torch.cuda.CUDAGraph(), x.clone()
                uncached = torch.autocast("cuda", None, half, False)
                torch.clear_autocast_cache()  # The graph would outlive the casts that it held.
                with uncached, torch.cuda.graph(graph, capture_error_mode="thread_local"):
                    graphs[key] = graph, sample, eager(sample)
            if key not in graphs:
                return eager(x)
            graph, sample, maps = graphs[key]
            sample.copy_(x)
            graph.replay()
            return {name: level.clone() for name, level in maps.items()}

    backbone.forward = forward
