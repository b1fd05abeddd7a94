"""Training a table's conditionals beside its density."""

import copy
import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from ddde.density import sizing
from ddde.density.cell_calibration import calibrate
from ddde.density.conditionals import Conditionals, robust
from ddde.density.features import FLOAT32_LIMIT, Layout
from ddde.training.paired import PairedDataModule

HELD_OUT_CELLS = 20_000
# In nats over the whole table: what one column must gain from heeding another.
PRICE = 25.0
PATIENCE, UNCHECKED = 3, -1


def _some_hidden(known: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Most rows lose few cells, as most questions do, but some lose all and some none."""
    draws = torch.rand(len(known), known.shape[1] + 1, generator=generator).to(known.device)
    return known & (draws[:, 1:] >= 1.1 * draws[:, :1] ** 2 - 0.05)


def _held_out(network: Conditionals, rows: Tensor) -> tuple[Tensor, Tensor, torch.Generator]:
    """Rows, uniforms to spread them over their resolution, and a generator: the same every time."""
    rows = rows[: max(HELD_OUT_CELLS // network.cells, 32)]
    x = rows.clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).to(network.edges)
    generator = torch.Generator().manual_seed(0)
    return x, torch.rand(x.shape, generator=generator).to(x.device), generator


@torch.no_grad()
def _likelihood(network: Conditionals, rows: Tensor) -> Tensor:
    """The mean robust log-likelihood of a cell."""
    x, uniform, generator = _held_out(network, rows)
    outputs = network(x, _some_hidden(network.known(x), generator))
    return robust(*network.log_probs(outputs, network.layout.jitter(x, uniform))).mean()


class ConditionalsTraining(nn.Module):
    """The trained network, its moving average, and the best average on held-out rows, calibrated."""

    best_likelihood: Tensor
    stale_checks: Tensor

    def __init__(self, network: Conditionals) -> None:
        super().__init__()
        self.trained = network
        self.averaged, self.best = (
            copy.deepcopy(network).requires_grad_(False).eval() for _ in range(2)
        )
        self.register_buffer("best_likelihood", torch.tensor(-math.inf))
        self.register_buffer("stale_checks", torch.tensor(UNCHECKED))

    @classmethod
    def start(cls, data: PairedDataModule, critic: bool) -> Self:
        """From Gaussian regressions, which stay unless training does better on the held-out rows."""
        generator, rows = torch.Generator().manual_seed(data.seed), len(data.train)
        ramps = 16 if rows >= 2000 else 8
        network = Conditionals(
            Layout(data.layout.features),
            data.schema.blank_levels,
            knots=sizing.KNOTS * critic,
            bins=sizing.histogram_bins(rows, ramps),
            ramps=ramps,
            by_level=True,
        )
        chosen = torch.randperm(rows, generator=generator)[: sizing.INITIALISATION_ROWS]
        network.initialise(data.train[chosen], generator)
        return cls.of(network, data)

    @classmethod
    def of(cls, network: Conditionals, data: PairedDataModule) -> Self:
        calibrate(network, *_held_out(network, data.validation)[:2])
        training = cls(network)
        training.best_likelihood.copy_(_likelihood(network, data.validation))
        return training

    @property
    def improving(self) -> bool:
        return bool(self.stale_checks < PATIENCE)

    def objective(self, rows: Tensor) -> Tensor:
        """The mean robust log-likelihood of a random batch of the rows, less the price of the links.

        It draws its own batch because its inputs are exact; only its targets are spread over their resolution.
        """
        network = self.trained
        x = rows[torch.randint(len(rows), (sizing.conditionals_batch(len(rows), network.cells),))]
        x = x.to(network.edges)
        outputs = network(x, _some_hidden(network.known(x)))
        targets = network.layout.jitter(x, torch.rand_like(x))
        likelihood = robust(*network.log_probs(outputs, targets)).sum(1).mean()
        return likelihood - PRICE * network.complexity() / len(rows)

    def check(self, held_out: Tensor, agreed: Callable[[bool], bool]) -> Tensor:
        """The average's held-out likelihood. If all ranks have ``agreed`` that it is the best, keep it."""
        likelihood = _likelihood(self.averaged, held_out)
        self.stale_checks.clamp_min_(0).add_(1)
        if agreed(bool(likelihood > self.best_likelihood)):
            self.best.load_state_dict(self.averaged.state_dict())
            calibrate(self.best, *_held_out(self.best, held_out)[:2])
            self.best_likelihood.copy_(likelihood)
            self.stale_checks.zero_()
        return likelihood

    def finish(self, held_out: Tensor) -> None:
        """Without validation the average is kept, and has yet to be calibrated."""
        if self.stale_checks == UNCHECKED:
            calibrate(self.averaged, *_held_out(self.averaged, held_out)[:2])

    def chosen(self) -> Conditionals:
        return self.averaged if self.stale_checks == UNCHECKED else self.best
