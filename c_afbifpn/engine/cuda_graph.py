"""Replays a backbone's training passes as CUDA graphs.

On small patches, launching a backbone's thousands of kernels takes longer than running them.
"""

import warnings

import torch
from detectron2.config import CfgNode
from detectron2.modeling import FPN, Backbone
from detectron2.utils import comm
from torch import Tensor

from ..modeling import AFBiFPN


def can_replay(cfg: CfgNode, backbone: Backbone) -> bool:
    """It takes one input shape, one process, and operators that are known to allow a capture."""
    return (
        cfg.MODEL.DEVICE.startswith("cuda")
        and cfg.INPUT.PATCH.SIZE > 0
        and comm.get_world_size() == 1
        and isinstance(backbone, AFBiFPN | FPN)
        and not any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE)
    )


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
