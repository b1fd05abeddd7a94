"""Work on many rows, done in blocks that fit a processor's cache."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

Block = TypeVar("Block")

# Past this many, the threads would mostly wait for Python's lock.
MAX_THREADS = 16
GPU_BLOCKS = 32


@cache
def _keep_scratch() -> None:
    # glibc keeps freed memory up to twice the largest piece that it has seen freed. Without this
    # piece it returns each block's scratch to the system, and has to fault it in again for the next.
    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Flush denormal floats: Adam's moments for dead units decay into them and slow a CPU severalfold."""
    _keep_scratch()
    was_on = float(torch.tensor(1e-40) * 1.0) == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)


@cache
def _workers(threads: int, process: int) -> ThreadPoolExecutor:
    """Threads in each of which torch uses one core. A forked ``process`` needs its own."""
    count = min(threads, MAX_THREADS)
    pool = ThreadPoolExecutor(count, "ddde")
    all_started = Barrier(count)

    def start(_: int) -> None:
        # A thread's first call takes the default, and would otherwise undo the next line later.
        torch.get_num_threads()
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        all_started.wait()

    list(pool.map(start, range(count)))
    # The workers' setting had also become the default for threads that start later.
    torch.set_num_threads(threads)
    return pool


def side_by_side(
    function: Callable[[Block], Tensor], blocks: Sequence[Block], device: torch.device
) -> list[Tensor]:
    """Map without gradients; on a CPU, each of torch's threads takes whole blocks.

    A block's operations are too small for torch to share out well one by one.
    """
    _keep_scratch()
    function = torch.inference_mode()(function)
    threads = torch.get_num_threads()
    if device.type != "cpu" or threads == 1:
        return [function(block) for block in blocks]
    return list(_workers(threads, os.getpid()).map(function, blocks))


def gpu_block(size: int, rows: int) -> int:
    """Return the rows of a block on a GPU, where a CPU would take ``size``. A few rows are padded to few."""
    return min(size * GPU_BLOCKS, 2 ** max(rows - 1, 0).bit_length())


def in_blocks(
    function: Callable[[Tensor], Tensor],
    x: Tensor,
    device: torch.device,
    size: int = 512,
    padded: bool = True,
) -> Tensor:
    """Apply a row-wise function in blocks of one fixed size, returning float64 on the CPU.

    Matrix kernels round differently for different shapes. Padding the last block keeps a row's
    result independent of the rows scored with it. A lone row is not padded.
    """

    def on_block(block: Tensor) -> Tensor:
        full = pad(block, (0, 0, 0, size - len(block))) if padded and len(x) != 1 else block
        return function(full.to(device))[: len(block)].cpu().double()

    return torch.cat(side_by_side(on_block, x.split(size), device))
