"""Rows drawn from a model, plainly or under conditions, that keep its constraints."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.kinds.functional_dependency import FunctionalDependency
from ddde.constraints.kinds.monotone import Monotone
from ddde.constraints.kinds.unique_key import UniqueKey
from ddde.constraints.records import Records
from ddde.constraints.solver import Solver
from ddde.errors import InputError
from ddde.model.fitted import FittedModel
from ddde.tasks.sampling.conditions import Conditions
from ddde.tasks.sampling.enforcement import Enforcement
from ddde.tasks.sampling.marginal_matching import MarginalMatching
from ddde.tasks.sampling.resampling import POOL, resampled
from ddde.tasks.sampling.timestamps import TimestampSampler
from ddde.tasks.sampling.writer import Writer

CHUNK_ROWS = 100_000
RANKED_ROWS = 30_000
TRIAL_ROWS = 400
# Conditions that this share of plain draws meets are met by drawing more of those.
COMMON = 0.14
ACCEPTED = 0.5
# Conditions are impossible if fewer rows than this share pass, or if the model gives one less chance.
LEAST_PASSING = 0.002
LEAST_CHANCE = 1e-6


class Sampler:
    """A model's draws. Keep one for many calls, since the first learns how the model's values rank.

    Its *rows* are the variables' values followed by the seconds of ``time_fields``.
    """

    def __init__(self, model: FittedModel) -> None:
        self.model = model
        self.schema = model.schema
        self.width = len(model.schema.variables)
        self.matching = MarginalMatching(model.constraints, self._reference)
        self.timestamps = TimestampSampler(model.schema)
        none = np.zeros((0, self.width))
        self.fields = Records.of(self.schema, none).fields
        self.time_fields = list(
            self.timestamps.times(none, np.random.default_rng(0), none.sum(1), ())
        )
        monotone = [each for each in model.constraints if isinstance(each, Monotone)]
        self.monotone = sorted(monotone, key=lambda each: each.target not in self.time_fields)
        self.stated = model.constraints.stated(model.schema)
        self.constraints = replace(
            model.constraints, constraints=[*model.constraints, *self._kept()]
        )

    def _kept(self) -> Iterator[Constraint]:
        """Yield the stated rules that a row can keep alone. A dependency takes the answers that are drawn most."""
        for each in self.stated:
            if not each.spans_rows:
                yield each
            elif isinstance(each, FunctionalDependency):
                drawn = self._reference()
                lookups = replace(each, support=0).saved(drawn) if each.key in drawn.arrays else ()
                yield from (lookup for lookup in lookups if not lookup.spans_rows)

    def _plain(self, count: int, rng: np.random.Generator) -> Array:
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        return self.schema.decode(
            self.model.density.sample(count, generator).cpu().double().numpy()
        )

    def _reference(self) -> Records:
        return Records.of(self.schema, self._plain(RANKED_ROWS, np.random.default_rng(0)))

    def records(self, rows: Array) -> Records:
        """Wrap rows, which assigning to a field then changes."""
        records = Records.of(self.schema, rows[:, : self.width])
        records.arrays |= dict(zip(self.time_fields, rows[:, self.width :].T, strict=True))
        return records

    @cached_property
    def drawing_order(self) -> list[int]:
        """What others are computed from comes first, so that it suits the cells that were given."""
        computed = {self.fields[each.target].variable for each in self.constraints.computing}
        return sorted(range(self.width), key=computed.__contains__)

    def _time_levels(self, records: Records, rng: np.random.Generator) -> Array:
        """Where both the anchor and a number only grow, rows with more of the number are the later ones."""
        uniform = rng.random(len(records))
        clock = next((each for each in self.monotone if each.target == self.schema.anchor), None)
        counter = next(
            (each for each in self.monotone if each.target not in self.time_fields), None
        )
        if clock is None or counter is None or counter.fields[1:] or len(records) < 2:
            return uniform
        order = np.lexsort((uniform, clock.direction * counter.direction * records[counter.target]))
        return np.asarray((order.argsort() + uniform) / len(order))

    def enforced(
        self,
        values: Array,
        fixed: Array,
        rng: np.random.Generator,
        within: tuple[float, float] | None = None,
        anchor: Array | None = None,
        asked: Collection[int] = (),
    ) -> tuple[Array, Enforcement]:
        """Correct values and give them their times. The arguments from ``within`` on steer those times."""
        rows = np.column_stack([values, np.full((len(values), len(self.time_fields)), np.nan)])
        records = self.records(rows)
        enforcement = Enforcement(self.constraints, records, fixed, self.matching)
        enforcement.correct(rng)
        levels = self._time_levels(records, rng)
        times = self.timestamps.times(rows[:, : self.width], rng, levels, asked, within, anchor)
        for name, seconds in times.items():
            records[name][:] = seconds
        return rows, enforcement

    def _trial(self) -> Enforcement:
        """Return a few plain draws, corrected, which show how hard each constraint is to keep."""
        rng = np.random.default_rng(0)
        values = self._plain(TRIAL_ROWS, rng)
        return self.enforced(values, np.zeros(values.shape, bool), rng)[1]

    @cached_property
    def strict(self) -> list[Constraint]:
        """The constraints that too few plain draws keep for the others to be rejected."""
        if not self.constraints.constraints:
            return []
        # Moving rows onto a stated limit would pile them up there.
        return [each for each in self._trial().too_strict() if each.computes or not each.is_certain]

    def _valid(
        self, values: Array, fixed: Array, conditions: Conditions, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        rows, enforcement = self.enforced(
            values, fixed, rng, conditions.times, asked=conditions.asked
        )
        return rows, enforcement.valid(self.strict) & conditions.met_by(rows)

    def _by_rejection(self, conditions: Conditions, count: int, rng: np.random.Generator) -> Array:
        values = self._plain(count, rng)
        rows, valid = self._valid(values, np.zeros(values.shape, bool), conditions, rng)
        return np.asarray(rows[valid])

    def _proposed(self, conditions: Conditions, count: int, rng: np.random.Generator) -> Array:
        """Draw from the conditionals, and keep the draws that the density favours most over them.

        That is rejection sampling, under a ceiling low enough to keep ``ACCEPTED`` of the draws.
        """
        conditional_model = self.model.conditional_model
        values = np.full((math.ceil(count / ACCEPTED), self.width), np.nan)
        values[:, [*conditions.points]] = [*conditions.points.values()]
        wanted = np.ones(values.shape, bool)
        wanted[:, [*conditions.points]] = False
        # A single level is the same in every row, and so leaves the chances after it equal.
        allowed = conditions.allowed
        first = sorted(allowed, key=lambda index: len(allowed[index].levels or ()) != 1)
        proposal, chances = conditional_model.sample(values, wanted, first, rng, allowed)
        if chances.mean(0).min() < LEAST_CHANCE:
            return values[:0]

        # Systematic resampling by those chances, which leaves equal ones alone.
        total = chances.prod(1).cumsum()
        points = (np.arange(len(values)) + rng.uniform(0.01, 0.99)) * total[-1] / len(values)
        rows = np.searchsorted(total, points)
        values = values[rows]
        wanted[:, first] = False
        proposal = (
            proposal[rows]
            + conditional_model.sample(values, wanted, self.drawing_order, rng, {})[0]
        )

        ratio = self.model.log_density_up_to_constant(values, small=True) - proposal
        return np.asarray(values[resampled(ratio, count, rng)])

    def _conditionally(self, conditions: Conditions, count: int, rng: np.random.Generator) -> Array:
        values = self._proposed(conditions, count, rng)
        if not len(values):
            return np.zeros((0, self.width + len(self.time_fields)))
        fixed = conditions.fixed(count)
        records = Records.of(self.schema, values)
        contradicted = np.zeros(count, bool)
        for constraint in self.constraints:
            indices = [self.fields[name].variable for name in constraint.fields]
            if not constraint.spans_rows and all(i is not None and fixed[0, i] for i in indices):
                contradicted |= constraint.violations(records) & (
                    rng.random(count) < constraint.compliance
                )

        # A value within a range still takes the column's common values and its grid, if it can.
        ranges = [index for index, each in conditions.allowed.items() if each.levels is None]
        if ranges:
            rows, valid = self._valid(
                values, fixed & ~np.isin(np.arange(self.width), ranges), conditions, rng
            )
            if valid.mean() >= COMMON:
                return np.asarray(rows[valid])
        rows, valid = self._valid(values, fixed, conditions, rng)
        return np.asarray(rows[valid & ~contradicted])

    def rows(self, count: int, rng: np.random.Generator, conditions: Conditions) -> Array:
        """Draw ``count`` independent rows, resampled by the model's critic if it has one."""
        critic = self.model.sample_critic
        # A column may have too few values for a pool of distinct ones.
        if critic is None or any(
            isinstance(each, UniqueKey) and self.fields[each.target].kind != "key"
            for each in self.stated
        ):
            return self._unweighted(count, rng, conditions)
        pool = self._unweighted(POOL * count, rng, conditions)
        return np.asarray(pool[resampled(critic.log_ratio(pool[:, : self.width]), count, rng)])

    def _unweighted(self, count: int, rng: np.random.Generator, conditions: Conditions) -> Array:
        restricted = bool(conditions.asked)
        draw = self._by_rejection
        tried = TRIAL_ROWS if restricted else min(count + count // 50, CHUNK_ROWS)
        parts = [draw(conditions, tried, rng)]
        least = COMMON if self.model.conditionals else LEAST_PASSING
        if restricted and len(parts[0]) < least * tried:
            draw = self._conditionally
            tried = min(count + count // 50, CHUNK_ROWS)
            parts = [draw(conditions, tried, rng)]
        while (found := len(drawn := self._without_repeats(np.concatenate(parts)))) < count:
            parts = [drawn]
            if tried >= 5 / LEAST_PASSING and found < LEAST_PASSING * tried:
                raise InputError(self._why_none(conditions))
            more = int(1.1 * (count - found) * tried / max(found, 1)) + 10
            more = min(more, CHUNK_ROWS if found else 1000)
            parts.append(draw(conditions, more, rng))
            tried += more
        return drawn[:count]

    def _why_none(self, conditions: Conditions) -> str:
        if conditions.text:
            return f"No row of this model has {conditions.text}: that breaks a rule of the table, or never occurs."
        if not self.stated:
            return "This model draws no row that keeps the table's rules; fit it again."
        records = self._trial().records
        hardest = max(self.stated, key=lambda each: each.violations(records).sum())
        return f"This model draws too few rows that keep the stated rules, above all that {hardest.describe(records)}."

    def _without_repeats(self, rows: Array) -> Array:
        """Drop the rows that repeat a modelled value which a stated rule says is unique."""
        for each in self.stated:
            if isinstance(each, UniqueKey):
                rows = rows[~each.violations(self.records(rows))]
        return rows

    def values(self, count: int, rng: np.random.Generator) -> Array:
        """Draw the variables' values of ``count`` independent rows, (count, variables)."""
        return self.rows(count, rng, Conditions(self.schema))[:, : self.width]

    def _in_order(self, rows: Array, fixed: Array) -> Array:
        """Sort the rows by the first column that only grows, and rearrange any other such column to follow."""
        for place, constraint in enumerate(self.monotone):
            records = self.records(rows)
            values = constraint.direction * records[constraint.target]
            known = np.flatnonzero(np.isfinite(values))
            order = known[np.argsort(values[known], kind="stable")]
            if place == 0:
                rows[known] = rows[order]
            elif constraint.violations(records).any() and len(constraint.fields) == 1:
                records.assign(constraint.target, known, records[constraint.target][order])
                Solver(self.constraints, records, fixed).force(self.constraints.computing)
        return rows

    def frames(
        self,
        count: int,
        rng: np.random.Generator,
        where: Mapping[Any, Any] | None = None,
        typed: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """Draw any number of rows, in chunks. If ``typed``, dates are never text."""
        if count < 1:
            raise InputError(f"The number of samples must be at least 1, not {count}.")
        conditions = Conditions.of(self.schema, self.constraints.marginals, where)
        writer = Writer(self.schema, self.constraints, int(rng.integers(2**31)), typed)
        for start in range(0, count, CHUNK_ROWS):
            rows = self.rows(min(CHUNK_ROWS, count - start), rng, conditions)
            rows = self._in_order(rows, conditions.fixed(len(rows)))
            yield writer.frame(self.records(rows), start, rng)
