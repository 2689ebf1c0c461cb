"""The device, and the process-wide settings that the commands choose for speed."""

import ctypes
import platform
import warnings

import cv2
import torch
from detectron2.utils.file_io import PathManager

from .errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def tune_process() -> None:
    """For a program's entry point. Importing the package never calls it."""
    cv2.setNumThreads(0)  # Its threads would fight PyTorch's for the same cores.
    PathManager.set_logging(False)  # iopath's telemetry, which prints a traceback
    warnings.filterwarnings("ignore", "torch.meshgrid")  # Detectron2's anchors raise it.
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh, and its pages fault in one by one.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)  # What one thread frees, another can then use.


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


def low_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that `device` computes faster than float32, if there is one."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return (
        torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None
    )
