"""Callbacks that draw the density and measure detection as training goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from scipy.stats import rankdata
from torchmetrics.functional.classification import binary_auroc, binary_roc

from ddde.arrays import Array
from ddde.model.fitted import FittedModel
from ddde.reports import density_plots, detection_plots, figures
from ddde.training import tracking

FINAL = "final"
DENSITY_AUROC = "test/density_auroc"


def _ranked(scores: Array, labels: Array) -> tuple[torch.Tensor, torch.Tensor]:
    # torchmetrics passes scores outside [0, 1] through a sigmoid, which ties all the large ones.
    return torch.as_tensor(rankdata(scores) / len(scores)), torch.tensor(labels, dtype=torch.long)


def auroc(scores: Array, labels: Array) -> float:
    """The chance that an anomaly outscores a normal row; NaN if either kind is absent."""
    if labels.all() or not labels.any():
        return float("nan")
    return float(binary_auroc(*_ranked(scores, labels)))


class Periodic(Callback):
    """Calls :meth:`report` on the first rank, a few times over a fit and with the final model.

    Args:
        share_data: Whether pictures made from a user's own files may go to W&B.
    """

    times = 5

    def __init__(self, folder: Path, share_data: bool = False) -> None:
        self.folder = folder
        self.share_data = share_data

    def is_due(self, trainer: Trainer) -> bool:
        epoch = trainer.current_epoch + 1
        last = max(trainer.max_epochs or 1, 1)
        return epoch < last and epoch % max(last // self.times, 1) == 0

    @contextmanager
    def model_now(self, module: Any) -> Iterator[FittedModel]:
        was_training = module.density.training
        yield FittedModel(module.learned.schema, module.density.eval())
        module.density.train(was_training)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and self.is_due(trainer):
            stage = f"epoch-{trainer.current_epoch + 1:04d}"
            with self.model_now(pl_module) as model:
                self.report(trainer, model, pl_module.data, stage)

    def report(self, trainer: Trainer, model: FittedModel, data: Any, stage: str) -> None:
        raise NotImplementedError

    def publish(self, trainer: Trainer, data: Any, pictures: dict[str, Path]) -> None:
        if self.share_data or not data.private:
            tracking.log_pictures(trainer, pictures)


class ContourCallback(Periodic):
    """Contours of a density over two numbers, as PNG files and in W&B."""

    def report(self, trainer: Trainer, model: FittedModel, data: Any, stage: str) -> None:
        if density_plots.is_planar(model.schema):
            prepared = data.prepared
            path = self.folder / f"contour-{stage}.png"
            if truth := getattr(data, "truth", None):
                figure = density_plots.beside_truth(model, truth.score_samples)
            else:
                figure = density_plots.plane(model, prepared.validation_values, prepared.unit_cube)
            figures.save(figure, path)
            self.publish(trainer, data, {"contour": path})


class AurocCallback(Periodic):
    """AUROC on labelled held-out rows, with the ROC curve, score histograms and extreme images.

    It only watches: nothing is chosen by it, unless a callback of the user's monitors it.
    """

    value: float | None = None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """While training, rows rank by -log p. Only the finished model has its anomaly score."""
        module: Any = pl_module
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        watched = any(getattr(each, "monitor", None) == DENSITY_AUROC for each in callbacks)
        monitored = module.data.prepared.monitored
        if monitored is not None and (watched or self.is_due(trainer)):
            values, labels = monitored
            with self.model_now(module) as model:
                value = auroc(model.evaluate(values).score, labels)
            module.log(DENSITY_AUROC, value)
        super().on_train_epoch_end(trainer, pl_module)

    def report(self, trainer: Trainer, model: FittedModel, data: Any, stage: str) -> None:
        if data.prepared.monitored is None:
            return
        values, labels = data.prepared.monitored
        scores = model.evaluate(values).score
        self.value = auroc(scores, labels)
        if np.isnan(self.value):
            return
        if stage == FINAL:
            for logger in trainer.loggers:
                logger.log_metrics({"test/auroc": self.value}, trainer.global_step)
        false_alarms, recall, _ = binary_roc(*_ranked(scores, labels))
        drawn = {
            "roc": detection_plots.roc(false_alarms.numpy(), recall.numpy(), self.value),
            "scores": detection_plots.histograms(
                {"normal": scores[~labels], "anomalous": scores[labels]}
            ),
        }
        if shape := data.prepared.image_shape:
            order = np.argsort(scores)
            extremes = {"most typical": values[order[:10]], "least typical": values[order[:-11:-1]]}
            drawn["extremes"] = detection_plots.image_rows(extremes, shape)
        paths = {name: self.folder / f"{name}.png" for name in drawn}
        for name, figure in drawn.items():
            figures.save(figure, paths[name])
        self.publish(trainer, data, paths)
