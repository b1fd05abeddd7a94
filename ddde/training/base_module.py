"""What the three LightningModules share: how a step is taken, and how a run is stored."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import (
    LearningRateFinder,
    StochasticWeightAveraging,
    WeightAveraging,
)
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ddde.errors import InputError
from ddde.model import migrations
from ddde.training.averaging import AveragedNetwork
from ddde.training.captured_step import CapturedStep, Loss
from ddde.training.data.batches import StepBatches
from ddde.training.data.randomness import derived_seed, seed_device
from ddde.training.handover import Handover
from ddde.training.schedules import Schedule
from ddde.training.training_log import RunningMeans

DIVERGED_LOSS = 1e8
GRAPH_DEVICE = "cuda"
GRADIENT_HOOKS = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)
MakeOptimizer = Callable[[Iterable], Optimizer]  # type: ignore[type-arg]
MakeScheduler = Callable[[Optimizer], LRScheduler]


def _receive(module: "BaseModule", *_: Any) -> None:
    if description := module.handover.take():
        module.rebuild(description)


class BaseModule(LightningModule):
    """Trains one ``network`` with one optimiser. A subclass hands its loss to :meth:`run_step`.

    Attributes:
        own: The objects that the user gave, by argument. A checkpoint holds only their names.
        monitored: The metric that a scheduler such as ``ReduceLROnPlateau`` follows.
        clip: The largest norm of a gradient, unless the Trainer sets its own.
        was_captured, step_note: Whether the last fit's step was captured and, on a GPU, a sentence on why.
    """

    settings: Any
    monitored: str
    clip: float | None = None

    def __init__(self, capture: bool = True, **own: Any) -> None:
        super().__init__()
        self.own = {name: given for name, given in own.items() if not isinstance(given, str | None)}
        self.network: AveragedNetwork[Any] = AveragedNetwork()
        self.capture = capture
        self.seed = 0
        self.was_captured = False
        self.step_note: str | None = None
        self.handover = Handover()
        self.register_load_state_dict_pre_hook(_receive)  # type: ignore[no-untyped-call]
        self._captured: CapturedStep | None = None
        self._means = RunningMeans()
        self._lacking: list[str] = []
        self._seeks_rate = False

    def setup(self, stage: str) -> None:
        trainer: Any = self.trainer
        if trainer.precision in ("16-true", "bf16-true"):
            raise InputError(
                f"precision {trainer.precision!r} is too coarse for a density; use bf16-mixed or 32-true."
            )
        for callback in trainer.callbacks:
            if isinstance(callback, WeightAveraging | StochasticWeightAveraging):
                raise InputError(
                    f"{type(callback).__name__} cannot be used: "
                    f"{type(self).__name__} does its own averaging."
                )
        self._seeks_rate = any(isinstance(each, LearningRateFinder) for each in trainer.callbacks)

    # The step.

    def run_step(self, loss: Callable[[Any], Loss], batch: Any) -> Tensor:
        """Return the batch's loss. A captured step has by then also updated the weights."""
        value, logged = self._captured(loss, batch) if self._captured else loss(batch)
        self._means.add(logged)
        if self._seeks_rate:
            # Lightning's search ends once the loss is four times its best, and so needs a positive one.
            value = value + (softplus(value) - value).detach()
        return value

    def _eager_because(self) -> str | None:
        """Return what a graph could not replay of this fit, if anything."""
        trainer: Any = self.trainer
        loader = trainer.train_dataloader
        watches_gradients = any(
            getattr(type(callback), hook) is not getattr(Callback, hook)
            for callback in trainer.callbacks
            for hook in GRADIENT_HOOKS
        )
        causes = {
            "capture is off": not self.capture,
            "it has your own parts": self.has_own_parts,
            "its batches may vary in shape": not isinstance(loader, StepBatches) or self.streams,
            "it runs under DDP": trainer.strategy.launcher or trainer.world_size > 1,
            "gradients are accumulated": trainer.accumulate_grad_batches > 1,
            "the Trainer clips gradients": trainer.gradient_clip_val,
            "a callback watches gradients": watches_gradients or self._seeks_rate,
            f"its precision is {trainer.precision}": trainer.precision in ("16-mixed", "64-true"),
        }
        return next((cause for cause, holds in causes.items() if holds), None)

    @property
    def has_own_parts(self) -> bool:
        """Whether any of the step is a user's code, which may do what a graph cannot replay."""
        return bool(self.own) or not type(self).__module__.startswith("ddde.")

    @property
    def streams(self) -> bool:
        """Whether batches come from a table that memory does not hold."""
        return False

    def on_train_start(self) -> None:
        self._captured = None
        self._means = RunningMeans()
        self.was_captured = False
        if self.device.type != GRAPH_DEVICE:
            return
        if cause := self._eager_because():
            self.step_note = f"The step ran eagerly, because {cause}."
        else:
            self._captured = CapturedStep(self.trainer.optimizers[0], self.clip)

    def on_train_end(self) -> None:
        if self._captured and self._captured.fault:
            self.step_note = f"The step ran eagerly, because capture failed: {self._captured.fault}"
        elif self._captured:
            self.was_captured = True
            self.step_note = "The step was replayed as a CUDA graph."
        self._captured = None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout then follows from the step alone, as the batches do.
        part = batch_idx % self.trainer.accumulate_grad_batches
        seed = derived_seed(self.seed, 2, self.global_step, self.global_rank)
        seed_device(seed + part, self.device)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if device.type == "cpu":
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def optimizer_zero_grad(self, *arguments: Any, **options: Any) -> None:
        if not self._captured:
            super().optimizer_zero_grad(*arguments, **options)

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        if not self._captured:
            super().backward(loss, *arguments, **options)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.clip and not self.trainer.gradient_clip_val:
            parameters = [each for group in optimizer.param_groups for each in group["params"]]
            nn.utils.clip_grad_norm_(parameters, self.clip, foreach=True)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        if self._captured:
            optimizer_closure()
        else:
            optimizer.step(closure=optimizer_closure)

    def on_validation_model_zero_grad(self) -> None:
        # A graph goes on writing to the gradients that it recorded.
        if not self._captured:
            super().on_validation_model_zero_grad()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._log_training()
        self._refuse_divergence(outputs, batch_idx)

    def _log_training(self) -> None:
        """Logging costs as much as a small step, so it waits until a logger or a monitor will look."""
        trainer: Any = self.trainer
        every = trainer.log_every_n_steps
        is_due = every and self.global_step % every == 0
        if not (is_due or self.global_step == 1 or trainer.is_last_batch):
            return
        gradients = [each.grad for each in self.trainable() if each.grad is not None]
        values = self._means.take() | {"gradient_norm": nn.utils.get_total_norm(gradients)}
        named = {f"train/{name}": value for name, value in values.items()}
        self.log_dict(named, batch_size=1, sync_dist=True)
        self.log("train/learning_rate", trainer.optimizers[0].param_groups[0]["lr"], batch_size=1)

    def _refuse_divergence(self, outputs: Any, batch_idx: int) -> None:
        """Looking at the loss waits for the device, so it is done once an epoch."""
        trainer = self.trainer
        ends_epoch = batch_idx + 1 == trainer.num_training_batches
        if self._seeks_rate or not (ends_epoch or self.global_step == trainer.max_steps):
            return
        size = nn.utils.get_total_norm(self.trainable())
        loss = outputs["loss"].float().where(size.isfinite(), torch.nan)
        if not trainer.strategy.reduce(loss).abs() < DIVERGED_LOSS:
            self.on_divergence()

    def on_divergence(self) -> None:
        raise InputError(
            f"The loss diverged by step {self.global_step}; lower --model.learning_rate."
        )

    # The optimiser.

    def trainable(self) -> list[Tensor]:
        return [each for each in self.network.trained.parameters() if each.requires_grad]

    def adam(self, rate: float, weight_decay: float = 0.0) -> Optimizer:
        # Lightning cannot clip gradients for a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        betas = tuple(self.settings.adam_betas)
        group = {"params": self.trainable()}
        return torch.optim.Adam([group], rate, betas, weight_decay=weight_decay, fused=fused)

    def optimisation(self, optimiser: Optimizer, schedule: Schedule) -> Any:
        """Return what ``configure_optimizers`` does. A user's optimiser or scheduler turns the schedule off."""
        if self._lacking:
            raise InputError(
                f"This run had your own {self._lacking[0]}; pass it again to go on training."
            )
        if "optimizer" in self.own:
            optimiser = self.own["optimizer"](self.trainable())
        if "scheduler" in self.own:
            config = {"scheduler": self.own["scheduler"](optimiser), "monitor": self.monitored}
            return {"optimizer": optimiser, "lr_scheduler": config}
        if "optimizer" in self.own:
            return optimiser
        return {"optimizer": optimiser, "lr_scheduler": schedule.config(optimiser)}

    # Checkpoints.

    def description(self) -> dict[str, Any]:
        """Return the plain data and tensors from which :meth:`rebuild` makes the network again."""
        return {}

    def rebuild(self, description: dict[str, Any]) -> None:
        """Make the network of a :meth:`description`, for its weights to be loaded into."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["ddde"] = migrations.stamped(self.description() | {"own": list(self.own)})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrations.upgrade_checkpoint(checkpoint)
        description = checkpoint["ddde"]
        self._lacking = [name for name in description.get("own", ()) if name not in self.own]
        self.rebuild(description)

    def on_fit_end(self) -> None:
        if self.handover.is_due(self.trainer):
            self.handover.leave(self.description())
