"""The LightningModule of a table's conditionals: each cell's distribution given any of the others."""

import copy
from typing import Any

import torch
from lightning.pytorch import Callback
from torch import Tensor

from ddde.density import sizing
from ddde.density.conditionals import Conditionals, robust
from ddde.density.head_calibration import calibrate
from ddde.density.soap import SHORT_MEMORY, Soap
from ddde.preparation.prepared import PreparedTable
from ddde.training import schedules
from ddde.training.averaging import Averaging, KeepBest
from ddde.training.base_module import BaseModule
from ddde.training.captured_step import Loss
from ddde.training.data.masked import Masked, MaskedHeldOut, held_out_for
from ddde.training.data.randomness import seeded

# In nats over the whole table: what one column must gain from a link to another.
LINK_PRICE = 12.0
WEIGHT_DECAY = 0.2
PATIENCE = 3


def regressions(prepared: PreparedTable, critic: bool = True) -> Conditionals:
    """Return conditionals sized to the rows, that start as their Gaussian regressions."""
    rows = len(prepared.train)
    generator = torch.Generator().manual_seed(prepared.seed)
    with seeded(prepared.seed):
        network = Conditionals(
            prepared.layout,
            prepared.schema.missing_levels,
            knots=sizing.KNOTS if critic else 0,
            **sizing.conditionals_settings(rows),
        )
        chosen = torch.randperm(rows, generator=generator)[: sizing.INITIALISATION_ROWS]
        network.initialise(prepared.train[chosen], generator)
    return network


@torch.no_grad()
def _likelihood(network: Conditionals, held_out: MaskedHeldOut) -> Tensor:
    """Return the mean robust log-likelihood of a held-out cell."""
    rows, uniform, shown = held_out
    outputs = network(rows, network.known(rows) & shown)
    return robust(*network.log_probs(outputs, network.layout.jitter(rows, uniform))).mean()


class ConditionalsModule(BaseModule):
    """Maximises the likelihood of each cell given a random part of its row.

    The weights that it starts from are kept unless training does better on the held-out rows.

    Args:
        network: The conditionals to start from.
        refresh: The steps between updates of SOAP's eigenbases. With 0 the optimiser is AdamW.
        capture: Whether one GPU replays the step as a CUDA graph.
    """

    monitored = "val/conditional_nll"
    clip = 5.0
    held_out_likelihood: Tensor

    def __init__(
        self, network: Conditionals, prepared: PreparedTable, refresh: int, capture: bool = True
    ) -> None:
        super().__init__(capture)
        self.seed = prepared.seed
        self.rows = len(prepared.train)
        self.refresh = refresh
        self._held_out = held_out_for(network, prepared.validation)
        calibrate(network, self._held_out.rows, self._held_out.uniform)
        self.network.adopt(network)
        self.network.best_likelihood.copy_(_likelihood(network, self._held_out))

    def loss(self, batch: Masked) -> Loss:
        """Return minus the mean robust log-likelihood of a row's cells, plus the price of the links."""
        network = self.network.trained
        right = network.log_likelihood(network.outputs(batch.inputs), batch.targets)
        likelihood = robust(right, batch.targets.wrong).sum() / right.shape[1]
        gain = likelihood - LINK_PRICE / self.rows * network.complexity()
        return Loss(-gain, {"conditional_likelihood": gain})

    def training_step(self, batch: Masked, batch_idx: int) -> Tensor:
        return self.run_step(self.loss, batch)

    def validation_step(self, batch: MaskedHeldOut, batch_idx: int) -> None:
        self.held_out_likelihood = _likelihood(self.network.averaged, batch)
        self.log(self.monitored, -self.held_out_likelihood, batch_size=1)

    def configure_optimizers(self) -> Any:
        rate = sizing.conditionals_rate(self.rows)
        optimiser = Soap(self.trainable(), rate, WEIGHT_DECAY, SHORT_MEMORY, self.refresh)
        return self.optimisation(optimiser, schedules.trapezoid(self.trainer))

    def configure_callbacks(self) -> list[Callback]:
        return [Averaging(), KeepBest(PATIENCE)]

    def finalise(self) -> Conditionals:
        """Return the chosen weights on the CPU, calibrated on the held-out rows."""
        network: Conditionals = copy.deepcopy(self.network.chosen).cpu().float()
        calibrate(network, self._held_out.rows, self._held_out.uniform)
        return network
