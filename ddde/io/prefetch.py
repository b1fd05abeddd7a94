"""Letting one stage of a job run while the next is busy."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

MOST_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, and make each next one in a thread while the caller has the last."""
    source = iter(items)
    done = object()
    with ThreadPoolExecutor(1, "ddde-ahead") as pool:
        item: Any = next(source, done)
        while item is not done:
            coming = pool.submit(next, source, done)
            yield item
            item = coming.result()


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map on several threads, with no more items under way than there are threads."""
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    with ThreadPoolExecutor(threads, "ddde-map") as pool:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) == threads:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)
