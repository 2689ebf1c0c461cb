"""Runs reading and augmentation in threads or processes, ahead of the network."""

import copyreg
import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_function: Callable[[Any], Any]  # of this worker process


def prefetch(
    function: Callable[[T], R], items: Iterable[T], threads: int = 1
) -> Generator[R, None, None]:
    """`map(function, items)`, in order, with at most `threads` + 1 results waiting."""
    if threads < 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from _ahead(pool, function, items, threads)


def prefetch_in_processes(
    function: Callable[[T], R], items: Iterable[T], processes: int
) -> Generator[R, None, None]:
    """The same for work that would hold the interpreter's lock. Each process copies `function`."""
    with ProcessPoolExecutor(processes, initializer=_start_worker, initargs=(function,)) as pool:
        yield from map(pickle.loads, _ahead(pool, _work, items, processes))


def _ahead(pool: Executor, function: Callable[[T], R], items: Iterable[T], by: int) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > by:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    torch.set_num_threads(1)
    copyreg.pickle(torch.Tensor, lambda x: (torch.as_tensor, (x.numpy(),)))  # far faster to load
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A fork inherits the parent's handler.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(item: Any) -> bytes:
    """The pool's own pickler would open a shared-memory file for every small tensor."""
    return pickle.dumps(_function(item))
