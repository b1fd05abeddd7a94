"""Preparing later rows for a fit that starts from an earlier model and without its files.

Rows drawn from the earlier model stand in for its training data. That counts for as many rows as the
first fit had, so what is old fades at the pace at which that many new rows come. Each such fit copies
the last a little imperfectly, so a small batch that shows no change leaves the networks as they are.
"""

from dataclasses import replace

import numpy as np

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import Records
from ddde.errors import InputError, counted
from ddde.io.tables import Chunk, Table
from ddde.model.calibration import discovery_threshold
from ddde.model.fitted import FittedModel
from ddde.model.manifest import ENTITIES
from ddde.preparation import profiling, table_splits
from ddde.preparation.prepared import (
    Earlier,
    IndexedRows,
    PreparedTable,
    examples_of,
    stopping_split,
)
from ddde.preparation.reading import rows_to_fit
from ddde.schema import source_formats, support
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import ParsedTable
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.schema.updating import revised
from ddde.schema.variables import Constant
from ddde.structure import loads, splits
from ddde.structure.context_score import AFRESH
from ddde.structure.loads import Streams
from ddde.structure.profile import Profile
from ddde.structure.row_index import RowIndexer, owners_of
from ddde.tasks.sampling.sampler import Sampler
from ddde.tasks.score import drift

MIN_ROWS = 10
MAX_DRAWN = 50_000
# An update's own calibration rows are topped up to this many with the earlier model's scores.
TOPPED_UP = 1000
# Rows are left out as anomalies at this false-discovery rate, unless they are this share of all.
LEFT_OUT_RATE = 0.2
CHANGED_SHARE = 0.25


def _weight(earlier: FittedModel) -> int:
    """Return the number of rows that the earlier training data counts for, or 0 if that is not known."""
    return int(earlier.profile.rows if earlier.profile else earlier.fingerprint.get("rows", 0))


