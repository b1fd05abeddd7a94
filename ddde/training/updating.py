"""Fitting on later rows, from an earlier model and without its files.

Rows drawn from the earlier model stand in for its training data. That counts for as many rows as the
first fit had, so what is old fades at the pace at which that many new rows come. Each such fit copies
the last a little imperfectly, so a small batch that shows no change leaves the networks as they are.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ddde.arrays import Array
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
from ddde.errors import InputError, counted
from ddde.io.tables import Table
from ddde.model.calibration import discovery_threshold
from ddde.model.fitted import FittedModel, layout_of
from ddde.model.manifest import ENTITIES
from ddde.schema import source_formats, support
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import ParsedTable
from ddde.schema.reader import Reader
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.schema.updating import revised
from ddde.schema.variables import Constant
from ddde.structure import splits
from ddde.structure.batch_profile import Load
from ddde.structure.context_score import AFRESH
from ddde.structure.profile import Profile
from ddde.structure.row_index import RowIndex, RowIndexer, owners_of
from ddde.tasks.sampling.sampler import Sampler
from ddde.tasks.score import drift
from ddde.training.conditionals import ConditionalsTraining
from ddde.training.data import table_splits
from ddde.training.data.options import FitOptions
from ddde.training.module import DDDEModule
from ddde.training.paired import IndexedRows, PairedDataModule
from ddde.training.table_data import rows_to_fit

MIN_ROWS = 10
MAX_DRAWN = 50_000
# An update's own calibration rows are topped up to this many with the earlier model's scores.
TOPPED_UP = 1000
EFFORT = 0.4
EPOCHS = 3
# Rows are left out as anomalies at this false-discovery rate, unless they are this share of all.
LEFT_OUT_RATE = 0.2
CHANGED_SHARE = 0.25


def _p_values(earlier: FittedModel, values: Array, row_index: RowIndex) -> Array:
    """Return the earlier model's p-values of the new rows; 0.5 throughout if it is no detector."""
    if earlier.calibration is None:
        return np.full(len(values), 0.5)
    timed = bool(earlier.schema.structure and earlier.schema.structure.clock)
    context = earlier.context
    evidence = context.evidence(earlier.schema, values, row_index, timed) if context else None
    return earlier.calibration.p_values(earlier.evaluate(values, evidence).score)


