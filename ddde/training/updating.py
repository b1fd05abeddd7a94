"""Fitting on later rows, from an earlier model and without its files.

Rows drawn from the earlier model stand in for its history. The training data counts for as many rows as
the first fit had, so what is old fades at the pace at which that many new rows come.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import Records
from ddde.density import em, warm_start
from ddde.density.base import Density
from ddde.density.blend import Blend
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.features import Layout
from ddde.density.gaussians import GaussianMixture
from ddde.density.sizing import INITIALISATION_ROWS
from ddde.errors import InputError
from ddde.io.tables import Table
from ddde.model.fitted import FittedModel, layout_of
from ddde.schema import source_formats
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import ParsedTable
from ddde.schema.structure import Structure
from ddde.schema.updating import revised
from ddde.schema.variables import Constant
from ddde.structure import splits
from ddde.structure.profile import Profile
from ddde.structure.row_index import NO_KEY, RowIndexer
from ddde.tasks.sampling.sampler import Sampler
from ddde.training.conditionals import ConditionalsTraining
from ddde.training.data import table_splits
from ddde.training.data.options import FitOptions
from ddde.training.module import DDDEModule
from ddde.training.paired import IndexedRows, PairedDataModule
from ddde.training.table_data import rows_to_fit

MIN_ROWS = 10
MAX_DRAWN = 50_000
EFFORT = 0.4
EPOCHS = 3


class UpdateDataModule(PairedDataModule):
    """Up to a third of the new rows calibrate. The others are fitted, beside drawn ones.

    Attributes:
        as_before: The new rows, as the earlier model's values.
        warm_start: Whether the earlier weights fit the new schema.
    """

    def __init__(
        self, earlier: FittedModel, table: Table, parse_options: ParseOptions, seed: int
    ) -> None:
        super().__init__(seed=seed)
        self.earlier = earlier
        self.table = table
        self.parse_options = parse_options
        self.options = FitOptions(conditionals=True, calibrated=earlier.calibration is not None)

    def load(self) -> None:
        earlier = self.earlier
        rng = np.random.default_rng([self.seed, 2])
        chunk = rows_to_fit(self, self.table)
        structure = earlier.schema.structure or Structure()
        parsed_table = ParsedTable.following(chunk, earlier.schema, self.parse_options)
        self.notes += parsed_table.notes
        rows = table_splits.without_duplicates(parsed_table, chunk, parsed_table.readable)
        if len(rows) < MIN_ROWS:
            raise InputError(f"There are {len(rows)} rows; an update needs at least {MIN_ROWS}.")
        row_index = RowIndexer(structure, parsed_table.columns, chunk, self.parse_options)(chunk)
        size = min(len(rows) // 3, splits.MAX_CALIBRATION) * self.options.calibrated
        fitted, held_out = table_splits.divide(parsed_table, structure, row_index, rows, size, rng)
        schema = revised(
            earlier.schema, {n: r.at(rows) for n, r in parsed_table.parsed_columns.items()}
        )
        schema = replace(schema, structure=structure, last_time=parsed_table.last_time(schema))
        values = schema.values(parsed_table.parsed_columns)
        before = (
            earlier.profile.rows if earlier.profile else earlier.fingerprint.get("rows", len(rows))
        )
        count = min(before, MAX_DRAWN)
        drawn = Sampler(earlier).values(count, rng)
        for index, variable in enumerate(schema.variables):
            if isinstance(variable, Constant):
                drawn[np.isfinite(drawn[:, index]), index] = variable.value
        taken = rng.permutation(fitted)[: max(round(len(fitted) * count / before), MIN_ROWS)]
        both = np.concatenate([drawn[: round(count * len(fitted) / len(rows))], values[taken]])
        if earlier.schema.source_formats:
            owners = np.where(
                row_index.entities == NO_KEY, -np.arange(len(values)), row_index.entities
            )[taken]
            records = Records.of(schema, both)
            records.owners = np.append(1 + np.arange(len(both) - len(taken)), owners)
            self.constraints = ConstraintSet.fit(records, np.arange(len(both)), earlier.constraints)
            schema.source_formats = source_formats.extended(
                schema.source_formats,
                schema.columns,
                chunk,
                parsed_table.parsed_columns,
                len(rows) / (len(rows) + before),
            )
        if self.options.calibrated:
            self.as_before = earlier.schema.values(parsed_table.parsed_columns)[
                rows[:: 1 + len(rows) // MAX_DRAWN]
            ]
            self.past = IndexedRows(
                values[rows], row_index.at(rows), np.searchsorted(rows, held_out)
            )
            self.profile = replace(Profile.of(schema, both, False), rows=max(before, len(rows)))
            if earlier.profile:
                self.profile.sizes = earlier.profile.sizes
                self.profile.fluctuation = earlier.profile.fluctuation
        self.warm_start = warm_start.only_grew(layout_of(earlier.schema), layout_of(schema))
        if self.warm_start:
            effort = EFFORT * self.options.conditionals_effort
            self.options = replace(self.options, effort=EFFORT, conditionals_effort=effort)
        self.split(schema, rng.permutation(both), values[held_out], rng)

    def fingerprint(self) -> dict[str, object]:
        """The training data's weight, which the next update needs."""
        found = super().fingerprint()
        return found | {"rows": max(self.earlier.fingerprint.get("rows", 0), len(self.train) // 2)}


def _carried(
    earlier: Density, data: UpdateDataModule, generator: torch.Generator
) -> dict[str, Density] | None:
    chain, mixture = (
        (earlier.first, earlier.second) if isinstance(earlier, Blend) else (earlier, None)
    )
    if not isinstance(chain, ChainDensity):
        return None
    new = ChainDensity(Layout(data.layout.features), **chain.settings)
    new.initialise(data.train[:INITIALISATION_ROWS], generator)
    warm_start.carry_chain(chain, new)
    if not isinstance(mixture, GaussianMixture):
        return {"trained": new}
    reference = em.fit_reference(
        new.layout, data.train, data.validation, data.seed, len(mixture.mean)
    )
    return {"trained": new, "reference": reference}


def continued(earlier: FittedModel, data: UpdateDataModule) -> tuple[DDDEModule, int | None]:
    """A module that starts from the earlier weights if they fit the rows, and the epochs it then needs."""
    network = earlier.conditional_model.network
    parameters = earlier.parameters
    # Only a fit without a critic leaves its conditionals without knots.
    has_critic = network.settings["knots"] > 0
    module = DDDEModule(parameters.get("method") or "auto", critic="mlp" if has_critic else "none")
    data.setup()
    if not data.warm_start:
        data.notes.append(
            "A column has changed its nature, as by having blanks, so the networks were fitted afresh."
        )
        return module, None
    generator = torch.Generator().manual_seed(data.seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(data.seed)
        parts = _carried(earlier.density, data, generator)
        module.networks.adopt(**parts or module.networks.method.start(data, None))
        settings: dict[str, Any] = network.settings | {"missing_levels": data.schema.missing_levels}
        new = Conditionals(Layout(data.layout.features), **settings)
    new.initialise(data.train[:INITIALISATION_ROWS], generator)
    warm_start.carry_conditionals(network, new)
    module.networks.conditionals = ConditionalsTraining.of(new, data)
    return module, EPOCHS if module.networks.method.selects else None
