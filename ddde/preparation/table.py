"""Preparing a table: its schema, its constraints, its structure, its splits and its profile."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import Records
from ddde.constraints.rules import audit_of, parsed
from ddde.errors import InputError, counted
from ddde.io.parquet import Dataset
from ddde.io.tables import Chunk, Table
from ddde.model.fitted import mark_of
from ddde.preparation import profiling, table_splits
from ddde.preparation.contamination import check_share
from ddde.preparation.learned import Learned, schema_for
from ddde.preparation.prepared import (
    IndexedRows,
    PreparedTable,
    Streamed,
    digest_of,
    examples_of,
    stopping_split,
)
from ddde.preparation.reading import parse_table, rows_to_fit
from ddde.schema import cells, reader, source_formats, support
from ddde.schema.columns import MEASURED
from ddde.schema.inference import Hints, ParsedTable
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.structure import messages, splits
from ddde.structure.discovery import StructureDiscovery, StructureOptions
from ddde.structure.row_index import RowIndex, RowIndexer

NORMAL_LABELS = ("", "false", "normal", "ok")
Purpose = Literal["detector", "density", "rules", "cells"]


@dataclass(frozen=True)
class TableOptions:
    """What a table is prepared for, and what its user says of it.

    Attributes:
        purpose: A ``detector`` holds rows out to calibrate on, and a ``density`` does not. For ``rules``
            a detector's schema and constraints are learned from every row. A fit for ``cells`` is never
            saved, and so may use all that the rows hold.
        stated: The rows' order and entity, where the user names them.
        label: A column that marks anomalies. It is used only to log AUROC.
        contamination: The share of anomalies to keep out of the fit and the calibration.
        rules: Stated rules. Rows that break them are not fitted.
        stream: The whole table, if training is to go through rows that memory does not hold.
    """

    purpose: Purpose = "detector"
    hints: Hints = field(default_factory=Hints)
    stated: StructureOptions = field(default_factory=StructureOptions)
    label: str | None = None
    contamination: float = 0.0
    rules: Any = None
    stream: Dataset | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_share(self.contamination)

    @property
    def detects(self) -> bool:
        """Whether the rows are read as a detector reads them, with their order and their entities."""
        return self.purpose in ("detector", "rules")

    @property
    def continuous(self) -> bool:
        """Whether every column is taken for a plain number, as an array's are."""
        return self.hints.otherwise == "continuous"


