"""Makes training batches in worker processes, for work that would hold the interpreter's lock."""

import copyreg
import os
import pickle
import signal
from collections.abc import Callable, Generator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError


class _Packed(Dataset[bytes]):
    """As tensors, each of a batch's many small parts would cross in a shared-memory file."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make = make

    def __getitem__(self, index: int) -> bytes:
        try:
            return pickle.dumps(self.make(index))
        except UserError as error:  # The loader would wrap its message in a traceback.
            return pickle.dumps(error)


def _start_worker(_: int) -> None:
    copyreg.pickle(torch.Tensor, lambda x: (torch.as_tensor, (x.numpy(),)))  # far faster to load
    # A signal to the whole group is for the parent to handle. It saves, and then ends its workers.
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def in_processes[T](
    make: Callable[[int], T], indexes: range, workers: int
) -> Generator[T, None, None]:
    """`map(make, indexes)`. Each process copies `make`."""
    loader = DataLoader(
        _Packed(make),
        batch_size=None,
        sampler=indexes,
        num_workers=workers,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # Its draw of a seed must not move the run's generator.
    )
    for result in map(pickle.loads, loader):
        if isinstance(result, UserError):
            raise result
        yield result
