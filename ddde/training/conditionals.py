"""Training a table's conditionals beside its density."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ddde.density import sizing
from ddde.density.conditionals import Conditionals, Inputs, Targets, robust
from ddde.density.features import FLOAT32_LIMIT, Layout
from ddde.density.head_calibration import calibrate
from ddde.training.averaging import UNCHECKED, AveragedNetwork
from ddde.training.data.randomness import Draws, derived_seed
from ddde.training.paired import PairedDataModule

HELD_OUT_CELLS = 20_000
# In nats over the whole table: what one column must gain from heeding another.
PRICE = 12.0
# Batches are prepared this many at once, and each mask then serves this many of them.
PREPARED_TOGETHER = 16
MASK_USES = 4
PATIENCE = 3


def _shown(draws: Tensor) -> Tensor:
    """Say which cells the network may see, (rows, cells), from uniforms (rows, cells + 1).

    Most rows lose few cells, as most questions do, but some lose all and some none.
    """
    return draws[:, 1:] >= 1.1 * draws[:, :1] ** 2 - 0.05


class Batch(NamedTuple):
    """One training step's masked inputs, and the targets whose likelihood it maximises."""

    inputs: Inputs
    targets: Targets


def _split(parts: Any, size: int, dim: int) -> list[Any]:
    """A named tuple of tensors as one such tuple for every ``size`` rows."""
    pieces = (_split(p, size, dim) if isinstance(p, tuple) else p.split(size, dim) for p in parts)
    return [type(parts)(*each) for each in zip(*pieces, strict=True)]


class MaskedBatches:
    """Random rows with some cells hidden. A batch depends only on the seed, the rank and its number.

    All the work that needs no weights is done for several batches at once, which costs little more
    than for one. Inputs are exact; only the targets are spread over their resolution.
    """

    def __init__(self, network: Conditionals, rows: Tensor, seed: int, rank: int) -> None:
        self.network = network
        self.rows = rows.to(network.edges)
        self.seed = seed
        self.rank = rank
        self.size = sizing.conditionals_batch(len(rows), network.cells)
        self._prepared: dict[int, Batch] = {}

    def __getitem__(self, number: int) -> Batch:
        if number not in self._prepared:
            first = number - number % PREPARED_TOGETHER
            self._prepared = dict(enumerate(self._prepare(first), first))
        return self._prepared[number]

    @torch.no_grad()
    def _prepare(self, first: int) -> list[Batch]:
        network = self.network
        count = self.size * PREPARED_TOGETHER
        draws = Draws(derived_seed(self.seed, 3, first, self.rank), network.device)
        x = self.rows[draws.evenly(len(self.rows), count)]
        # Each pattern of hidden cells costs a matrix inverse, so it serves several batches.
        shown = _shown(draws.uniform(count // MASK_USES, network.cells + 1)).repeat(MASK_USES, 1)
        inputs = network.inputs(x, network.known(x) & shown)
        targets = network.targets(network.layout.jitter(x, draws.uniform(*x.shape)))
        return [*map(Batch, _split(inputs, self.size, 1), _split(targets, self.size, -1))]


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
    shown = _shown(torch.rand(len(x), network.cells + 1, generator=generator)).to(x.device)
    outputs = network(x, network.known(x) & shown)
    return robust(*network.log_probs(outputs, network.layout.jitter(x, uniform))).mean()


class ConditionalsTraining(AveragedNetwork[Conditionals]):
    """The conditionals under training. Whichever weights are chosen are calibrated on held-out rows."""

    def __init__(self, network: Conditionals) -> None:
        super().__init__(network, PATIENCE)
        self.batches: MaskedBatches | None = None

    @classmethod
    def start(cls, data: PairedDataModule, critic: bool) -> Self:
        """Start from Gaussian regressions, which stay unless training does better on the held-out rows."""
        generator = torch.Generator().manual_seed(data.seed)
        rows = len(data.train)
        network = Conditionals(
            Layout(data.layout.features),
            data.schema.missing_levels,
            knots=sizing.KNOTS * critic,
            **sizing.conditionals_settings(rows),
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

    def objective(self, number: int) -> Tensor:
        """Return the mean robust log-likelihood of a row's cells in one batch, less the price of the links.

        The price of the links between columns is set against the likelihood of the whole table.
        """
        assert self.batches is not None
        batch = self.batches[number]
        network = self.trained
        right = network.log_likelihood(network.outputs(batch.inputs), batch.targets)
        likelihood = robust(right, batch.targets.wrong).sum() / right.shape[1]
        return likelihood - PRICE / len(self.batches.rows) * network.complexity()

    def validate(self, held_out: Tensor, agreed: Callable[[bool], bool]) -> Tensor:
        """Return the average's held-out likelihood, and keep and calibrate it if it is the best."""
        likelihood = _likelihood(self.averaged, held_out)
        if self.check(likelihood, agreed):
            calibrate(self.best, *_held_out(self.best, held_out)[:2])
        return likelihood

    def finish(self, held_out: Tensor) -> None:
        """Keep the best weights. Without validation that is the average, which has yet to be calibrated."""
        if self.stale_checks == UNCHECKED:
            calibrate(self.averaged, *_held_out(self.averaged, held_out)[:2])