def prepare_table(
    table: Table, options: TableOptions, learned: Learned | None = None
) -> PreparedTable:
    """Prepare a table for one fit. The result depends on the arguments alone.

    Args:
        learned: What an earlier run learned of the table, to read and split it as that run did.
    """
    chunk, notes = rows_to_fit(table, options.seed, options.stream is not None)
    hints = replace(
        options.hints, numeric_times=options.detects, anonymous=options.purpose != "cells"
    )
    parsed_table = parse_table(chunk, hints.ignoring(options.label), learned)
    notes += parsed_table.notes
    stated = options.rules if learned is None else parsed(learned.constraints.rules)
    rules, breaking = _audited(parsed_table, chunk, stated, options, notes)

    structure = _structure(parsed_table, chunk, options, learned)
    notes += messages.notes(structure, options.detects) if structure else []
    indexer = _indexer(structure, parsed_table, chunk, options)
    row_index = indexer(chunk)
    owners = table_splits.individuals(parsed_table, structure, row_index)

    usable = np.setdiff1d(parsed_table.readable, breaking)
    if structure:
        distinct = table_splits.without_duplicates(parsed_table, chunk, usable)
        notes += _left_out(usable, distinct, "repeated row")
        usable = distinct
    rng = np.random.default_rng(options.seed)
    fitted, held_out = _divided(parsed_table, structure, row_index, usable, rng, options)

    learn = partial(_schema, parsed_table, chunk, structure, fitted, owners, options)
    schema = schema_for(learned, learn)
    notes += _unmodelled(schema)
    values = schema.values(parsed_table.parsed_columns)
    fingerprint = {"table": digest_of(values), "first": mark_of(values)}
    anonymous = bool(structure and structure.anonymous and not options.continuous)
    if anonymous and options.purpose != "rules":
        fittable = fitted[support.fittable(schema, values[fitted], owners[fitted])]
        why = " with a number so unlike all others that it would stand out"
        notes += _left_out(fitted, fittable, "row", why)
        fitted = fittable
        values[fitted] = support.covered(schema, values[fitted], owners[fitted])

    if learned is not None:
        constraints = learned.constraints
    elif structure and not options.continuous:
        records = Records.of_chunk(schema, chunk, parsed_table.parsed_columns, values)
        constraints = ConstraintSet.fit(replace(records, owners=owners), fitted).under(
            rules, schema
        )
        del records
    else:
        constraints = ConstraintSet().under(rules, schema)
    monitored = None
    if options.label is not None:
        monitored = values[held_out], _anomalous(chunk, held_out, options, notes)
    columns = schema.needed
    if options.stream:
        found = reader.matched(chunk, [column.name for column in columns])
        columns = reader.settle(columns, found, hints.parse_options)
    positions = chunk.rows
    is_whole = positions[-1] + 1 == len(positions)
    past = profile = None
    if structure and options.purpose == "detector":
        as_read = schema.values(parsed_table.parsed_columns)
        streams = profiling.streams_of(schema, constraints, chunk, as_read, row_index)
        profile = profiling.profile_of(schema, streams, row_index, is_whole)
        del streams, as_read
        if structure.split != "random":
            past = IndexedRows(
                values[usable], row_index.at(usable), np.searchsorted(usable, held_out)
            )
    # The cells are the largest thing in memory, and are no longer needed.
    del chunk, parsed_table, learn

    rows = values[fitted]
    if anonymous:
        redraws = np.random.default_rng([options.seed, 3])
        rows = support.redrawn(schema, rows, owners[fitted], redraws)
        notes += messages.withheld(schema)
    notes += constraints.lines(Records.of(schema, values[:0]))
    entities = table_splits.kept_together(structure, row_index, fitted)
    train, validation = stopping_split(
        schema, rows, rng, options.seed, options.contamination, entities
    )

    apart = np.append(fitted[validation], held_out)
    streamed = roles = None
    if options.stream:
        rows_of = table_splits.trainable(
            schema,
            columns,
            indexer,
            positions[apart],
            row_index.at(held_out),
            row_index.entities[apart],
            values[apart],
        )
        streamed = Streamed(options.stream, rows_of)
        total = sum(piece.rows for piece in options.stream.pieces)
        notes.append(
            f"Streaming all {total:,} rows; the schema and the calibration are of {len(values):,}."
        )
    elif structure and is_whole:
        roles = np.zeros(len(values), np.uint8)
        roles[fitted[train]] = 1
        roles[apart] = 2
    return PreparedTable.of(
        schema,
        rows[train],
        rows[validation],
        values[held_out],
        options.seed,
        fingerprint=fingerprint,
        source="table",
        calibrates=options.purpose == "detector",
        contamination=options.contamination,
        constraints=constraints,
        notes=notes,
        monitored=monitored,
        examples=examples_of(rows, owners[fitted], train) if anonymous else None,
        past=past,
        profile=profile,
        roles=roles,
        streamed=streamed,
    )


def _left_out(before: Array, after: Array, noun: str, why: str = "") -> list[str]:
    lost = len(before) - len(after)
    return [f"Left out {counted(lost, noun)}{why}."] if lost else []


