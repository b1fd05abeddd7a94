"""``ddde benchmark label-noise``: density weights against flipped labels, beside ERM and cleanlab."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from lightning.pytorch import Callback, LightningModule, Trainer

from ddde.api import example_weights
from ddde.arrays import Array
from ddde.benchmarks.bench import Bench
from ddde.preparation.labels import PreparedLabels
from ddde.training.callbacks import auroc
from ddde.training.classifier import WeightedClassifierModule, error_rate
from ddde.training.labelled_data import ImageSetDataModule, LabelledDataModule
from ddde.training.trainer import train_quietly

METHODS = ("ERM", "ERM, stopped early", "cleanlab", "DDDE weights")
EPOCHS = 24
QUICK_ROWS = 20_000
NOISES: dict[str, tuple[float, tuple[int, int] | None]] = {
    "0% flipped": (0.0, None),
    "20% flipped": (0.2, None),
    "40% flipped": (0.4, None),
    "40% of 9 marked 7": (0.4, (9, 7)),
}
PATIENCE = 5
# cleanlab needs out-of-fold probabilities from networks that have not yet memorised the noise.
CLEANLAB_FOLDS = 4
CLEANLAB_EPOCHS = 4


class _StopEarly(Callback):
    """Ends with the weights that did best on the (noisy) validation labels."""

    best: tuple[float, int, dict[str, Any]] = (np.inf, 0, {})

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (now := float(trainer.callback_metrics["val/error"])) < self.best[0]:
            self.best = (now, trainer.current_epoch, copy.deepcopy(pl_module.state_dict()))
        trainer.should_stop = trainer.current_epoch - self.best[1] >= PATIENCE

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.load_state_dict(self.best[2])


class _Fold(LabelledDataModule):
    def __init__(self, prepared: PreparedLabels) -> None:
        super().__init__(seed=prepared.seed)
        self._prepared = prepared


def _trained(
    data: LabelledDataModule, epochs: int, stops: bool = False
) -> WeightedClassifierModule:
    module = WeightedClassifierModule()
    options = {"callbacks": [_StopEarly()]} if stops else {"limit_val_batches": 0}
    train_quietly(module, data, epochs, **options)
    return module.cpu()


def _out_of_fold(data: ImageSetDataModule) -> Array:
    labelled = data.prepared
    fold = np.arange(len(labelled.labels)) % CLEANLAB_FOLDS
    probabilities = np.empty((len(fold), len(labelled.classes)))
    for held in range(CLEANLAB_FOLDS):
        part = _Fold(replace(labelled, trains=fold != held))
        module = _trained(part, CLEANLAB_EPOCHS)
        probabilities[fold == held] = module(part.prepared.validation[0]).softmax(1).numpy()
    return probabilities


def run(bench: Bench) -> None:
    def measure(set: str, noise: str, method: str, seed: int) -> dict[str, Any]:
        rows = QUICK_ROWS if bench.quick else 60_000
        stops = method == "ERM, stopped early"
        data = ImageSetDataModule(
            set, str(bench.data_root), rows, rows // 10 * stops, *NOISES[noise], seed=seed
        )
        labelled = data.prepared
        assert labelled.flipped is not None
        suspicion = None
        if method == "DDDE weights":
            check = example_weights.log_weights(example_weights.Weighting(), labelled)
            data.weights = example_weights.weights_of(example_weights.Weighting(), check, labelled)
            suspicion = -check.log_right
        elif method == "cleanlab":
            probabilities = _out_of_fold(data)
            suspicion = -get_label_quality_scores(labelled.labels, probabilities)
            data.weights = torch.as_tensor(
                ~find_label_issues(labelled.labels, probabilities, n_jobs=1)
            ).float()
        module = _trained(data, EPOCHS, stops)
        inputs, labels = labelled.test
        return {
            "error": 100 * error_rate(module(inputs), labels),
            "auroc": np.nan if suspicion is None else auroc(suspicion, labelled.flipped),
        }

    names = bench.sets(("mnist", "fashion-mnist"))
    seeds = bench.seeds(1 if bench.quick else 5)
    cells = bench.grid(measure, set=names, noise=NOISES, method=METHODS, seed=seeds).reset_index()
    cells["labels"] = cells["set"] + ", " + cells["noise"]
    table = partial(cells.pivot_table, index="labels", columns="method", sort=False)
    bench.show("Test error, %", table("error"))
    bench.show("AUROC for finding flipped labels", table("auroc"), 3)
