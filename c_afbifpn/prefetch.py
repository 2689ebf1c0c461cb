"""Runs work in threads, ahead of its use."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int = 1, ahead: int = 0
) -> Generator[R]:
    """`map(function, items)`, in order, with at most `threads` + `ahead` + 1 results waiting."""
    if threads < 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