def _audited(
    parsed_table: ParsedTable, chunk: Chunk, rules: Any, options: TableOptions, notes: list[str]
) -> tuple[str, Array]:
    """Return the rules' text, and the rows that break a condition and so must not pass for normal."""
    breaking = np.zeros(len(chunk.rows), bool)
    audit = audit_of(rules, chunk, options.hints, parsed_table.columns)
    if audit is None:
        return "", np.flatnonzero(breaking)
    breaches = audit.of([chunk])
    notes += breaches.lines()
    for rule, rows in breaches:
        if options.purpose != "cells" and not rule.spans_rows:
            breaking |= np.isin(chunk.rows, rows)
    if breaking.mean() > 0.5:
        raise InputError(" ".join(["Most rows break the rules.", *breaches.lines()]))
    if breaking.any():
        notes.append(f"Left out {counted(int(breaking.sum()), 'row')} that a stated rule excludes.")
    return audit.rules.text, np.flatnonzero(breaking)


def _structure(
    parsed_table: ParsedTable, chunk: Chunk, options: TableOptions, learned: Learned | None
) -> Structure | None:
    """Return the rows' structure, or None if they are to be split as they come."""
    if learned is not None:
        return learned.schema.structure if learned.schema else None
    if options.purpose == "cells":
        return None
    parse_options = options.hints.parse_options
    discovery = StructureDiscovery(
        parsed_table, chunk, parse_options, options.stated, options.detects
    )
    return discovery.structure()


def _indexer(
    structure: Structure | None, parsed_table: ParsedTable, chunk: Chunk, options: TableOptions
) -> RowIndexer:
    if structure is None:
        structure = Structure()
        if clock := options.stated.clock:
            structure = Structure({cells.find_column(clock, chunk.cells.column_names): "number"})
    return RowIndexer(structure, parsed_table.columns, chunk, options.hints.parse_options)


def _divided(
    parsed_table: ParsedTable,
    structure: Structure | None,
    row_index: RowIndex,
    rows: Array,
    rng: np.random.Generator,
    options: TableOptions,
) -> tuple[Array, Array]:
    """Split ``rows`` into those to fit and those to calibrate on."""
    size = splits.calibration_size(len(rows)) if options.purpose == "detector" else 0
    if structure:
        return table_splits.divide(parsed_table, structure, row_index, rows, size, rng)
    times = row_index.times[rows] if options.stated.clock else None
    fitted, held_out = splits.Splitter(len(rows), rng, times=times).holdout(size)
    return rows[fitted], rows[held_out]


def _schema(
    parsed_table: ParsedTable,
    chunk: Chunk,
    structure: Structure | None,
    fitted: Array,
    owners: Array,
    options: TableOptions,
) -> Schema:
    schema = table_splits.schema_of(parsed_table, structure, fitted, not options.continuous, owners)
    if structure is None or options.continuous:
        return schema
    found = reader.matched(chunk, list(parsed_table.parsed_columns))
    columns = [c.with_format(found[c.name]) if c.name in found else c for c in schema.columns]
    schema = replace(schema, columns=columns)
    schema.source_formats = source_formats.learn(
        schema.columns, chunk, parsed_table.parsed_columns, schema.anchor, owners
    )
    return schema


def _unmodelled(schema: Schema) -> list[str]:
    modelled = {variable.column for variable in schema.variables}
    kinds = ("category", "constant", *MEASURED)
    lost = [repr(c.name) for c in schema.columns if c.kind in kinds and c.name not in modelled]
    if not lost:
        return []
    return [f"Not modelled, since no five individuals share a value: {', '.join(lost)}."]


def _anomalous(chunk: Chunk, rows: Array, options: TableOptions, notes: list[str]) -> Array:
    """Say which of the rows the label column marks as anomalies."""
    name = str(options.label)
    labels = reader.matched(chunk, [name])[name].iloc[rows]
    keys = cells.keys(labels, options.hints.parse_options.missing).replace(cells.BOOLEANS)
    normal = keys.isin(NORMAL_LABELS)
    if len(keys) and not normal.any():
        normal = keys == keys.mode()[0]
        commonest = str(labels[normal].iloc[0])
        notes.append(
            f"No label means normal, so for the AUROC the commonest does: {commonest!r}. "
            "To predict the label instead, add -c classifier."
        )
    return np.asarray(~normal)
