"""What the density's and the classifier's LightningModules share."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ddde.errors import InputError
from ddde.training.batches import derived_seed

DIVERGED_LOSS = 1e8


class SteppedModule(LightningModule):
    """Takes its rate and its dropout seed from the step, and stops a diverged run."""

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return (
            batch
            if device.type == "cpu"
            else super().transfer_batch_to_device(batch, device, dataloader_idx)
        )

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def learning_rate_now(self) -> float:
        raise NotImplementedError

    def decayed(self, rate: float, factor: float, every: int) -> float:
        return rate * factor ** (self.current_epoch // every)

    def adam(self, network: nn.Module, betas: Any, weight_decay: float = 0.0) -> torch.optim.Adam:
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        # Lightning cannot clip gradients for a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        return torch.optim.Adam(
            parameters, 0.0, tuple(betas), weight_decay=weight_decay, fused=fused
        )

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        seed = derived_seed(getattr(self.data, "seed", 0), 2, self.global_step, self.global_rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.learning_rate_now()

    def should_log(self) -> bool:
        """Logging costs as much as a small step, so it happens only when the logger will write."""
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return bool(self.trainer.loggers and every and (self.global_step + 1) % every == 0)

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


@torch.no_grad()
def average_into(average: nn.Module, current: nn.Module, share: float) -> None:
    """Move the averaged weights ``share`` of the way to the current ones."""
    get_ema_multi_avg_fn(1 - share)([*average.parameters()], [*current.parameters()], None)