class UpdateDataModule(PairedDataModule):
    """Up to a third of the new rows calibrate. The others are fitted, beside drawn ones.

    Attributes:
        as_before: The new rows, as the earlier model's values.
        warm_start: Whether the earlier weights fit the new schema.
        unchanged: The updated model, if it needs no fit.
    """

    def __init__(
        self, earlier: FittedModel, table: Table, parse_options: ParseOptions, seed: int
    ) -> None:
        super().__init__(seed=seed)
        self.earlier = earlier
        self.table = table
        self.parse_options = parse_options
        self.unchanged: FittedModel | None = None
        self.options = FitOptions(conditionals=True, calibrated=earlier.calibration is not None)

    @property
    def weight(self) -> int:
        """The number of rows that the earlier training data counts for, or 0 if that is not known."""
        earlier = self.earlier
        return int(earlier.profile.rows if earlier.profile else earlier.fingerprint.get("rows", 0))

    def _normal(self, p_values: Array, values: Array, schema: Schema) -> Array:
        """Say which rows to learn from: all but the anomalies, unless those are many or bring something that recurs."""
        flagged = p_values <= discovery_threshold(p_values, LEFT_OUT_RATE)
        was_novel = self.earlier.schema.encode(self.as_before).novelty.any(1)
        flagged &= ~was_novel | schema.encode(values).novelty.any(1)
        if flagged.mean() > CHANGED_SHARE:
            self.notes.append(
                f"The earlier model flags {flagged.mean():.0%} of these rows, so they are taken for a lasting change."
            )
            return np.ones(len(flagged), bool)
        if flagged.any():
            self.notes.append(
                f"Left out {counted(int(flagged.sum()), 'row')} that the earlier model flags."
            )
        return np.asarray(~flagged)

    def _shows_change(self, schema: Schema, values: Array, p_values: Array, drawn: Array) -> bool:
        earlier = self.earlier
        known = replace(
            earlier, profile=earlier.profile or Profile.of(earlier.schema, drawn, False)
        )
        reader = Reader(earlier.schema, self.table, self.parse_options)
        return bool(
            (schema.encode(values).novelty != earlier.schema.encode(self.as_before).novelty).any()
            or drift.by_column(known, reader)
            or (earlier.calibration and drift.as_a_whole(earlier.calibration, p_values))
        )

    def _without_a_fit(self, schema: Schema, values: Array, row_index: RowIndex) -> FittedModel:
        """Return the earlier model with only its dates, its entities and its series' levels brought up to date."""
        earlier = self.earlier
        share = len(values) / (len(values) + self.weight)
        self.notes.append(
            "These rows show no change, so the networks and their calibration stay as they were."
        )
        return replace(
            earlier,
            schema=replace(
                earlier.schema, last_time=schema.last_time, source_formats=schema.source_formats
            ),
            context=earlier.context
            and earlier.context.updated(values, row_index, share, TOPPED_UP),
            notes=self.notes,
        )

    def load(self) -> None:
        earlier = self.earlier
        rng = np.random.default_rng([self.seed, 2])
        chunk = rows_to_fit(self, self.table)
        structure = earlier.schema.structure or Structure()
        parsed_table = ParsedTable.following(chunk, earlier.schema, self.parse_options)
        self.notes += parsed_table.notes
        if earlier.context and earlier.context.lacks_entities:
            self.notes.append(
                f"The earlier model has no readable {ENTITIES}, so this one knows nothing of earlier entities."
            )
        parsed_columns = parsed_table.parsed_columns
        rows = table_splits.without_duplicates(parsed_table, chunk, parsed_table.readable)
        if len(rows) < MIN_ROWS:
            raise InputError(f"There are {len(rows)} rows; an update needs at least {MIN_ROWS}.")
        row_index = RowIndexer(structure, parsed_table.columns, chunk, self.parse_options)(chunk)
        is_thing = structure.entity in parsed_columns
        owners = np.arange(len(chunk.rows)) if is_thing else owners_of(row_index.entities)
        weight = self.weight or len(rows)

        def learned(rows: Array) -> Schema:
            schema = revised(
                earlier.schema,
                {n: each.at(rows) for n, each in parsed_columns.items()},
                owners[rows],
            )
            return replace(
                schema, structure=structure, last_time=parsed_table.last_time(schema, owners)
            )

        schema = learned(rows)
        self.as_before = earlier.schema.values(parsed_columns)[rows]
        p_values = _p_values(earlier, self.as_before, row_index.at(rows))
        normal = self._normal(p_values, schema.values(parsed_columns)[rows], schema)
        rows = rows[normal]
        self.as_before = self.as_before[normal]
        schema = learned(rows)
        values = schema.values(parsed_columns)
        share = len(rows) / (len(rows) + weight)
        if earlier.schema.source_formats:
            schema.source_formats = source_formats.extended(
                schema.source_formats, schema.columns, chunk, parsed_columns, share, owners
            )
        drawn = Sampler(earlier).values(min(weight, MAX_DRAWN), rng)
        if share < AFRESH and not self._shows_change(schema, values[rows], p_values[normal], drawn):
            self.unchanged = self._without_a_fit(schema, values[rows], row_index.at(rows))
            return

        size = min(len(rows) // 3, splits.MAX_CALIBRATION) * self.options.calibrated
        fitted, held_out = table_splits.divide(parsed_table, structure, row_index, rows, size, rng)
        fitted = fitted[support.fittable(schema, values[fitted], owners[fitted])]
        for index, variable in enumerate(schema.variables):
            if isinstance(variable, Constant):
                drawn[np.isfinite(drawn[:, index]), index] = variable.value
        taken = rng.permutation(fitted)[: max(round(len(fitted) * len(drawn) / weight), MIN_ROWS)]
        values[taken] = support.covered(schema, values[taken], owners[taken])
        both = np.concatenate([drawn[: round(len(drawn) * len(fitted) / len(rows))], values[taken]])
        individuals = np.append(-1 - np.arange(len(both) - len(taken)), owners[taken])
        if earlier.schema.source_formats:
            records = Records.of(schema, both)
            records.owners = individuals
            self.constraints = ConstraintSet.fit(records, np.arange(len(both)), earlier.constraints)
        if self.options.calibrated:
            self.as_before = self.as_before[:: 1 + len(rows) // MAX_DRAWN]
            self.past = IndexedRows(
                values[rows], row_index.at(rows), np.searchsorted(rows, held_out)
            )
            self.profile = replace(
                Profile.of(schema, both, False, individuals), rows=max(weight, len(rows))
            )
            if earlier.profile:
                self.profile.sizes = earlier.profile.sizes
                self.profile.fluctuation = earlier.profile.fluctuation
                self.profile.batch = earlier.profile.batch
            if self.profile.batch and share >= AFRESH:
                load = Load.of(schema, chunk, values, row_index)
                self.profile.batch = self.profile.batch.with_pace_of(load, owners)
        self.warm_start = warm_start.only_grew(layout_of(earlier.schema), layout_of(schema))
        if self.warm_start:
            effort = EFFORT * self.options.conditionals_effort
            self.options = replace(self.options, effort=EFFORT, conditionals_effort=effort)
        both[-len(taken) :] = support.redrawn(schema, values[taken], owners[taken], rng)
        order = rng.permutation(len(both))
        self.split(schema, both[order], values[held_out], rng, owners=individuals[order])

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
