"""Completing a user's partial rows with draws, and leaving the given cells as they are."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import as_text, from_frame, is_text
from ddde.io.tables import Table
from ddde.schema import cells
from ddde.schema.cells import ParseOptions
from ddde.schema.columns import as_modelled
from ddde.schema.reader import Reader, padded
from ddde.schema.schema import Schema
from ddde.tasks.sampling.enforcement import Enforcement
from ddde.tasks.sampling.sampler import CHUNK_ROWS, Sampler
from ddde.tasks.sampling.writer import Writer

ROUNDS = 20
SEARCH_STEPS = 700


def _anchor(schema: Schema, values: Array, times: Mapping[str, Array]) -> Array:
    """Return the anchor's seconds where it is given, or where it follows from another time that is."""
    anchor = times.get(str(schema.anchor), np.full(len(values), np.nan))
    for variable, gaps in zip(schema.variables, values.T, strict=True):
        if variable.part == "since":
            anchor = np.where(np.isnan(anchor), times[variable.column] - gaps, anchor)
    return anchor


def _mended(sampler: Sampler, rows: Array, fixed: Array, rng: np.random.Generator) -> Array:
    """Search near rows that no draw made valid, by random moves of their free numbers that do no harm.

    A given total can be far from what the drawn terms add up to. Solving for one term would then take that
    term out of its bounds, so the others must give way too. A number that need not have moved is put back.
    """

    def enforcement_of(rows: Array, fixed: Array) -> Enforcement:
        return Enforcement(sampler.constraints, sampler.records(rows), fixed, sampler.matching)

    def attempt(pending: Array, move: Callable[[Enforcement], None]) -> None:
        moved = rows[pending]
        trial = enforcement_of(moved, fixed[pending])
        move(trial)
        trial.force_all()
        left = trial.shortfall()
        taken = left <= shortfall[pending]
        rows[pending[taken]] = moved[taken]
        shortfall[pending[taken]] = left[taken]

    def put_back(name: str, trial: Enforcement) -> None:
        changed = trial.records.ordinary(name) & start.records.ordinary(name)
        trial.records.assign(name, changed, start.records[name][changed])

    start = enforcement_of(rows.copy(), fixed)
    shortfall = start.shortfall()
    bound = {name for each in start.row_wise for name in each.fields} - start.computed
    movable = [each for each in sampler.constraints.marginals if each.field in bound]
    for _ in range(SEARCH_STEPS if movable else 0):
        if not len(pending := np.flatnonzero(shortfall)):
            break
        attempt(pending, lambda trial: trial.jiggle(movable, rng))
    for marginal in movable:
        attempt(np.arange(len(rows)), partial(put_back, marginal.field))
    return rows


def _completed(
    sampler: Sampler, given: Array, times: Mapping[str, Array], rng: np.random.Generator
) -> Array:
    """Draw rows again until they keep the constraints, as far as their given cells allow."""
    completed = np.empty((len(given), sampler.width + len(sampler.time_fields)))
    pending = np.arange(len(given))
    asked = np.flatnonzero(np.isfinite(given).any(0)).tolist()
    least = np.full(len(given), np.inf)
    for _ in range(ROUNDS):
        values = given[pending]
        wanted = np.isnan(values)
        sampler.model.conditional_model.sample(values, wanted, sampler.drawing_order, rng, {})
        anchor = _anchor(
            sampler.schema, values, {name: each[pending] for name, each in times.items()}
        )
        rows, enforcement = sampler.enforced(values, ~wanted, rng, anchor=anchor, asked=asked)
        valid = enforcement.valid(sampler.strict)
        # In case no draw is ever valid, the one that can be forced nearest to it is put by.
        enforcement.force_all()
        shortfall = enforcement.shortfall()
        better = valid | (shortfall <= least[pending])
        completed[pending[better]] = rows[better]
        least[pending[better]] = shortfall[better]
        if not len(pending := pending[~valid]):
            return completed
    completed[pending] = _mended(sampler, completed[pending], ~np.isnan(given[pending]), rng)
    return completed


def _merged(
    drawn: pa.Table,
    given: pa.Table,
    own: Mapping[Any, str],
    columns: Mapping[str, Any],
    typed: bool,
) -> pa.Table:
    """The model's columns, with the given cells in place of the drawn; then the other given columns."""
    for name, found in zip(given.column_names, given.columns, strict=True):
        if name not in own:
            drawn = drawn.append_column(name, found)
            continue
        text = as_text(found).to_pandas().astype("str")
        new = drawn[own[name]]
        kind = new.type
        filled = (columns[own[name]].keys(text) != "").to_numpy()
        if found.null_count < len(found):
            if pa.types.is_temporal(found.type) and pa.types.is_temporal(new.type):
                new = new.cast(found.type, safe=False)
            if not filled.all() and found.type != new.type:
                numeric = all(
                    pa.types.is_integer(t) or pa.types.is_floating(t)
                    for t in (found.type, new.type)
                )
                found, new = (
                    each.cast(pa.float64()) if numeric else as_text(each).cast(pa.large_string())
                    for each in (found, new)
                )
            merged = found if filled.all() else pc.if_else(filled, found, new)
            if typed and is_text(merged.type) and not is_text(kind):
                with suppress(pa.ArrowException):
                    merged = merged.cast(kind)
            drawn = drawn.set_column(drawn.column_names.index(own[name]), own[name], merged)
    return drawn


def completions(
    sampler: Sampler,
    table: Table,
    parse_options: ParseOptions,
    copies: int,
    rng: np.random.Generator,
    typed: bool = False,
) -> Iterator[pa.Table]:
    """Yield each row of the table ``copies`` times, with its missing and absent cells drawn."""
    if copies < 1:
        raise InputError(f"The number of samples must be at least 1, not {copies}.")
    schema = sampler.schema
    reader = Reader(schema, padded(table, schema), parse_options)
    if not reader.count:
        raise InputError("There are no given rows.")
    names = reader.sample.cells.column_names
    own = {cells.column_named(name, names): name for name in schema.by_name}
    if not any(name in own for name in next(iter(table.batches())).column_names):
        listed = ", ".join([*schema.by_name][:20])
        raise InputError(f"The given rows have none of the model's columns: {listed}.")
    writer = Writer(schema, sampler.constraints, int(rng.integers(2**31)))
    done = 0
    for chunk, parsed_columns in reader.parsed_chunks():
        given = schema.values(parsed_columns)
        joined = as_modelled(schema.columns, parsed_columns)
        for start in range(0, len(given) * copies, CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, len(given) * copies)) // copies
            times = {name: each.values[rows] for name, each in joined.items()}
            records = sampler.records(_completed(sampler, given[rows], times, rng))
            drawn = from_frame(writer.frame(records, done, rng))
            done += len(rows)
            yield _merged(drawn, chunk.cells.take(rows), own, schema.by_name, typed)
