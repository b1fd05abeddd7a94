"""Polyak averaging of a network, and early stopping that keeps its best average."""

import copy
import math
from typing import Any, Generic, TypeVar

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

Network = TypeVar("Network", bound=nn.Module)
UNCHECKED = -1
# The average spans about one part in this many of the steps so far.
SPAN = 8


class AveragedNetwork(nn.Module, Generic[Network]):
    """A trained network and, where wanted, its moving average and the average that did best.

    It is empty until :meth:`adopt`, since most networks are sized to the data.

    Attributes:
        stale_checks: The validations since the best one.
    """

    trained: Network
    averaged: Network
    best: Network
    best_likelihood: Tensor
    stale_checks: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("best_likelihood", torch.tensor(-math.inf))
        self.register_buffer("stale_checks", torch.tensor(UNCHECKED))

    def adopt(self, network: Network, averages: bool = True, keeps_best: bool = True) -> None:
        self.trained = network
        if averages:
            self.averaged = copy.deepcopy(network).requires_grad_(False).eval()
        if averages and keeps_best:
            self.best = copy.deepcopy(self.averaged)

    def forget_best(self) -> None:
        self.best_likelihood.fill_(-math.inf)
        self.stale_checks.fill_(UNCHECKED)

    @property
    def is_built(self) -> bool:
        return hasattr(self, "trained")

    @property
    def current(self) -> Network:
        """The weights that validation measures."""
        return getattr(self, "averaged", self.trained)

    @property
    def chosen(self) -> Network:
        """The weights to keep."""
        was_checked = self.stale_checks != UNCHECKED and self.best_likelihood > -math.inf
        return self.best if was_checked else self.current


class Averaging(Callback):
    """Moves ``module.network.averaged`` towards the trained weights after each step.

    Args:
        memory: The longest memory. At first it is shorter, or a short run would keep its initial weights.
        buffers: Whether to copy buffers too, for a network such as BatchNorm that changes them.
    """

    def __init__(self, memory: float = 1.0, buffers: bool = False) -> None:
        self.memory = memory
        self.buffers = buffers

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        network = pl_module.network
        self._step = trainer.global_step
        self._weights = [*network.averaged.parameters()], [*network.trained.parameters()]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        # Under gradient accumulation, most batches end without a step.
        if trainer.global_step == self._step or not self._weights[0]:
            return
        self._step = trainer.global_step
        memory = min(self.memory, max(1 - SPAN / self._step, 0.0))
        get_ema_multi_avg_fn(memory)(*self._weights, None)
        if self.buffers:
            network = pl_module.network
            pairs = zip(network.averaged.buffers(), network.trained.buffers(), strict=True)
            for copied, buffer in pairs:
                copied.copy_(buffer)


class KeepBest(Callback):
    """Keeps the average with the best ``module.held_out_likelihood``, and stops when none is better.

    Args:
        patience: The validations without a gain after which training stops. With None it never does.
            The Trainer's own ``EarlyStopping`` replaces it.
    """

    def __init__(self, patience: int | None) -> None:
        self.patience = patience

    def _is_done(self, trainer: Any, network: AveragedNetwork[Any]) -> bool:
        if self.patience is None or any(isinstance(c, EarlyStopping) for c in trainer.callbacks):
            return False
        too_few_epochs = trainer.current_epoch + 1 < (trainer.min_epochs or 0)
        too_few_steps = trainer.global_step < (trainer.min_steps or 0)
        return bool(network.stale_checks >= self.patience) and not (too_few_epochs or too_few_steps)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        # A run may be resumed after it has stopped.
        trainer.should_stop = self._is_done(trainer, pl_module.network)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        network = pl_module.network
        likelihood = pl_module.held_out_likelihood
        network.stale_checks.clamp_min_(0).add_(1)
        if trainer.strategy.broadcast(bool(likelihood > network.best_likelihood)):
            best = [*network.best.state_dict().values()]
            torch._foreach_copy_(best, [*network.averaged.state_dict().values()])
            network.best_likelihood.copy_(likelihood)
            network.stale_checks.zero_()
        trainer.should_stop |= self._is_done(trainer, network)
