"""Updating a model with later rows, starting from its weights."""

from dataclasses import replace
from typing import Any

import torch

from ddde.api import conditional_fitting, fitting
from ddde.density import em, sizing, warm_start
from ddde.density.base import Density
from ddde.density.blend import Blend
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.gaussians import GaussianMixture
from ddde.errors import InputError
from ddde.io.tables import Table
from ddde.model.fitted import FittedModel, layout_of
from ddde.preparation.prepared import PreparedTable
from ddde.preparation.update import prepare_update
from ddde.schema.cells import ParseOptions
from ddde.training.data.randomness import seeded
from ddde.training.methods import Start
from ddde.training.module import DDDEModule
from ddde.training.paired import PreparedDataModule
from ddde.training.trainer import quiet_trainer

# A fit from earlier weights has this many epochs, each with this share of the usual steps.
EPOCHS = 3
EFFORT = 0.4


def _carried_chain(
    earlier: Density, prepared: PreparedTable, generator: torch.Generator
) -> Start | None:
    """Return a chain for the new rows with the earlier one's weights, if the earlier density had one."""
    chain = earlier.first if isinstance(earlier, Blend) else earlier
    if not isinstance(chain, ChainDensity):
        return None
    new = ChainDensity(prepared.layout, **chain.settings)
    new.initialise(prepared.train[: sizing.INITIALISATION_ROWS], generator)
    warm_start.carry_chain(chain, new)
    if not (isinstance(earlier, Blend) and isinstance(earlier.second, GaussianMixture)):
        return Start(new)
    components = len(earlier.second.mean)
    rows = prepared.train, prepared.validation
    return Start(new, em.fit_reference(new.layout, *rows, prepared.seed, components))


def _carried_conditionals(
    earlier: Conditionals, prepared: PreparedTable, generator: torch.Generator
) -> Conditionals:
    settings: dict[str, Any] = earlier.settings | {"missing_levels": prepared.schema.missing_levels}
    new = Conditionals(prepared.layout, **settings)
    new.initialise(prepared.train[: sizing.INITIALISATION_ROWS], generator)
    warm_start.carry_conditionals(earlier, new)
    return new


def _continued(
    earlier: FittedModel, module: DDDEModule, prepared: PreparedTable, **options: Any
) -> FittedModel:
    generator = torch.Generator().manual_seed(prepared.seed)
    with seeded(prepared.seed):
        if start := _carried_chain(earlier.density, prepared, generator):
            module.adopt(start)
        conditionals = _carried_conditionals(earlier.conditional_model.network, prepared, generator)
    data = PreparedDataModule(prepared)
    data.effort = EFFORT
    epochs = EPOCHS if module.method.selects else module.method.epochs
    fitting.train_density(module, data, quiet_trainer(epochs, **options))
    recipe = replace(sizing.BESIDE_A_DENSITY, effort=EFFORT * sizing.BESIDE_A_DENSITY.effort)
    trained = conditional_fitting.second_stage(module, data, conditionals, recipe)
    module.finished.conditionals = trained
    return fitting.assemble(module, data)


def update(
    earlier: FittedModel, table: Table, parse_options: ParseOptions, seed: int, **options: Any
) -> FittedModel:
    """Return a new model that has taken in these later rows. ``options`` are the Trainer's."""
    if earlier.images is not None:
        raise InputError("A model of images cannot be updated; fit the folder again.")
    # Only a fit without a critic leaves its conditionals without knots.
    critic: Any = "mlp" if earlier.conditional_model.network.settings["knots"] else "none"
    prepared = prepare_update(earlier, table, parse_options, seed)
    if isinstance(prepared, FittedModel):
        return prepared
    module = DDDEModule(earlier.parameters.get("method") or "auto", critic=critic)
    if warm_start.only_grew(layout_of(earlier.schema), prepared.layout):
        updated = _continued(earlier, module, prepared, **options)
    else:
        note = "A column has changed its nature, as by having blanks, so the networks were fitted afresh."
        prepared = replace(prepared, notes=[*prepared.notes, note])
        updated = fitting.fit_quietly(module, prepared, **options)
    updated.from_array = earlier.from_array
    updated.parameters = earlier.parameters
    return updated
