"""Dividing a history by its structure, into rows to fit and rows to calibrate on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from ddde.arrays import Array
from ddde.history import copies, series
from ddde.history.places import NO_KEY, Locator, Places
from ddde.history.profile import Profile
from ddde.history.sequence import Sequence
from ddde.io.tables import Chunk
from ddde.model.fitted import standardised
from ddde.schema import reader
from ddde.schema.columns import Column, Timestamps
from ddde.schema.inference import History
from ddde.schema.rules import finding
from ddde.schema.rules.margins import COMMON
from ddde.schema.schema import Schema
from ddde.schema.structure import Structure
from ddde.schema.variable_fits import fit_number
from ddde.schema.variables import Category, Number, Variable
from ddde.training import splits
from ddde.training.paired import Past

# What comes this often among the later rows, and never before, is a change and no anomaly.
RECURRING_ROWS, RECURRING_SHARE = 5, 0.01


def without_copies(history: History, chunk: Chunk, rows: Array) -> Array:
    columns = [reading.values[rows] for reading in history.readings.values()]
    if not columns or copies.groups_of(columns).max(initial=-1) + 1 == len(rows):
        return rows
    names = [column.name for column in history.columns if column.kind in ("id", "text")]
    ids = [pd.factorize(found)[0][rows] for found in reader.matched(chunk, names).values()]
    kept = rows[~(copies.copied(columns, ids) | copies.copied(columns, None))]
    return kept if len(kept) >= splits.MIN_ROWS else rows


def _changed(history: History, structure: Structure, fitted: Array, later: Array) -> Array:
    """Which later rows the fit needs: the first half of those with a new level, range or blank."""
    needed = np.zeros(len(later), bool)
    moving = {*structure.advancing, *structure.wandering, *structure.clock}
    for column in history.columns:
        if (
            column.name not in history.readings
            or column.name in moving
            or isinstance(column, Timestamps)
        ):
            continue
        reading = history.readings[column.name]
        before, values = pd.Series(reading.values[fitted]), pd.Series(reading.values[later])
        if reading.keys:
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
    history: History,
    structure: Structure,
    places: Places,
    rows: Array,
    size: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Those of ``rows`` to fit, and about ``size`` to calibrate on."""
    columns = [reading.values[rows] for reading in history.readings.values()]
    equal = copies.groups_of(columns or [rows])
    fitted, held_out = (
        rows[part] for part in splits.as_used(structure.split, places.at(rows), equal, size, rng)
    )
    if structure.split == "later" and size:
        held_out = held_out[np.argsort(places.times[held_out], kind="stable")]
        needed = _changed(history, structure, fitted, held_out)
        fitted = np.union1d(fitted, held_out[needed])
        # Earlier rows take their place, so that the same rates can be supported.
        spare = rng.permutation(np.setdiff1d(fitted, held_out))[: needed.sum()]
        fitted, held_out = np.setdiff1d(fitted, spare), np.union1d(held_out[~needed], spare)
    if structure.entity is not None:
        fitted = fitted[~copies.surplus(places.entities[fitted], rng)]
    return fitted, held_out


def _without_own_atoms(variable: Variable, values: Array, owners: Array) -> Variable:
    """A value that recurs only because one entity does is that entity's, and must not be stored."""
    if not isinstance(variable, Number):
        return variable
    if all(
        len(np.unique(owners[values == atom])) >= COMMON for atom in filter(None, variable.atoms)
    ):
        return variable
    _, once = np.unique(copies.groups_of([owners, values]), return_index=True)
    return replace(
        fit_number(variable.column, values[once], variable.whole, True), part=variable.part
    )


def schema_of(
    history: History, structure: Structure | None, fitted: Array, atoms: bool, entities: Array
) -> Schema:
    """With the rules of the fitted rows, and with new levels as likely as the history shows them to be."""
    schema = history.schema(fitted, atoms)
    if structure is None or not atoms:
        return replace(schema, structure=structure)
    values = schema.values({name: reading.at(fitted) for name, reading in history.readings.items()})
    owners = np.where(entities == NO_KEY, np.arange(len(entities)), entities)[fitted]
    variables = [
        replace(v, unseen=float(np.clip(structure.arrivals[v.column], v.unseen, 0.9)))
        if isinstance(v, Category) and v.column in structure.arrivals
        else _without_own_atoms(v, own, owners)
        for v, own in zip(schema.variables, values.T, strict=True)
    ]
    return replace(
        schema,
        variables=variables,
        structure=structure,
        rules=finding.find(variables, values, owners),
    )


def kept_together(structure: Structure | None, places: Places, rows: Array) -> Array | None:
    """A key for each row, shared by rows so alike that one would give another away."""
    if structure is not None and structure.entity is not None:
        return np.asarray(places.entities[rows])
    if structure is None or structure.series is None:
        return None
    order, keys = Sequence.of(places.series[rows], places.times[rows]), np.full(len(rows), NO_KEY)
    keys[order.rows] = 1 + np.arange(len(order)) // series.WINDOW
    return keys


def past_of(
    schema: Schema, values: Array, places: Places, rows: Array, held_out: Array
) -> tuple[Past | None, Profile]:
    """What calibration and drift need of the usable ``rows``."""
    assert schema.structure is not None
    split, keys = schema.structure.split, places.entities[rows]
    order = np.lexsort((places.times[rows], keys * (split != "later")))
    profile = Profile.of(schema, values[rows[order]], split != "random")
    if split == "random":
        return None, profile
    return Past(values[rows], places.at(rows), np.searchsorted(rows, held_out)), profile


def trainable(
    schema: Schema,
    columns: list[Column],
    locator: Locator,
    apart: Array,
    calibrating: Places,
    entities: Array,
    held_out: Array,
) -> Callable[[Chunk], Tensor]:
    """For a stream: a chunk's standardised rows, without those that stand where the held-out sample does.

    Args:
        apart, entities, held_out: The positions, the entities and the values of the rows that are held out.
    """
    split = locator.structure.split
    entities = np.setdiff1d(entities, [NO_KEY]) if split in ("entities", "both") else entities[:0]
    # A few earlier rows may calibrate too.
    latest = (
        np.nanquantile(calibrating.times, 0.05)
        if split == "later" and len(calibrating.times)
        else np.inf
    )

    # Copies are kept from training as in the sample, where rows that are common by nature are on both sides.
    marks, counts = np.unique(copies.marks_of([*held_out.T]), return_counts=True)
    marks = marks[counts <= max(5, len(held_out) / 200)]

    def rows_of(chunk: Chunk) -> Tensor:
        found = reader.matched(chunk, [column.name for column in columns])
        values, places = (
            schema.values({c.name: c.read(found[c.name]) for c in columns}),
            locator(chunk),
        )
        out = (
            np.isin(chunk.rows, apart)
            | np.isin(places.entities, entities)
            | (places.times >= latest)
        )
        out |= np.isin(copies.marks_of([*values.T]), marks)
        return standardised(schema, values[~out & ~np.isinf(values).any(1)])

    return rows_of
