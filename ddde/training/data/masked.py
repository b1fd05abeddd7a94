"""The DataModule of a table's conditionals: rows with some cells hidden."""

from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from ddde.density import sizing
from ddde.density.conditionals import Conditionals, Inputs, Targets
from ddde.density.features import FLOAT32_LIMIT
from ddde.preparation.prepared import PreparedTable
from ddde.training.data.batches import BUILT_TOGETHER, StepBatches
from ddde.training.data.randomness import Draws, derived_seed

HELD_OUT_CELLS = 20_000
# Each pattern of hidden cells costs a matrix inverse, so it serves this many batches.
MASK_USES = 4


class Masked(NamedTuple):
    """One training step's masked inputs, and the targets whose likelihood it maximises."""

    inputs: Inputs
    targets: Targets


class MaskedHeldOut(NamedTuple):
    """Rows (n, d), uniforms that spread them over their resolution, and the cells shown (n, cells)."""

    rows: Tensor
    uniform: Tensor
    shown: Tensor


def _shown(draws: Tensor) -> Tensor:
    """Say which cells the network may see, (rows, cells), from uniforms (rows, cells + 1).

    Most rows lose few cells, as most questions do, but some lose all and some none.
    """
    return draws[:, 1:] >= 1.1 * draws[:, :1] ** 2 - 0.05


def _split(parts: Any, size: int, dim: int) -> list[Any]:
    """Split a tensor, or a named tuple of them, into contiguous pieces of ``size`` rows."""
    if isinstance(parts, Tensor):
        return [*torch.stack(parts.split(size, dim))]
    pieces = [_split(part, size, dim) for part in parts]
    return [type(parts)(*each) for each in zip(*pieces, strict=True)]


def held_out_for(network: Conditionals, validation: Tensor) -> MaskedHeldOut:
    """Return the same rows, uniforms and masks every time, on the network's device."""
    rows = validation[: max(HELD_OUT_CELLS // network.cells, 32)]
    rows = rows.clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).to(network.edges)
    generator = torch.Generator().manual_seed(0)
    uniform = torch.rand(rows.shape, generator=generator)
    shown = _shown(torch.rand(len(rows), network.cells + 1, generator=generator))
    return MaskedHeldOut(rows, uniform.to(rows.device), shown.to(rows.device))


class MaskedDataModule(LightningDataModule):
    """Random rows with some cells hidden. Inputs are exact, and targets are spread over their resolution.

    Args:
        network: It encodes the rows, which is the part of a step that needs no weights.
    """

    def __init__(
        self, prepared: PreparedTable, network: Conditionals, steps_per_epoch: int
    ) -> None:
        super().__init__()
        self.prepared = prepared
        self.network = network
        self.steps_per_epoch = steps_per_epoch

    def train_dataloader(self) -> StepBatches:
        trainer = self.trainer
        assert trainer is not None
        network = self.network
        rows = self.prepared.train.to(network.edges)
        size = sizing.conditionals_batch(len(rows), network.cells)
        count = size * BUILT_TOGETHER

        @torch.no_grad()
        def build(first: int) -> list[Masked]:
            seed = derived_seed(self.prepared.seed, 3, first, trainer.global_rank)
            draws = Draws(seed, network.device)
            x = rows[draws.evenly(len(rows), count)]
            shown = _shown(draws.uniform(count // MASK_USES, network.cells + 1))
            inputs = network.inputs(x, network.known(x) & shown.repeat(MASK_USES, 1))
            targets = network.targets(network.layout.jitter(x, draws.uniform(*x.shape)))
            return [*map(Masked, _split(inputs, size, 1), _split(targets, size, -1))]

        return StepBatches(build, trainer, self.steps_per_epoch)

    def val_dataloader(self) -> DataLoader[MaskedHeldOut]:
        whole: Any = [held_out_for(self.network, self.prepared.validation)]
        return DataLoader(whole, batch_size=None)
