"""Rows drawn from a model: plainly, under conditions, or to complete given ones."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ddde.arrays import Array
from ddde.density.blocks import in_blocks
from ddde.errors import InputError
from ddde.io.arrow import as_text, from_frame, is_text
from ddde.io.tables import Table
from ddde.model.fitted import FittedModel
from ddde.schema import cells
from ddde.schema.cells import Spelling
from ddde.schema.columns import as_modelled
from ddde.schema.reader import Reader, padded
from ddde.tasks.drawing.conditions import Conditions
from ddde.tasks.drawing.keeping import Keeper
from ddde.tasks.drawing.steering import Steering
from ddde.tasks.drawing.writing import Writer

CHUNK_ROWS, RANKED_ROWS, TRIAL_ROWS = 100_000, 30_000, 400
# Conditions that the first share of plain draws meets are met by drawing more of those.
COMMON, ACCEPTED = 0.14, 0.5
# Conditions are impossible if fewer rows than this share pass, or if the model gives one less chance.
LEAST_PASSING, LEAST_CHANCE = 0.002, 1e-6
COMPLETIONS = 20


def _generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**62)))


def _plain(model: FittedModel, count: int, rng: np.random.Generator) -> Array:
    return model.schema.decode(model.density.sample(count, _generator(rng)).cpu().double().numpy())


class Sampler:
    """A model's draws. Keep one for many calls: the first may have to learn the ranks of the model's values."""

    def __init__(self, model: FittedModel) -> None:
        self.model, self.schema = model, model.schema
        self.keeper = Keeper(
            model.schema, partial(_plain, model, RANKED_ROWS, np.random.default_rng(0))
        )

    def _free(self, conditions: Conditions, count: int, rng: np.random.Generator) -> Array:
        values = _plain(self.model, count, rng)
        return values[
            self.keeper.keep(values, np.zeros(values.shape, bool), rng) & conditions.met_by(values)
        ]

    def _proposed(self, conditions: Conditions, count: int, rng: np.random.Generator) -> Array:
        """Draws from the conditionals, of which those stay that the density favours most over them.

        That is rejection sampling, under a ceiling low enough to keep ``ACCEPTED`` of the draws.
        """
        model, values = (
            self.model,
            np.full((math.ceil(count / ACCEPTED), len(self.schema.variables)), np.nan),
        )
        values[:, [*conditions.points]] = [*conditions.points.values()]
        steering, due = Steering(model.asking, _generator(rng)), np.zeros(values.shape, bool)
        # A single level is the same in every row, and so leaves the chances after it equal.
        allowed = dict(
            sorted(conditions.allowed.items(), key=lambda item: len(item[1].levels) != 1)
        )
        due[:, [*allowed]] = True
        proposal, chances = steering.complete(values, due, allowed)
        if chances.mean(0).min(initial=1) < LEAST_CHANCE:
            return values[:0]
        # Systematic resampling by those chances, which leaves equal ones alone.
        total = chances.prod(1).cumsum()
        rows = np.searchsorted(
            total, (np.arange(len(values)) + rng.uniform(0.01, 0.99)) * total[-1] / len(values)
        )
        values, due[:, [*conditions.points]] = values[rows], True
        proposal = proposal[rows] + steering.complete(values, ~due, {})[0]
        x = torch.as_tensor(self.schema.encode(values).x)
        ratio = (
            in_blocks(model.density.log_prob, x, model.density.device, min(len(x), 2048)).numpy()
            - proposal
        )
        kept = np.argsort(np.log(rng.random(len(values))) - ratio)[:count]
        return np.asarray(values[rng.permutation(kept)])

    def _steered(self, conditions: Conditions, count: int, rng: np.random.Generator) -> Array:
        values, allowed = self._proposed(conditions, count, rng), conditions.allowed
        if not len(values):
            return values
        fixed = np.zeros(values.shape, bool)
        fixed[:, [*conditions.points, *allowed]] = True
        contradicted = np.zeros(count, bool)
        for rule in self.schema.rules.relations:
            contradicted |= (
                rule.broken(values)
                & fixed[0, rule.variables].all()
                & (rng.random(count) < rule.share)
            )
        # A value within a range still takes the column's common values and its grid.
        fixed[:, [i for i, each in allowed.items() if not each.levels]] = False
        before = values.copy()
        valid = self.keeper.keep(values, fixed, rng) & conditions.met_by(values)
        if valid.mean() < COMMON:
            values, fixed[:, [*allowed]] = before, True
            valid = self.keeper.keep(values, fixed, rng) & conditions.met_by(values) & ~contradicted
        elif all(each.levels for each in allowed.values()):
            valid &= ~contradicted
        return values[valid]

    def values(
        self, count: int, rng: np.random.Generator, conditions: Conditions | None = None
    ) -> Array:
        """The variables' values in ``count`` rows, (count, variables)."""
        conditions = conditions or Conditions(self.schema)
        draw: Callable[[Conditions, int, np.random.Generator], Array] = self._free
        tried = count + count // 50
        if conditions.points or conditions.allowed:
            tried = TRIAL_ROWS
        parts = [draw(conditions, tried, rng)]
        if (
            (conditions.points or conditions.allowed)
            and len(parts[0]) < COMMON * tried
            and (self.model.conditionals or len(parts[0]) < LEAST_PASSING * tried)
        ):
            draw, tried = self._steered, count + count // 50
            parts = [draw(conditions, tried, rng)]
        while (found := sum(map(len, parts))) < count:
            if tried >= 5 / LEAST_PASSING and found < LEAST_PASSING * tried:
                raise InputError(
                    f"No row of this model has {conditions.text}: that breaks a rule of the table, or never occurs."
                    if conditions.text
                    else "This model draws no row that keeps the table's rules; fit it again."
                )
            more = min(
                int(1.1 * (count - found) * tried / max(found, 1)) + 10,
                CHUNK_ROWS if found else 1000,
            )
            parts.append(draw(conditions, more, rng))
            tried += more
        return np.concatenate(parts)[:count]

    def frames(
        self,
        count: int,
        rng: np.random.Generator,
        where: Mapping[Any, Any] | None = None,
        typed: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """Any number of rows, in chunks. If ``typed``, dates are never text."""
        if count < 1:
            raise InputError(f"The number of samples must be at least 1, not {count}.")
        conditions = Conditions.of(self.schema, where)
        writer = Writer(self.schema, int(rng.integers(2**31)), typed)
        for start in range(0, count, CHUNK_ROWS):
            values = self.values(min(CHUNK_ROWS, count - start), rng, conditions)
            yield writer.frame(
                values,
                start,
                rng,
                conditions.times,
                fixed=[*conditions.points, *conditions.allowed],
            )

    def _completed(self, given: Array, rng: np.random.Generator) -> Array:
        """Rows are drawn again until they keep the rules, as far as their given cells allow."""
        steering, values, rows = (
            Steering(self.model.asking, _generator(rng)),
            given.copy(),
            np.arange(len(given)),
        )
        for _ in range(COMPLETIONS):
            tried, due = given[rows], np.isnan(given[rows])
            steering.complete(tried, due, {})
            valid = self.keeper.keep(tried, ~due, rng)
            values[rows] = tried
            if not len(rows := rows[~valid]):
                return values
        last = values[rows]
        self.keeper.force(last, ~np.isnan(given[rows]))
        values[rows] = last
        return values

    def _dated(self, values: Array, given: Mapping[str, Array]) -> Array:
        """The anchor's seconds where it is given, or where it follows from another time that is."""
        dated = given.get(str(self.schema.anchor), np.full(len(values), np.nan))
        for variable, gaps in zip(self.schema.variables, values.T, strict=True):
            if variable.part == "since":
                dated = np.where(np.isnan(dated), given[variable.column] - gaps, dated)
        return dated

    def completions(
        self,
        table: Table,
        spelling: Spelling,
        copies: int,
        rng: np.random.Generator,
        typed: bool = False,
    ) -> Iterator[pa.Table]:
        """Each row of the table ``copies`` times, with its blank and absent cells drawn, and its others untouched."""
        if copies < 1:
            raise InputError(f"The number of samples must be at least 1, not {copies}.")
        schema, done = self.schema, 0
        reader, writer = (
            Reader(schema, padded(table, schema), spelling),
            Writer(schema, int(rng.integers(2**31))),
        )
        if not reader.count:
            raise InputError("There are no given rows.")
        names = reader.sample.cells.column_names
        own = {cells.column_named(name, names): name for name in schema.by_name}
        if not any(name in own for name in next(iter(table.batches())).column_names):
            raise InputError(
                f"The given rows have none of the model's columns: {', '.join([*schema.by_name][:20])}."
            )
        for chunk, readings in reader.readings():
            given, times = schema.values(readings), as_modelled(schema.columns, readings)
            for start in range(0, len(given) * copies, CHUNK_ROWS):
                rows = np.arange(start, min(start + CHUNK_ROWS, len(given) * copies)) // copies
                values, fixed = self._completed(given[rows], rng), np.isfinite(given[rows]).any(0)
                dated = self._dated(
                    values, {name: each.values[rows] for name, each in times.items()}
                )
                frame = writer.frame(
                    values, done, rng, dated=dated, fixed=np.flatnonzero(fixed).tolist()
                )
                drawn, done = from_frame(frame), done + len(rows)
                assert drawn is not None
                yield _merged(drawn, chunk.cells.take(rows), own, schema.by_name, typed)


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
        text, new = as_text(found).to_pandas().astype("str"), drawn[own[name]]
        kind = new.type
        filled = (cells.text(text, columns[own[name]].blanks) != "").to_numpy()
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