class _Update:
    """The later rows, and the steps from them to a fit. :func:`prepare_update` takes those in order.

    Attributes:
        rows: The positions of the later rows that are still in use.
        as_read: All later rows, as the earlier model's values.
        drawn: The rows that stand in for the earlier training data.
        weight: The number of rows that those count for.
    """

    def __init__(
        self, earlier: FittedModel, table: Table, parse_options: ParseOptions, seed: int
    ) -> None:
        self.earlier = earlier
        self.seed = seed
        self.rng = np.random.default_rng([seed, 2])
        self.structure = earlier.schema.structure or Structure()
        chunk, self.notes = rows_to_fit(table, seed)
        parsed_table = ParsedTable.following(chunk, earlier.schema, parse_options)
        self.chunk = chunk
        self.parsed_table = parsed_table
        self.notes += parsed_table.notes
        if earlier.context and earlier.context.lacks_entities:
            self.notes.append(
                f"The earlier model has no readable {ENTITIES}, so this one knows nothing of earlier entities."
            )
        self.rows = table_splits.without_duplicates(parsed_table, chunk, parsed_table.readable)
        indexer = RowIndexer(self.structure, parsed_table.columns, chunk, parse_options)
        self.row_index = indexer(chunk)
        is_thing = self.structure.entity in parsed_table.parsed_columns
        self.owners = np.arange(len(chunk.rows)) if is_thing else owners_of(self.row_index.entities)
        self.weight = _weight(earlier) or len(self.rows)
        self.drawn = Sampler(earlier).values(min(self.weight, MAX_DRAWN), self.rng)
        self.as_read = earlier.schema.values(parsed_table.parsed_columns)

    @property
    def share(self) -> float:
        """The later rows' share of all that the updated model will have learned from."""
        return len(self.rows) / (len(self.rows) + self.weight)

    def streams(self, schema: Schema, values: Array) -> Streams:
        """Return the streams of the rows in use."""
        constraints = self.earlier.constraints
        streams = profiling.streams_of(schema, constraints, self.chunk, values, self.row_index)
        return {name: own[self.rows] for name, own in streams.items()}

    def _earlier_profile(self, streams: Streams) -> Profile:
        """Return the earlier model's profile, or else that of these streams of the drawn rows."""
        owners = np.arange(len(self.drawn))
        return self.earlier.profile or Profile.of(self.earlier.schema, streams, owners)

    def drop_repeats(self) -> None:
        """Keep one of each repeated row, if there are more repeats than the earlier rows would have."""
        profile = self._earlier_profile(loads.of_rows(self.drawn, np.zeros(len(self.drawn)), {}))
        digests = self.streams(self.earlier.schema, self.as_read)[loads.ROWS]
        changes = filter(profile.is_significant, profile.changes({loads.ROWS: digests}))
        if any(each.mark.test == "repeat" for each in changes):
            self.rows = self.rows[np.sort(np.unique(digests, return_index=True)[1])]
        if repeats := len(self.parsed_table.readable) - len(self.rows):
            self.notes.append(f"Left out {counted(repeats, 'repeated row')}.")

    def revised_schema(self) -> tuple[Schema, Array]:
        """Return the schema that the rows in use call for, and all later rows as its values."""
        parsed_columns = self.parsed_table.parsed_columns
        columns = {name: each.at(self.rows) for name, each in parsed_columns.items()}
        schema = revised(self.earlier.schema, columns, self.owners[self.rows])
        last_time = self.parsed_table.last_time(schema, self.owners)
        schema = replace(schema, structure=self.structure, last_time=last_time)
        return schema, schema.values(parsed_columns)

    def _p_values(self) -> Array:
        """Return the earlier model's p-values of the rows in use; 0.5 throughout if it is no detector."""
        earlier = self.earlier
        values = self.as_read[self.rows]
        if earlier.calibration is None:
            return np.full(len(values), 0.5)
        evidence = None
        if earlier.context:
            row_index = self.row_index.at(self.rows)
            timed = bool(self.structure.clock)
            evidence = earlier.context.evidence(earlier.schema, values, row_index, timed)
        return earlier.calibration.p_values(earlier.evaluate(values, evidence).score)

    def _novelty(self, schema: Schema, values: Array) -> tuple[Array, Array]:
        """Return the novelty of the cells in use: under the earlier schema, and under a revised one."""
        before = self.earlier.schema.encode(self.as_read[self.rows])
        return before.novelty, schema.encode(values[self.rows]).novelty

    def drop_anomalies(self) -> Array | None:
        """Leave out the rows that the earlier model flags, unless what is new in them recurs.

        Returns:
            The other rows' p-values; or None if so many are flagged that all stay, as a lasting change.
        """
        was_novel, is_novel = self._novelty(*self.revised_schema())
        recurs = was_novel.any(1) & ~is_novel.any(1)
        p_values = self._p_values()
        flagged = (p_values <= discovery_threshold(p_values, LEFT_OUT_RATE)) & ~recurs
        if flagged.mean() > CHANGED_SHARE:
            self.notes.append(
                f"The earlier model flags {flagged.mean():.0%} of these rows, so they are taken for a lasting change."
            )
            return None
        if count := int(flagged.sum()):
            self.notes.append(f"Left out {counted(count, 'row')} that the earlier model flags.")
        self.rows = self.rows[~flagged]
        return np.asarray(p_values[~flagged])

    def has_changed(self, schema: Schema, values: Array, p_values: Array) -> bool:
        """Say whether the rows bring something new, or differ from the earlier ones in a column or as a whole."""
        if not np.array_equal(*self._novelty(schema, values)):
            return True
        earlier = self.earlier
        profile = self._earlier_profile(loads.of_values(earlier.schema, self.drawn))
        kept = Chunk(self.chunk.cells.take(self.rows), self.chunk.rows[self.rows])
        if drift.ColumnDrifts(earlier.schema, profile, kept, self.as_read[self.rows]).found():
            return True
        return drift.as_a_whole(earlier, int(np.sum(p_values <= drift.LOW_P_VALUE)), len(p_values))

    def without_a_fit(self, schema: Schema, values: Array, seen: Profile | None) -> FittedModel:
        """Return the earlier model with only its dates, its entities and its series' levels brought up to date."""
        earlier = self.earlier
        context = earlier.context and earlier.context.updated(
            values[self.rows], self.row_index.at(self.rows), self.share, TOPPED_UP
        )
        note = "These rows show no change, so the networks and their calibration stay as they were."
        schema = replace(
            earlier.schema, last_time=schema.last_time, source_formats=schema.source_formats
        )
        return replace(
            earlier, schema=schema, context=context, profile=seen, notes=[*self.notes, note]
        )

    def _mixed(self, schema: Schema, values: Array, fitted: Array) -> tuple[Array, Array]:
        """Return some drawn rows, and the positions of some ``fitted`` ones, in proportion to their weights.

        The exposed numbers of the latter are covered in place.
        """
        fitted = fitted[support.fittable(schema, values[fitted], self.owners[fitted])]
        drawn = self.drawn
        for index, variable in enumerate(schema.variables):
            if isinstance(variable, Constant):
                drawn[np.isfinite(drawn[:, index]), index] = variable.value
        count = max(round(len(fitted) * len(drawn) / self.weight), MIN_ROWS)
        taken = self.rng.permutation(fitted)[:count]
        values[taken] = support.covered(schema, values[taken], self.owners[taken])
        return drawn[: round(len(drawn) * len(fitted) / len(self.rows))], taken

    def _own_profile(self, schema: Schema, streams: Streams) -> Profile | None:
        """Return the profile of the later rows alone, if they are enough to replace the earlier one."""
        if self.share < AFRESH:
            return None
        is_whole = self.chunk.rows[-1] + 1 == len(self.chunk.rows)
        return profiling.profile_of(schema, streams, self.row_index.at(self.rows), is_whole)

    def for_a_fit(
        self, schema: Schema, values: Array, streams: Streams, seen: Profile | None
    ) -> PreparedTable:
        """Set up to a third of the rows aside to calibrate, and put the others beside drawn ones."""
        earlier = self.earlier
        rows = self.rows
        calibrates = earlier.calibration is not None
        size = min(len(rows) // 3, splits.MAX_CALIBRATION) if calibrates else 0
        fitted, held_out = table_splits.divide(
            self.parsed_table, self.structure, self.row_index, rows, size, self.rng
        )
        drawn, taken = self._mixed(schema, values, fitted)
        both = np.concatenate([drawn, values[taken]])
        owners = np.append(-1 - np.arange(len(drawn)), self.owners[taken])

        constraints = ConstraintSet()
        if earlier.schema.source_formats:
            records = replace(Records.of(schema, both), owners=owners)
            constraints = ConstraintSet.fit(records, np.arange(len(both)), earlier.constraints)
        past = profile = None
        if calibrates:
            past = IndexedRows(
                values[rows], self.row_index.at(rows), np.searchsorted(rows, held_out)
            )
            later = self._own_profile(schema, streams)
            profile = profiling.after_a_fit(seen, later, schema, both, owners)
            profile.rows = max(self.weight, len(rows))
        both[len(drawn) :] = support.redrawn(schema, values[taken], self.owners[taken], self.rng)
        order = self.rng.permutation(len(both))
        both = both[order]
        train, validation = stopping_split(schema, both, self.rng, self.seed)
        return PreparedTable.of(
            schema,
            both[train],
            both[validation],
            values[held_out],
            self.seed,
            # The next update takes this for the training data's weight.
            fingerprint={"rows": max(earlier.fingerprint.get("rows", 0), len(train) // 2)},
            source="table",
            calibrates=calibrates,
            constraints=constraints,
            notes=self.notes,
            examples=examples_of(both, owners[order], train),
            past=past,
            profile=profile,
            earlier=Earlier(earlier, self.as_read[rows][:: 1 + len(rows) // MAX_DRAWN]),
        )


def prepare_update(
    earlier: FittedModel, table: Table, parse_options: ParseOptions, seed: int
) -> PreparedTable | FittedModel:
    """Return the rows to fit, or the updated model itself if it needs no fit."""
    update = _Update(earlier, table, parse_options, seed)
    update.drop_repeats()
    if (count := len(update.rows)) < MIN_ROWS:
        raise InputError(f"There are {count} rows; an update needs at least {MIN_ROWS}.")
    p_values = update.drop_anomalies()

    schema, values = update.revised_schema()
    if earlier.schema.source_formats:
        schema.source_formats = source_formats.extended(
            schema.source_formats,
            schema.columns,
            update.chunk,
            update.parsed_table.parsed_columns,
            update.share,
            update.owners,
        )
    streams = update.streams(schema, values)
    seen = earlier.profile and earlier.profile.having_seen(streams, update.owners[update.rows])
    if p_values is None or update.share >= AFRESH or update.has_changed(schema, values, p_values):
        return update.for_a_fit(schema, values, streams, seen)
    return update.without_a_fit(schema, values, seen)
