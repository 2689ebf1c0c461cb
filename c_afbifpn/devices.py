"""PyTorch's devices, and the precision that suits each."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from detectron2.modeling.poolers import ROIPooler
from torch import nn

from .errors import UserError


def check_device(name: str, processes: int = 1) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"The device '{name}' is unknown. Use cpu or cuda.") from None
    needed, present = max(processes, (device.index or 0) + 1), torch.cuda.device_count()
    if device.type == "cuda" and present < needed:
        raise UserError(
            f"The device is {name}, which needs {needed} CUDA GPU(s), and this machine has "
            f"{present}. Use fewer, or the device cpu (for train_net.py: MODEL.DEVICE cpu)."
        )
    return device


@cache
def low_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that `device` computes faster than float32, if there is one."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "cpu" and _cpu_has_bfloat16() else None


def _cpu_has_bfloat16() -> bool:
    flags = Path("/proc/cpuinfo")  # PyTorch has no public name for this.
    return flags.is_file() and "avx512_bf16" in flags.read_text()


def pool_in_float32(model: nn.Module) -> None:
    """The stock pooler rounds boxes to the features' type. In 16 bits they move by pixels."""

    def widen(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return [x.float() for x in arguments[0]], *arguments[1:]

    for module in model.modules():
        if isinstance(module, ROIPooler):
            module.register_forward_pre_hook(widen)
