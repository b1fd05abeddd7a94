"""Letting one stage of a job run while the next is busy."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")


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
