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
from ddde.structure.row_index import RowIndex, RowIndexer, owners_of
from ddde.tasks.sampling.sampler import Sampler
from ddde.tasks.score import drift

MIN_ROWS = 10
MAX_DRAWN = 50_000
# An update's own calibration rows are topped up to this many with the earlier model's scores.
TOPPED_UP = 1000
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


def _weight(earlier: FittedModel) -> int:
    """Return the number of rows that the earlier training data counts for, or 0 if that is not known."""
    return int(earlier.profile.rows if earlier.profile else earlier.fingerprint.get("rows", 0))


def _has_changed(
    earlier: FittedModel, chunk: Chunk, values: Array, p_values: Array, drawn: Array
) -> bool:
    """Say whether the new rows differ from the earlier ones, in a column or as a whole."""
    schema = earlier.schema
    profile = earlier.profile or Profile.of(
        schema, loads.of_values(schema, drawn), np.arange(len(drawn))
    )
    if drift.ColumnDrifts(schema, profile, chunk, values).found():
        return True
    return drift.as_a_whole(earlier, int(np.sum(p_values <= drift.LOW_P_VALUE)), len(p_values))


def _once_each(rows: Array, streams: Streams, drawn: Array, earlier: FittedModel) -> Array:
    """Drop the repeats among some rows, if there are more than the earlier rows would have."""
    by_chance = loads.of_rows(drawn, np.zeros(len(drawn)), {})
    profile = earlier.profile or Profile.of(earlier.schema, by_chance, np.arange(len(drawn)))
    digests = streams[loads.ROWS][rows]
    changes = filter(profile.is_significant, profile.changes({loads.ROWS: digests}))
    if any(each.mark.test == "repeat" for each in changes):
        return np.asarray(rows[np.sort(np.unique(digests, return_index=True)[1])])
    return rows


def _without_a_fit(
    earlier: FittedModel, schema: Schema, values: Array, row_index: RowIndex, notes: list[str]
) -> FittedModel:
    """Return the earlier model with only its dates, its entities and its series' levels brought up to date."""
    share = len(values) / (len(values) + _weight(earlier))
    note = "These rows show no change, so the networks and their calibration stay as they were."
    return replace(
        earlier,
        schema=replace(
            earlier.schema, last_time=schema.last_time, source_formats=schema.source_formats
        ),
        context=earlier.context and earlier.context.updated(values, row_index, share, TOPPED_UP),
        notes=[*notes, note],
    )


