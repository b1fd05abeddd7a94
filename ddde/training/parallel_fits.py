"""Independent small fits, side by side on a CPU's cores.

Such a fit spends much of its time in Python, between operations that are too small to share among
threads, so each gets a process of its own.
"""

import multiprocessing
import sys
from collections.abc import Callable
from typing import TypeVar

import torch
from joblib import Parallel, delayed

from ddde import devices

Result = TypeVar("Result")


def _on_one_thread(fit: Callable[[], Result]) -> Result:
    # OpenMP's threads do not survive a fork, so a child that asked for more than one would hang.
    torch.set_num_threads(1)
    return fit()


def in_processes(fits: list[Callable[[], Result]]) -> list[Result]:
    """The fits' results, in order. They and their results must be picklable.

    They run in turn on one core, and wherever a process cannot be forked safely: a fresh interpreter
    would take longer to import Lightning than a small fit takes. A host with a GPU is such a place
    even if it computes on the CPU, since Lightning starts CUDA there to save its random state.
    """
    if sys.platform != "linux" or torch.get_num_threads() == 1 or devices.gpu_count():
        return [fit() for fit in fits]
    parallel = Parallel(len(fits), multiprocessing.get_context("fork"), max_nbytes=None)
    threads = torch.get_num_threads()
    try:
        return list(parallel(delayed(_on_one_thread)(fit) for fit in fits))
    finally:
        # Inside another pool's worker, joblib runs the fits in this very process.
        torch.set_num_threads(threads)
