"""Polyak averaging and early stopping of one network."""

import copy
import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

Network = TypeVar("Network", bound=nn.Module)
UNCHECKED = -1


@torch.no_grad()
def average_into(average: nn.Module, current: nn.Module, share: float) -> None:
    """Move the averaged weights ``share`` of the way to the current ones."""
    if weights := [*current.parameters()]:
        get_ema_multi_avg_fn(1 - share)([*average.parameters()], weights, None)


@torch.no_grad()
def copy_buffers(average: nn.Module, current: nn.Module) -> None:
    for copied, buffer in zip(average.buffers(), current.buffers(), strict=True):
        copied.copy_(buffer)


def _note_progress(network: "AveragedNetwork[Any]", *_: Any) -> None:
    network.improving = network.patience is None or bool(network.stale_checks < network.patience)


class AveragedNetwork(nn.Module, Generic[Network]):
    """A trained network, its moving average, and the average that did best on held-out rows.

    Args:
        patience: The number of checks without a gain after which it stops learning. With None it
            is neither averaged nor stopped, and its last weights are kept.
    """

    best_likelihood: Tensor
    stale_checks: Tensor

    def __init__(self, network: Network, patience: int | None) -> None:
        super().__init__()
        self.trained: Network = network
        self.patience = patience
        if patience is not None:
            self.averaged: Network = copy.deepcopy(network).requires_grad_(False).eval()
            self.best: Network = copy.deepcopy(self.averaged)
        self.register_buffer("best_likelihood", torch.tensor(-math.inf))
        self.register_buffer("stale_checks", torch.tensor(UNCHECKED))
        # Every step asks for this, and reading the buffer would wait for a GPU.
        self.improving = True
        self.register_load_state_dict_post_hook(_note_progress)  # type: ignore[no-untyped-call]

    @property
    def current(self) -> Network:
        """The weights that validation measures."""
        return self.trained if self.patience is None else self.averaged

    @property
    def chosen(self) -> Network:
        """The weights to keep."""
        checked = self.stale_checks != UNCHECKED and self.best_likelihood > -math.inf
        return self.best if checked else self.current

    def average(self, step: int, buffers: bool = False) -> None:
        """Update the average, which spans the last eighth of the steps so far."""
        if self.patience is None:
            return
        average_into(self.averaged, self.trained, min(1.0, 8 / (step + 1)))
        if buffers:
            copy_buffers(self.averaged, self.trained)

    def check(self, likelihood: Tensor, agreed: Callable[[bool], bool]) -> bool:
        """Keep the average if all ranks have ``agreed`` that its likelihood is the best, and say so."""
        if self.patience is None:
            return False
        self.stale_checks.clamp_min_(0).add_(1)
        improved = agreed(bool(likelihood > self.best_likelihood))
        if improved:
            self.best.load_state_dict(self.averaged.state_dict())
            self.best_likelihood.copy_(likelihood)
            self.stale_checks.zero_()
        _note_progress(self)
        return improved
