"""Which of a fit's networks train at a step, and when the fit stops.

The density and the conditionals share one optimiser. Each spreads its own number of steps evenly
over the other's, and rests once its held-out likelihood has stopped rising.
"""

from typing import Any

from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn

from ddde.training.base_module import trainable
from ddde.training.networks import Networks


def must_go_on(trainer: Any) -> bool:
    """Say whether the user's own minimum, or own callback, overrules the built-in patience."""
    too_few_epochs = trainer.current_epoch < (trainer.min_epochs or 0)
    too_few_steps = trainer.global_step < (trainer.min_steps or 0)
    stops_itself = any(isinstance(callback, EarlyStopping) for callback in trainer.callbacks)
    return too_few_epochs or too_few_steps or stops_itself


def learning(trainer: Any, networks: Networks) -> list[bool]:
    """Say whether the density, and then any conditionals, are still to be trained."""
    told = must_go_on(trainer)
    streams = networks.data.stream is not None
    density = bool(trainable(networks.trained)) and (told or streams or networks.averaged.improving)
    return [density, *(told or each.improving for each in networks.learners[1:])]


class Turn:
    """One optimiser step. ``steps`` has each network's own step number, or None if it rests."""

    def __init__(self, trainer: Any, networks: Networks) -> None:
        self.networks = networks
        paces = networks.data.paces
        share = trainer.limit_train_batches
        if trainer.max_steps > 0 or isinstance(share, int) or share < 1:
            paces = 1, 1
        self.steps: list[int | None] = [None, None]
        for place, active in enumerate(learning(trainer, networks)):
            now = trainer.global_step * paces[place] // max(paces)
            after = (trainer.global_step + 1) * paces[place] // max(paces)
            self.steps[place] = now if active and after > now else None

    def _resting(self) -> list[nn.Module]:
        pairs = zip(self.networks.learners, self.steps, strict=False)
        return [each.trained for each, step in pairs if step is None]

    def loss(self, gains: list[Tensor]) -> Tensor:
        """Return minus the sum. DDP waits for a gradient from every parameter, so resting ones give zeros."""
        zeros = [0 * each.flatten()[0] for net in self._resting() for each in trainable(net)]
        return -sum([*gains, *zeros][1:], [*gains, *zeros][0])

    def clip_gradients(self, norm: float | None) -> None:
        resting = self._resting()
        for network in (each.trained for each in self.networks.learners):
            if network in resting:
                network.zero_grad()
            elif norm:
                nn.utils.clip_grad_norm_(trainable(network), norm, foreach=True)

    def average(self) -> None:
        networks = self.networks
        networks.held_out = None
        for each, step in zip(networks.learners, self.steps, strict=False):
            if step is not None:
                each.average(step, buffers=each is networks.density and bool(networks.own_network))


def stop_early(module: LightningModule, networks: Networks, likelihood: Tensor) -> None:
    """After validation, keep each network's best average, and stop if none is improving."""
    trainer = module.trainer
    is_normalised = networks.averaged.current.caveat is None
    networks.averaged.check(
        likelihood, lambda best: trainer.strategy.broadcast(best and is_normalised)
    )
    if networks.conditionals:
        found = networks.conditionals.validate(networks.data.validation, trainer.strategy.broadcast)
        module.log("val/conditional_nll", -found)
    trainer.should_stop |= not any(learning(trainer, networks))
