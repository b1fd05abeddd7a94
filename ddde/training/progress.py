"""One progress bar for a whole fit."""

import sys
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm.auto import tqdm


class Progress(Callback):
    def __init__(self, title: str = "Training", metrics: bool = True) -> None:
        self.title = title
        self.metrics = metrics

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = tqdm(
            desc=self.title,
            total=trainer.estimated_stepping_batches,
            initial=trainer.global_step,
            unit="step",
            mininterval=0.3 if sys.stderr.isatty() else 15,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shown = {k: f"{v:.3f}" for k, v in trainer.callback_metrics.items() if k.startswith("val/")}
        if "val/nll" in shown:
            shown.pop("val/unnormalised_score", None)
        self.bar.set_postfix(shown if self.metrics else {}, refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A fit without a limit has no total.
        if self.bar.total is None or self.bar.n < self.bar.total:
            self.bar.total = self.bar.n
            self.bar.set_description(f"{self.title}, stopped early", refresh=False)
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
