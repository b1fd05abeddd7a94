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
from ddde.preparation.labels import PreparedLabels
from ddde.preparation.prepared import PreparedTable
from ddde.schema.columns import CategoricalColumn
from ddde.schema.schema import Schema
from ddde.schema.variables import Category
from ddde.tasks.label_noise.posterior import LabelCheck, check_labels, normalised
from ddde.training.module import DDDEModule
from ddde.training.paired import PreparedDataModule

# The paper's density is batched as for its toys.
BATCH_SIZE = 32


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


def _joint_rows(labelled: PreparedLabels) -> PreparedTable:
    """Return the classifier's training rows with the label as a last column."""
    are_pixels = labelled.image_shape is not None
    inputs = Schema.plain(labelled.values.shape[1]) if are_pixels else labelled.schema
    levels = [str(index) for index in range(len(labelled.classes))]
    label = Category("(label)", levels=levels, labels=labelled.classes)
    schema = Schema(
        [*inputs.columns, CategoricalColumn(label.column, "category")], [*inputs.variables, label]
    )
    rows = _with_labels(labelled)[labelled.trains]
    more = {"source": "images", "unit_cube": True} if are_pixels else {}
    return PreparedTable.of(schema, rows, rows[:512], rows[:0], labelled.seed, **more)


def _with_labels(labelled: PreparedLabels) -> Array:
    return np.column_stack([labelled.values, labelled.labels.astype(labelled.values.dtype)])


def _paper_density(
    weighting: Weighting, labelled: PreparedLabels, saved: Path | None, **training: Any
) -> FittedModel:
    conditional = weighting.kind == "conditional"
    if saved is None:
        # Four stretches, with the rate cut after each, as the toy recipe's 200 epochs have.
        steps = weighting.density_steps or 200 * (int(labelled.trains.sum()) // BATCH_SIZE + 1)
        module = DDDEModule("paper", conditional=conditional, decay_epochs=1)
        rows = _joint_rows(labelled)
        batches = PreparedDataModule(
            rows, batch_size=BATCH_SIZE, steps_per_epoch=max(steps // 4, 1)
        )
        return fit_quietly(module, batches, 4, limit_val_batches=0, **training)
    model = folder.load(saved)
    labels = getattr(model.schema.variables[-1], "labels", None)
    stored, given = (
        [f.get("levels") for f in each.features] for each in (model.schema, labelled.schema)
    )
    same_shape = labels == labelled.classes and stored[:-1] == given
    if not same_shape or model.density.settings.get("conditional") != conditional:
        raise InputError(
            f"{saved} does not hold a {weighting.kind} density of these inputs and classes."
        )
    return model


def log_weights(
    weighting: Weighting,
    labelled: PreparedLabels,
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
        return LabelCheck(np.zeros(len(labelled.labels)), labelled.labels)
    if weighting.kind != "posterior":
        model = _paper_density(weighting, labelled, saved, **training)
        if keep:
            folder.save(model, keep)
        return LabelCheck(
            model.log_density_up_to_constant(_with_labels(labelled)).clip(-1e9), labelled.labels
        )
    # Out-of-fold densities belong to these very rows, so their verdicts are what is kept.
    identity = {"kind": "label check"} | labelled.fingerprint
    if saved is None:
        check = check_labels(
            labelled.schema,
            labelled.values,
            labelled.labels,
            labelled.trains,
            labelled.seed,
            labelled.entities,
        )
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


def weights_of(weighting: Weighting, check: LabelCheck, labelled: PreparedLabels) -> torch.Tensor:
    """Return the training rows' weights, normalised once over them all."""
    # Per-class normalisers cannot be trusted in many dimensions, so each class gets its prior.
    groups = None if weighting.kind == "unconditional" else labelled.labels[labelled.trains]
    log_weights = weighting.tempering * check.log_right[labelled.trains]
    return torch.tensor(normalised(log_weights, groups)).float()


def effective_size(weights: torch.Tensor) -> float:
    return float(weights.sum() ** 2 / weights.square().sum())


def suspects(
    weighting: Weighting, check: LabelCheck, labelled: PreparedLabels, count: int = 1000
) -> pa.Table:
    """The most suspect rows first: at least ``count``, and every row that is more likely wrong."""
    classes = np.array(labelled.classes, dtype=object)
    verdicts = pd.DataFrame({"given_label": classes[labelled.labels]})
    if weighting.kind == "posterior":
        verdicts = verdicts.assign(
            likeliest_label=classes[check.likeliest], chance_right=np.exp(check.log_right)
        )
        count = max(count, int((verdicts["chance_right"] < 0.5).sum()))
    else:
        verdicts["weight"] = normalised(check.log_right, labelled.labels)
    return beside(labelled.names, verdicts).take(
        np.argsort(verdicts.iloc[:, -1].to_numpy(), kind="stable")[:count]
    )
