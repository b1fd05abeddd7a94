"""One column of a series: its units, its cycles, and the density of its window features."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.resolution import resolution, robust_scale
from ddde.structure import expected_level, seasonality, trends
from ddde.structure.row_index import RowIndex
from ddde.structure.row_order import RowOrder
from ddde.structure.tail_probability import independent_rows
from ddde.structure.window_features import (
    FEATURES,
    JUMP,
    LENGTHS,
    SPREAD,
    jumps,
    mahalanobis,
    moments,
    window_features,
)

DEGREES_OF_FREEDOM = 10.0
# The variance that is added to each standardised feature.
RIDGE = 0.1
# Less than this is no news, however sure: a change of level in standard deviations, one of the log of
# the spread, and a jump as a share of their mean size.
LEAST_LEVEL = 0.15
LEAST_SPREAD = 0.5
LEAST_JUMP = 0.5
# This share of the training data's residuals lies beyond each of their usual limits.
BEYOND_LIMITS = 0.002
# A column whose training data is worth this many independent rows counts for half.
HALF_WEIGHT = 30
# An entity's own scale soon takes over from the pooled one past this many rows.
PRIOR_ROWS = 10


class Timeline(NamedTuple):
    """A table's rows in order and, if they are dated, their slots in the cycles, (cycles, n)."""

    order: RowOrder
    wall_times: Array
    slots: Array | None

    @classmethod
    def of(cls, row_index: RowIndex) -> Self:
        dated = np.isfinite(row_index.wall_times).any()
        slots = seasonality.slots_of(row_index.wall_times) if dated else None
        return cls(RowOrder.of(row_index.series, row_index.times), row_index.wall_times, slots)


class Residuals(NamedTuple):
    """The known values of one column, standardised and in ``order``. All arrays are (n,).

    Attributes:
        away: Each value less its cycles and its expected level.
        jumps: See :func:`ddde.structure.window_features.jumps`.
        steps: The size of each change from the row before.
    """

    order: RowOrder
    away: Array
    jumps: Array
    steps: Array


def _grows_in_proportion(order: RowOrder, values: Array) -> bool:
    """Say whether the size of a step depends less on the level when it is taken as a ratio."""
    if values.min() <= 0 or not order.steps(values).any():
        return False
    centred = order.centred(np.log(values))
    levels = pd.Series(centred + order.back(centred, 1)).rank()
    plain, ratio = (
        pd.Series(np.abs(each - order.back(each, 1)))
        .groupby(order.group)
        .rank(pct=True)
        .corr(levels)
        for each in (values, np.log(values))
    )
    return bool(plain > 0.1 + abs(ratio))


def _entity_scales(order: RowOrder, values: Array) -> Array:
    """Return each entity's standard deviation, and then a wide one for a new entity."""
    groups = pd.Series(values).groupby(order.group)
    count = groups.size().to_numpy()
    least = resolution(values, robust_scale(values)) / 4
    own = np.log(groups.std().fillna(0).to_numpy().clip(max(least, 1e-300)))
    usual = np.average(own, weights=count)
    scales = np.exp(own + (usual - own) * (PRIOR_ROWS / (count + PRIOR_ROWS)) ** 2)
    return np.append(scales, np.quantile(scales, 0.9))


