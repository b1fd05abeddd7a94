"""Dividing the training data by its structure, into rows to fit and rows to calibrate on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.tables import Chunk
from ddde.model.fitted import standardised
from ddde.schema import reader, support
from ddde.schema.columns import Column, DatetimeColumn, as_modelled
from ddde.schema.inference import ParsedTable
from ddde.schema.quantiles import COMMON, once_each, shared_quantiles
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.schema.variables import Category
from ddde.structure import duplicates, series, splits
from ddde.structure.row_index import NO_KEY, RowIndex, RowIndexer, owners_of
from ddde.structure.row_order import RowOrder

# What comes this often among the later rows, and never before, is a change and no anomaly.
RECURRING_ROWS = 5
RECURRING_SHARE = 0.01


def without_duplicates(parsed_table: ParsedTable, chunk: Chunk, rows: Array) -> Array:
    columns = [parsed.values[rows] for parsed in parsed_table.parsed_columns.values()]
    if not columns or duplicates.groups_of(columns).max(initial=-1) + 1 == len(rows):
        return rows
    names = [column.name for column in parsed_table.columns if column.kind in ("id", "text")]
    ids = [pd.factorize(found)[0][rows] for found in reader.matched(chunk, names).values()]
    kept = rows[~(duplicates.copied(columns, ids) | duplicates.copied(columns, None))]
    return kept if len(kept) >= splits.MIN_ROWS else rows


def _changed(parsed_table: ParsedTable, structure: Structure, fitted: Array, later: Array) -> Array:
    """Which later rows the fit needs: the first half of those with a new level, range or missing."""
    needed = np.zeros(len(later), bool)
    moving = {*structure.advancing, *structure.random_walks, *structure.clock}
    for column in parsed_table.columns:
        if (
            column.name not in parsed_table.parsed_columns
            or column.name in moving
            or isinstance(column, DatetimeColumn)
        ):
            continue
        parsed = parsed_table.parsed_columns[column.name]
        before = pd.Series(parsed.values[fitted])
        values = pd.Series(parsed.values[later])
        if parsed.keys:
            kind = values.fillna(-1).mask(values.isin(before))
        else:
            # A series that has left its range goes on from there, however little it has left it.
            margin = (before.max() - before.min()) / 10 * (structure.series is None)
            beyond = (values > before.max() + margin) * 1 - (values < before.min() - margin)
            kind = beyond.mask(values.isna() & ~before.hasnans, 2).replace(0, np.nan)
        groups = kind.groupby(kind)
        count = groups.transform("size")
        recurs = count >= max(RECURRING_ROWS, RECURRING_SHARE * len(later))
        needed |= np.asarray(recurs & (groups.cumcount() < count / 2))
    return needed


def divide(
    parsed_table: ParsedTable,
    structure: Structure,
    row_index: RowIndex,
    rows: Array,
    size: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Split ``rows`` into those to fit, and about ``size`` to calibrate on."""
    columns = [parsed.values[rows] for parsed in parsed_table.parsed_columns.values()]
    equal = duplicates.groups_of(columns or [rows])
    entities = row_index.entities[rows] if structure.split in ("entities", "both") else None
    times = row_index.times[rows] if structure.split in ("later", "both") else None
    splitter = splits.Splitter(len(rows), rng, equal, entities, times)
    fitted, held_out = (rows[part] for part in splitter.holdout(size))
    if structure.split == "later" and size:
        held_out = held_out[np.argsort(row_index.times[held_out], kind="stable")]
        needed = _changed(parsed_table, structure, fitted, held_out)
        fitted = np.union1d(fitted, held_out[needed])
        # Earlier rows take their place, so that the same rates can be supported.
        spare = rng.permutation(np.setdiff1d(fitted, held_out))[: needed.sum()]
        fitted = np.setdiff1d(fitted, spare)
        held_out = np.union1d(held_out[~needed], spare)
    if structure.entity is not None:
        fitted = fitted[~duplicates.surplus(row_index.entities[fitted], rng)]
    return fitted, held_out