def prepare_update(
    earlier: FittedModel, table: Table, parse_options: ParseOptions, seed: int
) -> PreparedTable | FittedModel:
    """Return the rows to fit, or the updated model itself if it needs no fit.

    Up to a third of the new rows calibrate. The others are fitted, beside drawn ones.
    """
    rng = np.random.default_rng([seed, 2])
    chunk, notes = rows_to_fit(table, seed)
    structure = earlier.schema.structure or Structure()
    parsed_table = ParsedTable.following(chunk, earlier.schema, parse_options)
    notes += parsed_table.notes
    if earlier.context and earlier.context.lacks_entities:
        notes.append(
            f"The earlier model has no readable {ENTITIES}, so this one knows nothing of earlier entities."
        )
    parsed_columns = parsed_table.parsed_columns
    rows = table_splits.without_duplicates(parsed_table, chunk, parsed_table.readable)
    row_index = RowIndexer(structure, parsed_table.columns, chunk, parse_options)(chunk)
    is_thing = structure.entity in parsed_columns
    owners = np.arange(len(chunk.rows)) if is_thing else owners_of(row_index.entities)
    weight = _weight(earlier) or len(rows)
    drawn = Sampler(earlier).values(min(weight, MAX_DRAWN), rng)
    as_read = earlier.schema.values(parsed_columns)
    streams = profiling.streams_of(earlier.schema, earlier.constraints, chunk, as_read, row_index)
    rows = _once_each(rows, streams, drawn, earlier)
    if repeats := len(parsed_table.readable) - len(rows):
        notes.append(f"Left out {counted(repeats, 'repeated row')}.")
    if len(rows) < MIN_ROWS:
        raise InputError(f"There are {len(rows)} rows; an update needs at least {MIN_ROWS}.")

    def learned(rows: Array) -> Schema:
        columns = {name: each.at(rows) for name, each in parsed_columns.items()}
        schema = revised(earlier.schema, columns, owners[rows])
        last_time = parsed_table.last_time(schema, owners)
        return replace(schema, structure=structure, last_time=last_time)

    schema = learned(rows)
    as_before = as_read[rows]
    p_values = _p_values(earlier, as_before, row_index.at(rows))
    was_novel = earlier.schema.encode(as_before).novelty
    is_novel = schema.encode(schema.values(parsed_columns)[rows]).novelty
    recurs = np.asarray(was_novel.any(1) & ~is_novel.any(1))
    flagged = (p_values <= discovery_threshold(p_values, LEFT_OUT_RATE)) & ~recurs
    is_lasting = flagged.mean() > CHANGED_SHARE
    if is_lasting:
        notes.append(
            f"The earlier model flags {flagged.mean():.0%} of these rows, so they are taken for a lasting change."
        )
    elif flagged.any():
        notes.append(f"Left out {counted(int(flagged.sum()), 'row')} that the earlier model flags.")
    normal = ~flagged | is_lasting
    rows = rows[normal]

    schema = learned(rows)
    values = schema.values(parsed_columns)
    share = len(rows) / (len(rows) + weight)
    if earlier.schema.source_formats:
        schema.source_formats = source_formats.extended(
            schema.source_formats, schema.columns, chunk, parsed_columns, share, owners
        )
    streams = profiling.streams_of(schema, earlier.constraints, chunk, values, row_index)
    streams = {name: own[rows] for name, own in streams.items()}
    seen = earlier.profile and earlier.profile.having_seen(streams, owners[rows])
    brings_nothing = (schema.encode(values[rows]).novelty == was_novel[normal]).all()
    if share < AFRESH and brings_nothing and not is_lasting:
        kept = Chunk(chunk.cells.take(rows), chunk.rows[rows])
        if not _has_changed(earlier, kept, as_read[rows], p_values[normal], drawn):
            model = _without_a_fit(earlier, schema, values[rows], row_index.at(rows), notes)
            return replace(model, profile=seen)

    calibrates = earlier.calibration is not None
    size = min(len(rows) // 3, splits.MAX_CALIBRATION) if calibrates else 0
    fitted, held_out = table_splits.divide(parsed_table, structure, row_index, rows, size, rng)
    fitted = fitted[support.fittable(schema, values[fitted], owners[fitted])]
    for index, variable in enumerate(schema.variables):
        if isinstance(variable, Constant):
            drawn[np.isfinite(drawn[:, index]), index] = variable.value
    taken = rng.permutation(fitted)[: max(round(len(fitted) * len(drawn) / weight), MIN_ROWS)]
    values[taken] = support.covered(schema, values[taken], owners[taken])
    both = np.concatenate([drawn[: round(len(drawn) * len(fitted) / len(rows))], values[taken]])
    individuals = np.append(-1 - np.arange(len(both) - len(taken)), owners[taken])

    constraints = ConstraintSet()
    if earlier.schema.source_formats:
        records = Records.of(schema, both)
        records.owners = individuals
        constraints = ConstraintSet.fit(records, np.arange(len(both)), earlier.constraints)
    past = profile = None
    if calibrates:
        past = IndexedRows(values[rows], row_index.at(rows), np.searchsorted(rows, held_out))
        is_whole = chunk.rows[-1] + 1 == len(chunk.rows)
        later = (
            profiling.profile_of(schema, streams, past.row_index, is_whole)
            if share >= AFRESH
            else None
        )
        profile = profiling.after_a_fit(seen, later, schema, both, individuals)
        profile.rows = max(weight, len(rows))
    both[-len(taken) :] = support.redrawn(schema, values[taken], owners[taken], rng)
    order = rng.permutation(len(both))
    both = both[order]
    train, validation = stopping_split(schema, both, rng, seed)
    return PreparedTable.of(
        schema,
        both[train],
        both[validation],
        values[held_out],
        seed,
        # The next update takes this for the training data's weight.
        fingerprint={"rows": max(earlier.fingerprint.get("rows", 0), len(train) // 2)},
        source="table",
        calibrates=calibrates,
        constraints=constraints,
        notes=notes,
        examples=examples_of(both, individuals[order], train),
        past=past,
        profile=profile,
        earlier=Earlier(earlier, as_before[normal][:: 1 + len(rows) // MAX_DRAWN]),
    )
