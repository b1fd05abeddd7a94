"""The first stage of a classifier's run: a frozen density, and the weights that it gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from ddde.api.fitting import fit_quietly
from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import beside
from ddde.model import folder, store
from ddde.model.fitted import FittedModel
from ddde.schema.columns import CategoricalColumn
from ddde.schema.schema import Schema
from ddde.schema.variables import Category
from ddde.tasks.label_noise.posterior import LabelCheck, check_labels, normalised
from ddde.training.data.options import FitOptions
from ddde.training.labelled_data import LabelledDataModule
from ddde.training.module import DDDEModule
from ddde.training.paired import PairedDataModule


@dataclass
class Weighting:
    """How the examples are weighted.

    Args:
        kind: ``posterior`` is p(x, y) / p(x), which finds wrong labels. The paper's are
            ``unconditional``, p(x, y), and ``conditional``, p(x | y) times the class prior.
        tempering: The exponent on the density; 0 gives equal weights.
        density_steps: Training steps for the paper's density; by default its 200 epochs.
        reuse: An earlier run, whose density is used instead of fitting one.
    """

    kind: Literal["posterior", "conditional", "unconditional", "none"] = "posterior"
    tempering: float = 1.0
    density_steps: int | None = None
    reuse: str | None = None


class _JointRows(PairedDataModule):
    """The classifier's training rows with the label as a last column, batched as for the toys."""

    def __init__(self, data: LabelledDataModule, steps_per_epoch: int | None) -> None:
        super().__init__(32, 64, steps_per_epoch, data.seed)
        self.source = data
        images = data.image_shape is not None
        self.options = FitOptions(images=images, unit_cube=images)

    def load(self) -> None:
        data = self.source
        inputs = Schema.plain(data.values.shape[1]) if self.options.unit_cube else data.schema
        label = Category(
            "(label)", levels=[str(i) for i in range(len(data.classes))], labels=data.classes
        )
        schema = Schema(
            [*inputs.columns, CategoricalColumn(label.column, "category")],
            [*inputs.variables, label],
        )
        rows = _with_labels(data)[data.trains]
        self.keep(schema, rows, rows[:512], rows[:0])


def _with_labels(data: LabelledDataModule) -> Array:
    return np.column_stack([data.values, data.labels.astype(data.values.dtype)])


def _paper_density(
    weighting: Weighting, data: LabelledDataModule, saved: Path | None, **training: Any
) -> FittedModel:
    conditional = weighting.kind == "conditional"
    if saved is None:
        # Four stretches, with the rate cut after each, as the toy recipe's 200 epochs have.
        steps = weighting.density_steps or 200 * (len(data.train) // 32 + 1)
        module = DDDEModule("paper", conditional=conditional, decay_epochs=1)
        return fit_quietly(
            module, _JointRows(data, max(steps // 4, 1)), 4, limit_val_batches=0, **training
        )
    model = folder.load(saved)
    labels = getattr(model.schema.variables[-1], "labels", None)
    stored, given = (
        [f.get("levels") for f in each.features] for each in (model.schema, data.schema)
    )
    same_shape = labels == data.classes and stored[:-1] == given
    if not same_shape or model.density.settings.get("conditional") != conditional:
        raise InputError(
            f"{saved} does not hold a {weighting.kind} density of these inputs and classes."
        )
    return model


def log_weights(
    weighting: Weighting,
    data: LabelledDataModule,
    saved: Path | None = None,
    keep: Path | None = None,
    **training: Any,
) -> LabelCheck:
    """Each row's log-weight before normalising. The density is read from ``saved`` or fitted.

    Args:
        keep: A folder to save the density in.
        training: Options for :func:`~ddde.api.fitting.fit_quietly`.
    """
    if weighting.kind == "none":
        return LabelCheck(np.zeros(len(data.labels)), data.labels)
    if weighting.kind != "posterior":
        model = _paper_density(weighting, data, saved, **training)
        if keep:
            folder.save(model, keep)
        return LabelCheck(
            model.log_density_up_to_constant(_with_labels(data)).clip(-1e9), data.labels
        )
    # Out-of-fold densities belong to these very rows, so their verdicts are what is kept.
    identity = {"kind": "label check"} | data.fingerprint()
    if saved is None:
        check = check_labels(data.schema, data.values, data.labels, data.trains, data.seed)
    else:
        with store.opened(saved) as (manifest, tensors):
            if any(manifest.get(key, value) != value for key, value in identity.items()):
                raise InputError(
                    f"{saved} does not hold posterior weights for these rows and labels."
                )
            check = LabelCheck(**{name: tensor.numpy() for name, tensor in tensors.items()})
    if keep:
        store.write(
            keep, identity, {name: torch.as_tensor(part) for name, part in check._asdict().items()}
        )
    return check


def apply(weighting: Weighting, check: LabelCheck, data: LabelledDataModule) -> None:
    """Give the DataModule its weights, normalised once over the whole training set."""
    # Per-class normalisers cannot be trusted in many dimensions, so each class gets its prior.
    groups = None if weighting.kind == "unconditional" else data.labels[data.trains]
    data.weights = torch.tensor(
        normalised(weighting.tempering * check.log_right[data.trains], groups)
    ).float()


def effective_size(weights: torch.Tensor) -> float:
    return float(weights.sum() ** 2 / weights.square().sum())


def suspects(
    weighting: Weighting, check: LabelCheck, data: LabelledDataModule, count: int = 1000
) -> pa.Table:
    """The most suspect rows first: at least ``count``, and every row that is more likely wrong."""
    classes = np.array(data.classes, dtype=object)
    verdicts = pd.DataFrame({"given_label": classes[data.labels]})
    if weighting.kind == "posterior":
        verdicts = verdicts.assign(
            likeliest_label=classes[check.likeliest], chance_right=np.exp(check.log_right)
        )
        count = max(count, int((verdicts["chance_right"] < 0.5).sum()))
    else:
        verdicts["weight"] = normalised(check.log_right, data.labels)
    return beside(data.names, verdicts).take(
        np.argsort(verdicts.iloc[:, -1].to_numpy(), kind="stable")[:count]
    )
