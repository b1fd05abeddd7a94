"""The training curves, averaged between the steps at which they are logged."""

import torch
from torch import Tensor


def _scalar(value: Tensor) -> Tensor:
    value = value.detach()
    return value.view(()) if value.numel() == 1 else value.mean()


class RunningMeans:
    """Sums values on their device, in one operation a step and without waiting for it."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}
        self._count = 0

    def add(self, values: dict[str, Tensor]) -> None:
        if values.keys() != self._totals.keys():
            self._totals = {name: value.detach().mean().float() for name, value in values.items()}
            self._count = 1
            return
        torch._foreach_add_([*self._totals.values()], [_scalar(each) for each in values.values()])
        self._count += 1

    def take(self) -> dict[str, Tensor]:
        """Return the means since the last call."""
        means = {name: total / self._count for name, total in self._totals.items()}
        self._totals = {}
        return means
