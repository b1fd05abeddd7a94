"""Fitting a table's conditionals: after its density, or alone for tasks that ask only about cells."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from ddde import devices
from ddde.arrays import Array
from ddde.density import sizing
from ddde.density.conditionals import Conditionals
from ddde.density.row_blocks import fast_arithmetic
from ddde.density.sizing import ConditionalsRecipe
from ddde.model.conditional_model import ConditionalModel
from ddde.model.table_model import TableModel
from ddde.preparation.prepared import PreparedTable
from ddde.schema.schema import Schema
from ddde.structure.splits import Splitter
from ddde.training.checkpoints import CONDITIONALS, Resumable, add_to_description
from ddde.training.conditionals import ConditionalsModule, regressions
from ddde.training.data.masked import MaskedDataModule
from ddde.training.density_module import described
from ddde.training.module import DDDEModule
from ddde.training.paired import PairedDataModule
from ddde.training.parallel_fits import in_processes
from ddde.training.progress import Progress
from ddde.training.trainer import on_device, quiet_trainer, train


def _among(trainer: Any, kind: type) -> Any:
    return next((each for each in trainer.callbacks if isinstance(each, kind)), None)


def _trainer_after(first: Trainer, recipe: ConditionalsRecipe) -> Trainer:
    """Return a Trainer for one device, with the first stage's limits, loggers, bar and checkpoints."""
    callbacks: list[Any] = []
    if _among(first, Progress):
        callbacks.append(Progress("Conditionals", metrics=False))
    if saving := _among(first, Resumable):
        callbacks.append(Resumable(saving.path.with_name(CONDITIONALS), saving.also))
    epochs = first.max_epochs if first.max_epochs and first.max_epochs > 0 else recipe.epochs
    return quiet_trainer(
        min(epochs, recipe.epochs),
        callbacks=callbacks,
        max_steps=first.max_steps,
        limit_train_batches=first.limit_train_batches,
        precision=first.precision,
        logger=first.loggers or False,
        **on_device(first.strategy.root_device),
    )


def second_stage(
    module: DDDEModule,
    data: PairedDataModule,
    start: Conditionals | None = None,
    recipe: ConditionalsRecipe = sizing.BESIDE_A_DENSITY,
) -> Conditionals:
    """Train the conditionals of a module's table. They stay as they start if its density did.

    Args:
        start: The weights to start from, in place of the rows' regressions.
    """
    prepared = data.prepared
    with fast_arithmetic():
        network = start or regressions(prepared, module.settings.critic != "none")
        stage = ConditionalsModule(network, prepared, recipe.refresh, module.capture)
    if not module.needs_training:
        return stage.finalise()
    first = data.trainer
    trainer = _trainer_after(first, recipe) if first else quiet_trainer(recipe.epochs)
    steps = data.steps_per_epoch or recipe.steps_per_epoch(*prepared.train.shape)
    saving = _among(trainer, Resumable)
    train(trainer, stage, MaskedDataModule(prepared, network, steps), saving and saving.path)
    conditionals = stage.finalise()
    if saving:
        # The density's checkpoint then gives the whole model by itself.
        add_to_description(_among(first, Resumable).path, described(conditionals))
    return conditionals


def fit_conditionals(
    prepared: PreparedTable, recipe: ConditionalsRecipe, progress: bool = False
) -> Conditionals:
    """Train a table's conditionals without a density."""
    with fast_arithmetic():
        network = regressions(prepared)
        module = ConditionalsModule(network, prepared, recipe.refresh)
    data = MaskedDataModule(prepared, network, recipe.steps_per_epoch(*prepared.train.shape))
    bars = [Progress("Fitting", metrics=False)] if progress else []
    train(quiet_trainer(recipe.epochs, callbacks=bars), module, data)
    return module.finalise()


def fit_for_filling(prepared: PreparedTable, progress: bool = False) -> TableModel:
    return TableModel(
        prepared.schema,
        conditionals=fit_conditionals(prepared, sizing.FOR_FILLING, progress),
        constraints=prepared.constraints,
        notes=prepared.notes,
        fingerprint=prepared.fingerprint,
    )


def fit_folds(
    schema: Schema,
    values: Array,
    folds: int,
    seed: int,
    recipe: ConditionalsRecipe,
    entities: Array | None = None,
    progress: bool = False,
) -> tuple[Array, list[ConditionalModel]]:
    """Return each row's fold, and for each fold conditionals that saw no row, copy or entity of it."""
    rng = np.random.default_rng(seed)
    fold = Splitter.of(values, rng, entities).folds(folds)
    fits: list[Callable[[], Conditionals]] = []
    for k in range(folds):
        rows = rng.permutation(np.flatnonzero(fold != k))
        keys = None if entities is None else entities[rows]
        prepared = PreparedTable.of_values(schema, values[rows], seed, keys)
        # The fits run side by side where they can, so the last one's bar stands for all.
        fits.append(partial(fit_conditionals, prepared, recipe, progress and k == folds - 1))
    device = devices.for_job(values.size)
    networks = (network.to(device) for network in in_processes(fits))
    return fold, [ConditionalModel(schema, network, padded=False) for network in networks]
