"""Training one classifier on a standard image set, for the two classifier benchmarks."""

from typing import Any

import torch
from torch import Tensor

from ddde.training.classifier import WeightedClassifierModule, error_rate
from ddde.training.labelled_data import LabelledDataModule
from ddde.training.trainer import train_quietly


def trained(
    settings: dict[str, Any], data: LabelledDataModule, epochs: int, **options: Any
) -> WeightedClassifierModule:
    module = WeightedClassifierModule(**settings)
    train_quietly(module, data, epochs, **options or {"limit_val_batches": 0})
    return module.cpu()


@torch.no_grad()
def error(module: WeightedClassifierModule, rows: tuple[Tensor, Tensor]) -> float:
    """Return the classification error, in percent."""
    return 100 * error_rate(module(rows[0]), rows[1])