def individuals(
    parsed_table: ParsedTable, structure: Structure | None, row_index: RowIndex
) -> Array:
    """Return a key for each row, equal for the rows of one individual. An entity that is modelled is a thing."""
    if structure is None or structure.entity in parsed_table.parsed_columns:
        return np.arange(len(row_index.entities))
    owners = owners_of(row_index.entities)
    # Nor are a few machines that a user names as entities.
    is_few = len(np.unique(owners)) < COMMON and structure.entity not in parsed_table.identifiers
    return np.arange(len(owners)) if is_few else owners


def shared_schema(parsed_table: ParsedTable, rows: Array, owners: Array | None = None) -> Schema:
    """Learn a schema that holds nothing which too few individuals share. By default each row is one."""
    parsed_columns = {name: each.at(rows) for name, each in parsed_table.parsed_columns.items()}
    owners = rows if owners is None else owners[rows]
    for place, column in enumerate(parsed_table.columns):
        if isinstance(column, DatetimeColumn) and column.open_end is not None:
            dates = once_each(parsed_columns[column.name].values, owners)
            if np.sum(dates == column.open_end) < COMMON:
                parsed_table.columns[place] = replace(column, open_end=None)
    schema = parsed_table.schema(rows)
    schema = support.shared(schema, schema.values(parsed_columns), owners)
    if schema.anchor:
        times = once_each(as_modelled(schema.columns, parsed_columns)[schema.anchor].values, owners)
        schema.last_time = float(shared_quantiles(times, 1.0)) if len(times) else 0.0
    if not schema.features:
        raise InputError(
            f"No column has values that {COMMON} individuals share, and a model keeps no rarer ones. Fit more rows."
        )
    return schema


def schema_of(
    parsed_table: ParsedTable,
    structure: Structure | None,
    fitted: Array,
    atoms: bool,
    owners: Array,
) -> Schema:
    """Learn the schema of the fitted rows, with new levels as likely as the training data shows them to be."""
    if structure is None or not atoms:
        return replace(parsed_table.schema(fitted, atoms), structure=structure)
    schema = shared_schema(parsed_table, fitted, owners)
    variables = [
        replace(v, unseen=float(np.clip(structure.arrivals[v.column], v.unseen, 0.9)))
        if isinstance(v, Category) and v.column in structure.arrivals
        else v
        for v in schema.variables
    ]
    return replace(schema, variables=variables, structure=structure)


def kept_together(structure: Structure | None, row_index: RowIndex, rows: Array) -> Array | None:
    """A key for each row, shared by rows so alike that one would give another away."""
    if structure is not None and structure.entity is not None:
        return np.asarray(row_index.entities[rows])
    if structure is None or structure.series is None:
        return None
    order = RowOrder.of(row_index.series[rows], row_index.times[rows])
    keys = np.full(len(rows), NO_KEY)
    keys[order.rows] = 1 + np.arange(len(order)) // series.WINDOW
    return keys


def trainable(
    schema: Schema,
    columns: list[Column],
    indexer: RowIndexer,
    apart: Array,
    calibrating: RowIndex,
    entities: Array,
    held_out: Array,
) -> Callable[[Chunk], Tensor]:
    """Make a function that standardises a stream's chunk, without the rows that are like the held-out ones.

    Args:
        apart, entities, held_out: The positions, the entities and the values of the rows that are held out.
    """
    split = indexer.structure.split
    entities = np.setdiff1d(entities, [NO_KEY]) if split in ("entities", "both") else entities[:0]
    # A few earlier rows may calibrate too.
    latest = (
        np.nanquantile(calibrating.times, 0.05)
        if split == "later" and len(calibrating.times)
        else np.inf
    )

    # Copies are kept from training as in the sample, where rows that are common by nature are on both sides.
    marks, counts = np.unique(duplicates.marks_of([*held_out.T]), return_counts=True)
    marks = marks[counts <= max(5, len(held_out) / 200)]

    def rows_of(chunk: Chunk) -> Tensor:
        found = reader.matched(chunk, [column.name for column in columns])
        values = schema.values({c.name: c.parse(found[c.name]) for c in columns})
        row_index = indexer(chunk)
        out = (
            np.isin(chunk.rows, apart)
            | np.isin(row_index.entities, entities)
            | (row_index.times >= latest)
        )
        out |= np.isin(duplicates.marks_of([*values.T]), marks)
        return standardised(schema, values[~out & ~np.isinf(values).any(1)])

    return rows_of
