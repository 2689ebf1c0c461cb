"""The process-wide settings that the commands choose for speed."""

import ctypes
import os
import platform

import cv2

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def tune_process() -> None:
    """For a program's entry point. Importing the package never calls it."""
    cv2.setNumThreads(0)  # Its threads would fight the network's for the same cores.
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # By default every large array is mapped afresh, and its pages fault in one by one.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)  # What one thread frees, another can then use.


def cores() -> int:
    """How many this process may use. torchrun and schedulers say so in `OMP_NUM_THREADS`."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(stated), 1) if stated.isdecimal() else os.process_cpu_count() or 1
