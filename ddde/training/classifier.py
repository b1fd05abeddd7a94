"""The classifier of Eq. 10: a risk in which each example counts by its frozen weight."""

import copy
from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import multiclass_accuracy

from ddde.errors import InputError, check_choice, check_positive, check_shares
from ddde.model.fitted_classifier import FittedClassifier, classifier_network
from ddde.preparation.learned import Learned
from ddde.training import schedules
from ddde.training.averaging import Averaging
from ddde.training.base_module import BaseModule, MakeOptimizer, MakeScheduler
from ddde.training.captured_step import Loss
from ddde.training.data.custom_loaders import first_batches, gathered, labelled, rows_of
from ddde.training.data.randomness import seeded
from ddde.training.data.vicinity import Vicinity
from ddde.training.labelled_data import LabelledDataModule

LEARNING_RATE = 1e-3


def _classes(labels: Tensor) -> Tensor:
    """Return class indices (n,), from those or from soft labels (n, classes)."""
    return labels.argmax(1) if labels.ndim == 2 else labels


class WeightedClassifierModule(BaseModule):
    """Minimises mean(w_i * loss(f(x_i), y_i)) on batches (x, y, w), or (x, y) for equal weights.

    The weights have mean 1 over the whole training set and are never renormalised in a batch, so
    batch size and device count do not change them. Evaluation uses Polyak-averaged parameters.

    Args:
        classifier: Any network from inputs to logits. By default, a perceptron sized to the data.
        hidden: That perceptron's hidden widths.
        dropout: Dropout after each of its hidden layers.
        label_smoothing: The share of each target spread over all classes.
        confidence_penalty: The reward for the entropy of a prediction.
        learning_rate: Adam's.
        adam_betas: Adam's.
        decay: The factor on the rate after every ``decay_epochs``.
        decay_epochs: See ``decay``.
        polyak: The memory of the averaged parameters.
        optimizer: Makes your own from the parameters, in place of Adam.
        scheduler: Makes your own from the optimiser. It steps after each epoch.
        local_spread, isotropic_spread: Train on draws from a density around each example, with these
            spreads towards its class's neighbours and in every direction; see docs/classifier.md.
        schedule: ``trapezoid`` lets the rate fall to zero over the fit, in place of ``decay``.
        capture: Whether one GPU replays the step as a CUDA graph.
    """

    monitored = "val/error"

    def __init__(
        self,
        classifier: nn.Module | None = None,
        hidden: tuple[int, ...] = (512, 512),
        dropout: float = 0.0,
        label_smoothing: float = 0.0,
        confidence_penalty: float = 0.0,
        learning_rate: float = LEARNING_RATE,
        adam_betas: tuple[float, float] = (0.9, 0.999),
        decay: float = 0.97,
        decay_epochs: int = 2,
        polyak: float = 0.999,
        optimizer: MakeOptimizer | None = None,
        scheduler: MakeScheduler | None = None,
        local_spread: float = 0.0,
        isotropic_spread: float = 0.0,
        schedule: Literal["staircase", "trapezoid"] = "staircase",
        capture: bool = True,
    ) -> None:
        super().__init__(capture, optimizer=optimizer, scheduler=scheduler)
        if optimizer is not None and learning_rate != LEARNING_RATE:
            raise InputError(
                "learning_rate has no effect beside your own optimizer; give only one of them."
            )
        check_positive(
            hidden=hidden, learning_rate=learning_rate, decay=decay, decay_epochs=decay_epochs
        )
        check_shares(
            dropout=dropout, label_smoothing=label_smoothing, adam_betas=adam_betas, polyak=polyak
        )
        check_choice("schedule", schedule, ("staircase", "trapezoid"))
        if not (local_spread >= 0 and isotropic_spread >= 0):
            raise InputError("local_spread and isotropic_spread cannot be negative.")
        self.save_hyperparameters(ignore=["classifier", "optimizer", "scheduler"], logger=False)
        self.settings = self.hparams
        self.sizes: list[int] | None = None
        self.learned: Learned | None = None
        self._evaluated: list[Tensor] = []
        self._vicinity: Vicinity | None = None
        if classifier is not None:
            self.adopt(classifier)

    @property
    def has_own_parts(self) -> bool:
        return super().has_own_parts or self.sizes is None

    def adopt(self, classifier: nn.Module) -> None:
        self.network.adopt(classifier, keeps_best=False)

    def _build(self, sizes: list[int]) -> None:
        with seeded(self.seed):
            self.sizes = sizes
            self.adopt(classifier_network(sizes, self.settings.dropout))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        spreads = self.settings.local_spread, self.settings.isotropic_spread
        self._vicinity = None
        if not isinstance(data, LabelledDataModule):
            if not self.network.is_built and stage == "fit":
                raise InputError("With your own loader, pass the network too: classifier=....")
            self.seed = torch.initial_seed() % 2**32
            if stage == "fit" and any(spreads):
                self._vicinity = self._around_loader(*spreads)
            return
        self.seed = data.seed
        data.spreads = spreads
        if self.learned and self.learned.to_json() != data.prepared.learned.to_json():
            data.follow(self.learned)
        prepared = data.prepared
        self.learned = prepared.learned
        if not self.network.is_built:
            self._build([prepared.train[0].shape[1], *self.settings.hidden, len(prepared.classes)])

    def _around_loader(self, local: float, isotropic: float) -> Vicinity:
        """Return the density around the first rows of a user's own loader."""
        batches = [labelled(batch)[:2] for batch in first_batches(self.trainer)]
        device = self.trainer.strategy.root_device
        pool, labels = (
            torch.cat(parts).detach().to(device) for parts in zip(*batches, strict=True)
        )
        if not pool.is_floating_point():
            raise InputError(
                f"Draws around an example need floating-point inputs; got {pool.dtype}."
            )
        return Vicinity(pool, _classes(labels), local, isotropic)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self._vicinity is None or not self.trainer.training:
            return batch
        inputs, labels, *weights = labelled(batch)
        neighbours = self._vicinity.neighbours(inputs, _classes(labels))
        return self._vicinity.drawn(inputs, neighbours), labels, *weights

    def description(self) -> dict[str, Any]:
        return {"sizes": self.sizes} | (self.learned or Learned(None)).to_json()

    def rebuild(self, description: dict[str, Any]) -> None:
        if description["schema"]:
            self.learned = Learned.from_json(description)
        if not self.network.is_built:
            if not description["sizes"]:
                raise InputError(
                    "This checkpoint has your own classifier; pass one like it: classifier=...."
                )
            self._build(description["sizes"])

    def model(self) -> FittedClassifier:
        """Return the averaged network with its schema and classes."""
        learned = self.learned
        if not (learned and learned.schema and learned.classes):
            raise InputError(
                "This module was not trained on a DataModule of ddde.training; call it directly."
            )
        network = copy.deepcopy(self.network.averaged).cpu().eval()
        return FittedClassifier(
            learned.schema, learned.classes, network, self.sizes, learned.images
        )

    def forward(self, x: Tensor) -> Tensor:
        """Logits from the averaged parameters."""
        return self.network.averaged.eval()(x)  # type: ignore[no-any-return]

    def probabilities(self, x: Tensor) -> Tensor:
        """p(y | x), (n, classes)."""
        return self(x).softmax(1)  # type: ignore[no-any-return]

    def risk(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """Eq. 10 with w_i = N p(x_i, y_i) / sum_j p(x_j, y_j)."""
        losses = cross_entropy(
            logits.float(), labels, reduction="none", label_smoothing=self.settings.label_smoothing
        )
        if self.settings.confidence_penalty:
            log_p = logits.float().log_softmax(1)
            losses = losses + self.settings.confidence_penalty * (log_p.exp() * log_p).sum(1)
        return (losses if weights is None else weights.reshape(-1) * losses).mean()

    def loss(self, batch: tuple[Tensor, ...]) -> Loss:
        inputs, labels, *weights = labelled(batch)
        risk = self.risk(self.network.trained(inputs), labels, *weights)
        return Loss(risk, {"risk": risk})

    def training_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> Tensor:
        return self.run_step(self.loss, batch)

    def configure_optimizers(self) -> Any:
        settings = self.settings
        if settings.schedule == "trapezoid":
            schedule = schedules.trapezoid(self.trainer)
        else:
            schedule = schedules.staircase(self.trainer, settings.decay, settings.decay_epochs)
        return self.optimisation(self.adam(settings.learning_rate), schedule)

    def configure_callbacks(self) -> list[Callback]:
        return [Averaging(self.settings.polyak, buffers=True)]

    def predict_step(self, batch: tuple[Tensor, ...], batch_idx: int = 0) -> Tensor:
        return self(rows_of(batch)).argmax(1)  # type: ignore[no-any-return]

    def validation_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> None:
        self._evaluated.append(self.predict_step(batch) != labelled(batch)[1])

    test_step = validation_step

    def _report(self, stage: str) -> None:
        wrong = torch.cat(self._evaluated)
        self._evaluated = []
        self.log(f"{stage}/error", gathered(self.trainer, wrong).float().mean())

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")


def error_rate(logits: Tensor, labels: Tensor) -> float:
    return 1 - float(
        multiclass_accuracy(logits.argmax(1), labels, logits.shape[1], average="micro")
    )
