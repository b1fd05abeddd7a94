"""The device that computes: a GPU if one works, unless the user has chosen another."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from ddde.errors import InputError, counted

AUTO = "auto"
CPU = torch.device("cpu")
# A smaller job would not repay the time that a GPU takes to start.
GPU_CELLS = 1_000_000

_asked = ContextVar("device", default=AUTO)
_report: ContextVar[Callable[[str], None] | None] = ContextVar("report", default=None)


@cache
def fault_of(index: int) -> str | None:
    """Run one kernel on a card, and return why that failed. ``is_available`` only counts the cards."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=torch.device("cuda", index)).square().sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().splitlines()[0][:200]
    return None


def gpu_count() -> int:
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"{device} ({torch.get_num_threads()} of its threads)"


def resolve(name: object) -> torch.device:
    """Return the device of this name. "auto" falls back to the CPU with a note; a named GPU must work."""
    if not (found := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(name))):
        raise InputError(f"The device is {name!r}; use auto, cpu, cuda or cuda:N.")
    if found[0] == "cpu" or (found[0] == AUTO and not gpu_count()):
        return CPU
    count = gpu_count()
    # Each rank of a job has a card of its own.
    index = int(found[1] or int(os.environ.get("LOCAL_RANK") or 0) % max(count, 1))
    fault = fault_of(index) if index < count else f"this machine shows {counted(count, 'GPU')}"
    if fault is None:
        if report := _report.get():
            report(f"Using {describe(torch.device('cuda', index))}.")
        return torch.device("cuda", index)
    if found[0] != AUTO:
        raise InputError(f"cuda:{index} cannot be used: {fault}")
    (_report.get() or warnings.warn)(f"Using the CPU, since cuda:{index} cannot be used: {fault}")
    return CPU


def current() -> torch.device:
    """Return the device to train on."""
    return resolve(_asked.get())


def is_chosen() -> bool:
    return _asked.get() != AUTO


def for_job(cells: float) -> torch.device:
    """Return the device to answer questions about so many cells on."""
    return current() if is_chosen() or cells >= GPU_CELLS else CPU


@contextmanager
def using(name: object, report: Callable[[str], None] | None = None) -> Iterator[None]:
    """Compute on this device within the block. "auto" keeps any choice that an outer block made.

    Args:
        report: Is told which GPU is used, or why none is.
    """
    asked = _asked.set(_asked.get() if name == AUTO else str(name))
    reporting = _report.set(cache(report) if report else _report.get())
    try:
        if name != AUTO:
            current()
        yield
    finally:
        _asked.reset(asked)
        _report.reset(reporting)
