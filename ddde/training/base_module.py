"""What the density's and the classifier's LightningModules share."""

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ddde.errors import InputError
from ddde.model import migrations
from ddde.training.data.randomness import derived_seed

DIVERGED_LOSS = 1e8
DESCRIPTION = "description"
MakeOptimizer = Callable[[Iterable], Optimizer]  # type: ignore[type-arg]
MakeScheduler = Callable[[Optimizer], LRScheduler]


class BaseModule(LightningModule):
    """Builds its networks once it has seen the data, and takes its rate and dropout seed from the step.

    Attributes:
        own: The objects that the user gave, by argument. A checkpoint holds only their names.
        monitored: The metric that a scheduler such as ``ReduceLROnPlateau`` follows.
    """

    settings: Any
    monitored: str

    def __init__(self, **own: Any) -> None:
        super().__init__()
        self.own = {name: given for name, given in own.items() if not isinstance(given, str | None)}
        self.seed = 0
        self._lacking: list[str] = []
        self._process = os.getpid()
        self._scheduled = 0

    def description(self) -> dict[str, Any]:
        """Plain data and tensors from which :meth:`rebuild` makes the networks again."""
        raise NotImplementedError

    def rebuild(self, description: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["ddde"] = migrations.stamped(self.description() | {"own": list(self.own)})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrations.upgrade_checkpoint(checkpoint)
        description = checkpoint["ddde"]
        self._lacking = [name for name in description.get("own", ()) if name not in self.own]
        self.rebuild(description)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        state = super().state_dict(*arguments, **options)
        # Under ddp_notebook or ddp_spawn this is all that returns to the user's process.
        if os.getpid() != self._process and self.trainer.state.finished:
            torch.save(self.description(), stored := io.BytesIO())
            state[DESCRIPTION] = torch.frombuffer(bytearray(stored.getvalue()), dtype=torch.uint8)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any
    ) -> Any:
        if DESCRIPTION in state_dict:
            stored = io.BytesIO(state_dict[DESCRIPTION].cpu().numpy().tobytes())
            self.rebuild(torch.load(stored, weights_only=True))
            state_dict = {name: value for name, value in state_dict.items() if name != DESCRIPTION}
        return super().load_state_dict(state_dict, *arguments, **options)

    def configure_callbacks(self) -> list[Any]:
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging | StochasticWeightAveraging):
                raise InputError(
                    f"{type(callback).__name__} cannot be used: it copies the networks before "
                    f"{type(self).__name__} has built them, and the module does its own averaging."
                )
        return []

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return (
            batch
            if device.type == "cpu"
            else super().transfer_batch_to_device(batch, device, dataloader_idx)
        )

    def optimisers(
        self, networks: Sequence[nn.Module], built_in: Callable[[list[list[Tensor]]], Optimizer]
    ) -> Any:
        """The user's optimiser and scheduler where given.

        Only ``built_in`` alone gets the step's rates. It makes a group of each network's parameters.
        """
        if self._lacking:
            raise InputError(
                f"This run had your own {self._lacking[0]}; pass it again to go on training."
            )
        groups = [trainable(network) for network in networks]
        own = self.own.get("optimizer")
        optimiser = own([*chain(*groups)]) if own else built_in(groups)
        self._scheduled = 0 if "optimizer" in self.own else id(optimiser)
        if "scheduler" not in self.own:
            return optimiser
        scheduler = {"scheduler": self.own["scheduler"](optimiser), "monitor": self.monitored}
        return {"optimizer": optimiser, "lr_scheduler": scheduler}

    def learning_rates_now(self) -> list[float]:
        """Return the rate of each group of the built-in optimiser at this step."""
        raise NotImplementedError

    def decayed(self) -> float:
        return float(self.settings.decay ** (self.current_epoch // self.settings.decay_epochs))

    def adam(self, parameters: list[Any], rate: float, weight_decay: float = 0.0) -> Optimizer:
        # Lightning cannot clip gradients for a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        betas = tuple(self.settings.adam_betas)
        return torch.optim.Adam(parameters, rate, betas, weight_decay=weight_decay, fused=fused)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        part = batch_idx % self.trainer.accumulate_grad_batches
        seed = derived_seed(self.seed, 2, self.global_step, self.global_rank) + part
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        optimiser = self.trainer.optimizers[0]
        if id(optimiser) == self._scheduled and not self.trainer.lr_scheduler_configs:
            for group, rate in zip(optimiser.param_groups, self.learning_rates_now(), strict=True):
                group["lr"] = rate

    def log_training(self, metrics: Mapping[str, Tensor]) -> None:
        """Logging costs as much as a small step, so it waits until a logger or a monitor will look."""
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        due = every and (self.global_step + 1) % every == 0
        if (
            metrics
            and self.trainer.training
            and (due or self.global_step == 0 or self.trainer.is_last_batch)
        ):
            self.log_dict(
                {f"train/{name}": value.mean() for name, value in metrics.items()},
                batch_size=1,
                sync_dist=True,
            )

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (
            batch_idx + 1 == self.trainer.num_training_batches
            or self.global_step == self.trainer.max_steps
        ):
            weights = torch.stack([parameter.detach().sum() for parameter in self.parameters()])
            loss = self.trainer.strategy.reduce(outputs["loss"].float() + 0 * weights.sum())
            if not loss.abs() < DIVERGED_LOSS:
                raise InputError(
                    f"The loss diverged by step {self.global_step}; lower --model.learning_rate."
                )

    def evaluated_loader(self) -> Any:
        run = self.trainer
        loader = (
            run.test_dataloaders
            if run.testing
            else run.predict_dataloaders
            if run.predicting
            else run.val_dataloaders
        )
        if isinstance(loader, list | tuple) and len(loader) == 1:
            return loader[0]
        return loader


def trainable(network: nn.Module) -> list[Tensor]:
    return [each for each in network.parameters() if each.requires_grad]
