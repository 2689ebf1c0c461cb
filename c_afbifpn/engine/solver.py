"""One training step: precision, optimiser, schedule and weight average."""

import copy
import re
import warnings
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import build_lr_scheduler, get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping, reduce_param_groups
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..devices import low_precision, pool_in_float32
from .cuda_graph import can_replay, replay_backbone
from .muon import Muon

_RESNET = r"\.(stem|res\d\.\d+|timm(?!.*\.se\.(squeeze|excite)\.))\."  # without our SE blocks
_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """`SOLVER.OPTIMIZER`, fused. It fits `DefaultTrainer.build_optimizer`, which knows only SGD."""
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    slow = {p for name, p in model.named_parameters() if re.search(_RESNET, name)}
    groups = reduce_param_groups(
        [
            {**g, "params": [p], "lr": g["lr"] * (solver.RESNET_LR_FACTOR if p in slow else 1)}
            for g in groups
            for p in g["params"]
        ]
    )
    common = {"lr": solver.BASE_LR, "weight_decay": solver.WEIGHT_DECAY, "fused": True}
    if solver.OPTIMIZER == "Muon":
        return maybe_add_gradient_clipping(cfg, Muon)(groups, solver.BASE_LR, solver.WEIGHT_DECAY)
    if solver.OPTIMIZER == "AdamW":
        return maybe_add_gradient_clipping(cfg, torch.optim.AdamW)(groups, **common)
    return maybe_add_gradient_clipping(cfg, torch.optim.SGD)(
        groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, **common
    )


def _widen_one_column(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    """On one column, a CPU's strided bfloat16 convolution leaves parts of its gradient unwritten.

    The added zeros lie where its padding does, so the result stays the same.
    """
    return F.pad(arguments[0], (0, 1)) if arguments[0].shape[3] == 1 else arguments[0]


class Solver:
    """Trains `model`. `scored` is the model to evaluate and share: the average, if there is one."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.cfg, self.model, self.iteration = cfg, model.train(), 0
        self.device = next(model.parameters()).device
        self.scored = copy.deepcopy(model) if cfg.SOLVER.EMA_DECAY else model
        self.dtype = None if cfg.SOLVER.PRECISION == "float32" else low_precision(self.device)
        if cfg.SOLVER.PRECISION == "mixed":
            self.dtype = self.dtype or torch.bfloat16
        if self.dtype:
            pool_in_float32(model)
        for module in model.modules():
            strided = isinstance(module, nn.Conv2d) and module.stride[1] > 1
            if self.dtype and strided and self.device.type == "cpu":
                module.register_forward_pre_hook(_widen_one_column)
        if can_replay(cfg, model.backbone):
            replay_backbone(model.backbone)
        self.optimizer = build_optimizer(cfg, model)
        self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.forward = model
        if comm.get_world_size() > 1:
            self.forward = DistributedDataParallel(model, broadcast_buffers=False)
        self._averaged = _changing(self.scored), _changing(model)

    def step(self, batch: list[dict[str, Any]]) -> dict[str, float]:
        """Returns the losses. Raises `FloatingPointError` if it diverged and spoilt the model."""
        solver = self.cfg.SOLVER
        batch = [{key: _sent(value, self.device) for key, value in item.items()} for item in batch]
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
            losses = self.forward(batch)
        self.scaler.scale(torch.stack([loss.float() for loss in losses.values()]).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        # To look at the norm here would leave a GPU idle while the rest is launched.
        if solver.MAX_GRAD_NORM > 0 and (norm.is_cuda or norm > solver.MAX_GRAD_NORM):
            nn.utils.clip_grads_with_norm_(
                self.parameters, solver.MAX_GRAD_NORM, norm, foreach=True
            )
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if solver.EMA_DECAY:
            # The average is short at first, or the random start would linger in it.
            decay = min(solver.EMA_DECAY, (self.iteration + 1) / (self.iteration + 10))
            get_ema_multi_avg_fn(decay)(*self._averaged, None)
        values = torch.stack([loss.detach().float() for loss in losses.values()])
        # In float16 the scaler expects overflows, and skips those steps.
        if not (values.sum() + (0 if self.scaler.is_enabled() else norm)).isfinite():
            raise FloatingPointError
        self.iteration += 1
        self._schedule()
        return dict(zip(losses, values.tolist(), strict=True))

    def _schedule(self) -> None:
        if self.iteration < self.cfg.SOLVER.MAX_ITER:
            self.scheduler.last_epoch = self.iteration - 1
            with warnings.catch_warnings(action="ignore"):  # of a step before the optimiser's
                self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        return {
            "iteration": self.iteration,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            # RetinaNet keeps this running count of positive anchors outside its state dict.
            "loss_normalizer": getattr(self.model, "loss_normalizer", None),
        }

    def load_state_dict(self, state: dict[str, Any], scored: dict[str, Tensor]) -> None:
        self.scored.load_state_dict(scored)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if state["loss_normalizer"] is not None:
            self.model.loss_normalizer = state["loss_normalizer"]
        self.iteration = state["iteration"]
        self._schedule()


def _sent(value: Any, device: torch.device) -> Any:
    """`value` on `device`. Detectron2's own copies would each wait for it."""
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=True)
    if isinstance(value, Boxes):
        return type(value)(_sent(value.tensor, device))
    if isinstance(value, Instances):
        fields = {name: _sent(field, device) for name, field in value.get_fields().items()}
        return Instances(value.image_size, **fields)
    return value.to(device)


def _changing(model: nn.Module) -> list[Tensor]:
    """The trainable parameters, and the statistics of the norms that learn."""
    norms = [m for m in model.modules() if isinstance(m, _NORMS)]
    statistics = [b for norm in norms for b in norm.buffers() if b.is_floating_point()]
    return [p.detach() for p in model.parameters() if p.requires_grad] + statistics
