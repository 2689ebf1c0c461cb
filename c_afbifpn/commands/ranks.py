"""Shares work among the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any


@contextmanager
def ranks() -> Iterator[tuple[int, int]]:
    """The rank of this process, and the number of them."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        yield 0, 1
        return
    import torch
    from torch import distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", timeout=timedelta(days=7))  # Shares end far apart.
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


def gather[K, V](results: dict[K, V], world: int) -> dict[K, V]:
    """Those of all processes."""
    if world == 1:
        return results
    from torch import distributed

    parts: list[Any] = [None] * world
    distributed.all_gather_object(parts, results)
    return {key: value for part in parts for key, value in part.items()}