@dataclass
class Sensor:
    """Arrays by entity end with an entry for one that is new.

    Attributes:
        logged: Whether it is judged by its logarithm, because its steps grow with it.
        keys: The entities' digests.
        level, scale: By entity.
        effects: Those of its cycles, in units of the scale.
        mobility: See :func:`ddde.structure.expected_level.mobility`.
        optimism: By how much new rows lie further from the cycles than the rows that those were fitted to.
        weight: How much it counts, from 0 to 1. A smooth column has shown little of what it can do.
        limits: See :func:`ddde.structure.window_features.window_features`.
        centre, covariance: Of its features, (lengths, f) and (lengths, f, f).
    """

    logged: bool
    keys: Array
    level: Array
    scale: Array
    effects: Array
    mobility: float
    optimism: float = 1.0
    weight: float = 1.0
    limits: Array = field(default_factory=lambda: np.zeros(0))
    centre: Array = field(default_factory=lambda: np.zeros(0))
    covariance: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def standardising(
        cls, timeline: Timeline, column: Array, earlier: Self | None = None
    ) -> Self | None:
        """Fit what :meth:`residuals` needs, or return None if there are too few values.

        Args:
            earlier: Its cycles are kept, as far as these rows do not correct them.
        """
        order, values = timeline.order.known(column)
        if (order.depth > 0).sum() < trends.MIN_ROWS:
            return None
        logged = _grows_in_proportion(order, values) if earlier is None else earlier.logged
        values = _transformed(values, logged)
        scale = _entity_scales(order, values)
        effects = np.zeros(seasonality.SLOTS)
        optimism = 1.0
        if timeline.slots is not None:
            slots = timeline.slots[:, order.rows]
            if earlier is not None:
                effects += earlier.effects * earlier.scale[-1] / scale[-1]
            rest = order.centred(values) / scale[order.group] - effects[slots].sum(0)
            effects += seasonality.fit(rest, timeline.wall_times[order.rows], slots, order.group)
            values = values - effects[slots].sum(0) * scale[order.group]
            # Akaike's final prediction error; a median has 1.57 times the variance of a mean.
            fitted = min(np.count_nonzero(effects[np.unique(slots)]) / len(values), 0.5)
            optimism = float(np.sqrt((1 + 1.57 * fitted) / (1 - fitted)))
        level = pd.Series(values).groupby(order.group).median().to_numpy()
        standard = (values - level[order.group]) / scale[order.group]
        # From here on the unit is the spread that the cycles leave.
        unit = max(standard.std(), 1e-3)
        keys = order.keys[order.depth == 0]
        mobility = expected_level.mobility(order, standard)
        return cls(
            logged, keys, np.append(level, np.nan), scale * unit, effects / unit, mobility, optimism
        )

    def _entities(self, order: RowOrder) -> Array:
        """Return each row's place among the keys, or -1."""
        return np.asarray(
            pd.Index(self.keys).get_indexer(order.keys[order.depth == 0])[order.group]
        )

    def residuals(
        self, timeline: Timeline, column: Array, block: int, elapsed: Array | None
    ) -> Residuals:
        """Standardise a column of the table, and take out what was expected of it.

        Args:
            elapsed: Each row's time from the training data, over their span; None for those rows themselves.
        """
        order, values = timeline.order.known(column)
        values = _transformed(values, self.logged)
        entity = self._entities(order)
        first = values[np.arange(len(values)) - order.depth]
        is_new = np.isnan(self.level[entity])
        level = np.where(is_new, first, self.level[entity])
        standard = ((values - level) / self.scale[entity]).clip(-1e6, 1e6)
        steps = np.abs(standard - order.back(standard, 1))
        if timeline.slots is not None and self.effects.any():
            cycles = self.effects[timeline.slots[:, order.rows]].sum(0)
            if elapsed is not None:
                seconds = timeline.wall_times[order.rows]
                cycles = seasonality.by_any_clock(
                    self.effects, cycles, standard, seconds, order.group
                )
            standard -= cycles
        if elapsed is None:
            standard *= self.optimism
        away = standard
        drifts = self.mobility > expected_level.DRIFTING
        if len(values) and (drifts or elapsed is not None):
            reach = 0.0 if elapsed is None else self.mobility * elapsed[order.rows]
            reach = np.where(drifts | is_new, np.inf, reach)
            away = standard - expected_level.expected(order, standard, block, reach)
        return Residuals(order, away, jumps(order, standard), steps)

    def less(self, order: RowOrder, column: Array, places: Array, amounts: Array) -> Array:
        """Return the column's values at some places in the order, less some standardised amounts."""
        values = _transformed(column[order.rows[places]], self.logged)
        values = values - amounts * self.scale[self._entities(order)[places]]
        return np.asarray(np.exp(values.clip(max=700)) if self.logged else values)

    def features(self, residuals: Residuals, lengths: int) -> Iterator[tuple[Array, Array]]:
        """Yield, for each length, which rows have such a window, (n,), and the features (f, n)."""
        order, away, jump, steps = residuals
        for length in LENGTHS[:lengths]:
            yield order.depth >= length - 1, window_features(away, jump, steps, length, self.limits)

    def fitted(self, residuals: Residuals, lengths: int) -> Self:
        """Return it with the weight, the limits and the features' moments of these residuals."""
        step = max(residuals.steps.mean(), 1e-6)
        low, high = np.quantile(residuals.away, [BEYOND_LIMITS, 1 - BEYOND_LIMITS])
        longest = max(np.quantile(residuals.steps, 1 - BEYOND_LIMITS), step)
        sensor = replace(self, limits=np.array([low, high, step / 500, longest]))
        least = np.full(len(FEATURES), LEAST_LEVEL * residuals.away.std())
        least[SPREAD] = LEAST_SPREAD
        least[JUMP] = LEAST_JUMP * np.abs(residuals.jumps).mean()
        each = [
            moments(features[:, whole] if whole.any() else features, RIDGE, least)
            for whole, features in sensor.features(residuals, lengths)
        ]
        sensor.centre, sensor.covariance = map(np.array, zip(*each, strict=True))
        rows = independent_rows(residuals.away)
        sensor.weight = rows / (rows + HALF_WEIGHT)
        return sensor

    def surprise(self, features: Array, place: int) -> Array:
        """Return the weighted -log density (n,) of the features of one length, less that of a typical row."""
        squares = mahalanobis(features, self.centre[place], self.covariance[place])
        width = len(FEATURES) if place else 1
        log_ratio = np.log((DEGREES_OF_FREEDOM + squares) / (DEGREES_OF_FREEDOM + width))
        return np.asarray(self.weight * (DEGREES_OF_FREEDOM + width) / 2 * log_ratio)

    def z_scores(self, features: Array, place: int) -> Array:
        """Standardise each of the features (f, n) of one length."""
        scales = np.sqrt(np.diag(self.covariance[place]))
        return np.asarray((features - self.centre[place, :, None]) / scales[:, None])

    def with_entities_of(self, earlier: Self) -> Self:
        """Return it with the entities that only an earlier sensor knows."""
        absent = np.flatnonzero(~np.isin(earlier.keys, self.keys))
        return replace(
            self,
            keys=np.append(earlier.keys[absent], self.keys),
            level=np.append(earlier.level[absent], self.level),
            scale=np.append(earlier.scale[absent], self.scale),
        )

    def moved(self, timeline: Timeline, column: Array, share: float) -> Self:
        """Return it with each entity's level moved by ``share`` towards that of later rows. New entities are added."""
        order, values = timeline.order.known(column)
        entity = self._entities(order)
        values = _transformed(values, self.logged)
        if timeline.slots is not None:
            values = (
                values - self.effects[timeline.slots[:, order.rows]].sum(0) * self.scale[entity]
            )
        groups = pd.Series(values).groupby(order.keys)
        later = groups.median()[groups.size() >= PRIOR_ROWS]
        level = pd.Series(self.level[:-1], self.keys)
        level = (level + share * (later - level)).combine_first(level).combine_first(later)
        scale = pd.Series(self.scale[:-1], self.keys).reindex(
            level.index, fill_value=self.scale[-1]
        )
        return replace(
            self,
            keys=level.index.to_numpy(copy=True),
            level=np.append(level, np.nan),
            scale=np.append(scale, self.scale[-1]),
        )


def _transformed(values: Array, logged: bool) -> Array:
    return np.log(values.clip(1e-30)) if logged else values
