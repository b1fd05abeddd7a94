"""Trying the captured step of each network against its eager one, on the current device."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from ddde.density import sizing
from ddde.training import LabelledFilesDataModule, TableDataModule, ToyDataModule
from ddde.training.classifier import WeightedClassifierModule
from ddde.training.conditionals import ConditionalsModule, regressions
from ddde.training.data.masked import MaskedDataModule
from ddde.training.module import DDDEModule
from ddde.training.trainer import train_quietly

STEPS = 64
UNTIMED_STEPS = 16
# Makes a module, given whether it may capture, and its DataModule.
Fit = Callable[[bool], tuple[Any, Any]]


class Trial(NamedTuple):
    """How a captured fit compares with an eager one.

    Attributes:
        difference: The distance between their weights, over the distance that training moved them.
        seconds: The time of a captured step.
        speed: An eager step's time over that.
    """

    difference: float
    seconds: float
    speed: float


class _Watch(Callback):
    """Notes the weights at both ends of a fit, and the time of its later steps."""

    def _weights(self, module: Any) -> Tensor:
        # Copying them to the host also waits for the device.
        return parameters_to_vector(module.trainable()).detach().cpu()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.first = self._weights(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if trainer.global_step == UNTIMED_STEPS:
            self._weights(pl_module)
            self._started = time.perf_counter()
        if trainer.global_step == STEPS:
            self.last = self._weights(pl_module)
            self.seconds = (time.perf_counter() - self._started) / (STEPS - UNTIMED_STEPS)


def fits_of(table: Path, label: str) -> dict[str, Fit]:
    """Return a fit of each of the four networks. All but the paper's critic are of this table."""
    rows = TableDataModule(str(table), steps_per_epoch=STEPS // 2)

    def critic(capture: bool) -> tuple[Any, Any]:
        toy = ToyDataModule(batch_size=32, uniform_size=64, steps_per_epoch=STEPS // 2)
        return DDDEModule("paper", decay_epochs=1, capture=capture), toy

    def chain(capture: bool) -> tuple[Any, Any]:
        return DDDEModule("chain", capture=capture), rows

    def conditionals(capture: bool) -> tuple[Any, Any]:
        network = regressions(rows.prepared)
        refresh = sizing.BESIDE_A_DENSITY.refresh
        module = ConditionalsModule(network, rows.prepared, refresh, capture)
        return module, MaskedDataModule(rows.prepared, network, STEPS // 2)

    def classifier(capture: bool) -> tuple[Any, Any]:
        module = WeightedClassifierModule(dropout=0.1, decay_epochs=1, capture=capture)
        return module, LabelledFilesDataModule(str(table), label)

    return {fit.__name__: fit for fit in (critic, chain, conditionals, classifier)}


def trial(fit: Fit) -> Trial:
    """Train a network both ways. Raise the cause if its step could not be captured."""
    eager, captured = _Watch(), _Watch()
    for watch in (eager, captured):
        module, data = fit(watch is captured)
        train_quietly(module, data, STEPS, max_steps=STEPS, callbacks=[watch])
    if not module.was_captured:
        raise RuntimeError(module.step_note)
    moved = torch.dist(eager.last, eager.first)
    difference = float(torch.dist(captured.last, eager.last) / moved)
    return Trial(difference, captured.seconds, eager.seconds / captured.seconds)
