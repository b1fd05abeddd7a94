"""A training step that a GPU replays as one CUDA graph.

A step here is hundreds of small operations, so on a GPU nearly all of its time goes into launching
them from Python. A graph records them once: the loss, its gradient, the clipping and the update.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ddde.density.soap import Soap

# Libraries and optimisers set themselves up in their first steps, which a graph must not record.
WARM_UP_STEPS = 3


class Loss(NamedTuple):
    """The scalar that a step minimises, and the values to log under ``train/``."""

    value: Tensor
    logged: dict[str, Tensor]


def _tensors(batch: Any) -> list[Tensor]:
    if isinstance(batch, Tensor):
        return [batch]
    return [tensor for part in batch for tensor in _tensors(part)]


def _cloned(batch: Any) -> Any:
    """Copy a tensor, or a named tuple of them."""
    return batch.clone() if isinstance(batch, Tensor) else type(batch)(*map(_cloned, batch))


class CapturedStep:
    """Takes whole steps: eagerly at first, and then by replaying a graph. Both give the same weights.

    A graph holds the very tensors that it recorded, and every Python number as it was then. So each
    batch is copied into fixed tensors, and the learning rate is a tensor too.

    Args:
        optimiser: SOAP, or a fused Adam, with one group of parameters.
        clip: The largest norm of a gradient.

    Attributes:
        fault: Why capture failed, if it did. The steps then stay eager.
    """

    def __init__(self, optimiser: Optimizer, clip: float | None) -> None:
        self.optimiser = optimiser
        self.clip = clip
        self.fault: str | None = None
        self._stream = torch.cuda.Stream()
        self._steps = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    @property
    def _group(self) -> dict[str, Any]:
        return self.optimiser.param_groups[0]

    def __call__(self, loss: Callable[[Any], Loss], batch: Any) -> Loss:
        """Take one step on the batch, and return its loss without a gradient."""
        if self._steps == WARM_UP_STEPS:
            self._capture(loss, batch)
        self._steps += 1
        if self._graph is None:
            return self._eagerly(loss, batch)
        return self._replayed(self._graph, batch)

    def _step(self, loss: Callable[[Any], Loss], batch: Any, update: Callable[[], Any]) -> Loss:
        # Autocast's cache would keep the weights as they were when they were first cast.
        with torch.autocast("cuda", torch.bfloat16, torch.is_autocast_enabled("cuda"), False):
            found = loss(batch)
        with torch.autocast("cuda", enabled=False):
            found.value.backward()
            if self.clip:
                nn.utils.clip_grad_norm_(self._group["params"], self.clip, foreach=True)
            update()
        logged = {name: value.detach() for name, value in found.logged.items()}
        return Loss(found.value.detach(), logged)

    def _eagerly(self, loss: Callable[[Any], Loss], batch: Any) -> Loss:
        """Step on the stream that will be captured, as CUDA asks of a warm-up."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self.optimiser.zero_grad()
            found = self._step(loss, batch, self.optimiser.step)
        torch.cuda.current_stream().wait_stream(self._stream)
        return found

    @contextmanager
    def _capturable_update(self) -> Iterator[Callable[[], Any]]:
        """Yield the part of the optimiser's step that reads no Python number which will change."""
        if isinstance(self.optimiser, Soap):
            yield self.optimiser.update
            return
        usual = {key: self._group[key] for key in ("lr", "capturable")}
        self._rate = self._group["params"][0].new_full((), usual["lr"])
        self._last_rate = usual["lr"]
        self._group.update(lr=self._rate, capturable=True)
        try:
            yield self.optimiser.step
        finally:
            self._group.update(usual)

    def _capture(self, loss: Callable[[Any], Loss], batch: Any) -> None:
        """Record a step. Recording computes nothing, and so leaves the weights as they are."""
        graph = torch.cuda.CUDAGraph()
        fixed = _cloned(batch)
        self._batch = _tensors(fixed)
        self.optimiser.zero_grad()
        try:
            # If capture fails, the graph's own context does not give the stream back.
            with (
                torch.cuda.stream(self._stream),
                self._capturable_update() as update,
                torch.cuda.graph(graph, stream=self._stream),
            ):
                self._loss = self._step(loss, fixed, update)
        except RuntimeError as error:
            self.fault = str(error).splitlines()[0]
            warnings.warn(
                f"Training goes on eagerly, since its step cannot be captured: {self.fault}",
                stacklevel=1,
            )
        else:
            self._graph = graph

    def _replayed(self, graph: torch.cuda.CUDAGraph, batch: Any) -> Loss:
        torch._foreach_copy_(self._batch, _tensors(batch))
        if isinstance(self.optimiser, Soap):
            self.optimiser.advance()
            graph.replay()
            with torch.autocast("cuda", enabled=False):
                self.optimiser.precondition()
            return self._loss
        if self._group["lr"] != self._last_rate:
            self._last_rate = self._group["lr"]
            self._rate.fill_(self._last_rate)
        graph.replay()
        return self._loss
