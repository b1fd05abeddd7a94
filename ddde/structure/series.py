"""Each number of a series given its own recent past. Three things are asked of it:

- *spike*: the error of an autoregression on the last ``LAGS`` values. Its weights sum to 1, so it
  holds at any level.
- *shift*: the mean of the last ``WINDOW`` values, against the level of :mod:`ddde.structure.kalman`.
  A smooth column has no level to return to, and is set against the window before.
- *frozen*: how long the value has stood still, against the longest that it did in the training data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.resolution import resolution, robust_scale
from ddde.structure import kalman, trends
from ddde.structure.row_order import RowOrder, since_change

LAGS = 6
WINDOW = 10
# A value this many units from its prediction is left out of what later rows are judged by.
OUTLYING = 4.0
# An entity's own scale soon takes over from the pooled one past this many rows.
PRIOR_ROWS = 10
MAX_FITTED = 100_000
# A column is smooth if less than this share of its variance is noise from row to row.
SMOOTH = 0.2
STRETCHES = 4
# A file goes on from the training data if it starts within this many windows of its end.
RECENT = 3
BY_ENTITY = ("step_unit", "shift_unit", "last_level", "last_time")


class Signals(NamedTuple):
    """For each row of the table; NaN where its past is too short.

    Attributes:
        spike, shift: In units of their usual size.
        frozen: Minus the log of the chance of standing still this long.
        predicted, usual: What the value and the window's mean were expected to be.
        still: For how many rows the value has stood still.
    """

    spike: Array
    shift: Array
    frozen: Array
    predicted: Array
    usual: Array
    still: Array


def _unit(values: Array, least: float) -> float:
    """A standard deviation that goes by the tail, so that a column's everyday jumps are no news."""
    known = np.abs(values[np.isfinite(values)])
    return max(float(np.quantile(known, 0.99)) / 2.58, least) if len(known) >= WINDOW else np.nan


def _by_entity(order: RowOrder, values: Array, least: Array) -> Array:
    """Each entity's :func:`_unit`, and a wide one for a new entity. Short ones lean on the rest."""
    known = pd.Series(values).dropna()
    groups = known.abs().groupby(order.group[known.index])
    count = groups.size()
    entities = range(order.group[-1] + 1)
    own = np.log(
        (groups.quantile(0.9) / 1.645).clip(lower=pd.Series(least[count.index], count.index))
    )
    usual = np.average(own, weights=count) if len(own) else np.nan
    shrunk = own + (usual - own) * (PRIOR_ROWS / (count + PRIOR_ROWS)) ** 2
    units = np.exp(shrunk.reindex(entities, fill_value=usual).to_numpy())
    units *= _unit(values / units[order.group], 1.0)
    return np.append(units, np.quantile(units, 0.9))


def _window_means(order: RowOrder, values: Array) -> Array:
    total = sum(order.back(values, lag) for lag in range(WINDOW))
    return np.where(order.depth >= WINDOW - 1, total / WINDOW, np.nan)


@dataclass
class Sensor:
    """One column of a series. Arrays by entity end with an entry for one that is new.

    Attributes:
        keys: The entities' digests, ascending.
        weights: (LAGS + 1, LAGS); row k serves a value that has k before it.
        step_unit, shift_unit, last_level, last_time: By entity.
        diffusion, trend: The pace of the level, as :func:`ddde.structure.kalman.track` takes it. NaN if smooth.
        by_depth: The spike's unit for each length of past, in step units.
        gap: The usual time between rows. After a longer one, larger changes are allowed.
        rest: The commonest value, such as 0, at which standing still can be usual.
        longest: The longest standstill at other values, and at that one.
        rows: How many values it was fitted on.
        logged: Whether it is judged by its logarithm, because its steps grow with it.
    """

    keys: Array
    weights: Array
    step_unit: Array
    shift_unit: Array
    last_level: Array
    last_time: Array
    diffusion: float
    trend: float
    by_depth: Array
    gap: float
    rest: float
    longest: Array
    rows: float
    logged: bool

    @classmethod
    def fit(cls, order: RowOrder, column: Array, like: Self | None = None) -> Self | None:
        """None if there are too few values. ``like`` overrules what they show of its nature."""
        order, values = order.known(column)
        if (order.depth > 0).sum() < trends.MIN_ROWS:
            return None
        logged = _grows_in_proportion(order, values) if like is None else like.logged
        values = _scaled(values, logged)
        smooth = like and like.smooth
        least = _resolutions(order, values) / 2
        steps = np.where(order.depth > 0, values - order.back(values, 1), np.nan)
        distinct, counts = np.unique(values, return_counts=True)
        rest = float(distinct[counts.argmax()])
        still = _still(order, values)
        unknown = np.full(order.group[-1] + 2, np.nan)
        sensor = cls(
            keys=order.keys[order.depth == 0],
            weights=np.zeros((LAGS + 1, LAGS)),
            step_unit=_by_entity(order, steps, least),
            shift_unit=unknown,
            last_level=unknown.copy(),
            last_time=unknown.copy(),
            diffusion=np.nan,
            trend=np.nan,
            by_depth=np.full(LAGS + 1, np.nan),
            gap=float(np.median(order.steps(order.times))),
            rest=rest,
            longest=np.array([still[values != rest].max(initial=1), still.max()], float),
            rows=len(values),
            logged=logged,
        )
        sensor._regress(order, values, least)
        cleaned = sensor._spikes(order, values)[2]
        if smooth is None:
            tame = trends.winsorised(order.centred(cleaned) / sensor.step_unit[order.group])
            smooth = bool(order.steps(tame).var() < 2 * SMOOTH * tame.var())
        means = _window_means(order, cleaned)
        if smooth or not sensor._fit_level(order, means, least / 2):
            sensor.shift_unit = _by_entity(order, means - _earlier(order, means), least / 2)
            last = np.append(order.depth[1:] == 0, True)
            sensor.last_level[:-1] = means[last]
            sensor.last_time[:-1] = order.times[last]
        return sensor

    @property
    def smooth(self) -> bool:
        return bool(np.isnan(self.diffusion))

    def _fit_level(self, order: RowOrder, means: Array, least: Array) -> bool:
        """Noise is what varies within long stretches, and wander what varies between them."""
        rows = pd.DataFrame({"mean": means, "time": order.times})
        stretches = rows.groupby(trends.stretches(order, STRETCHES, 2 * WINDOW))
        units = _by_entity(order, means - stretches["mean"].transform("mean").to_numpy(), least)
        centres = stretches.mean()
        entity = centres.index.to_numpy() // STRETCHES
        moves = centres.groupby(entity).diff().assign(entity=entity).dropna().query("time > 0")
        if len(moves) < 2:
            return False
        moves["mean"] /= units[moves["entity"]]
        slopes = (moves["mean"] / moves["time"]).groupby(moves["entity"]).median()
        self.shift_unit = units
        self.diffusion = 1.5 * float((moves["mean"] ** 2).sum() / moves["time"].sum())
        self.trend = float((slopes**2).mean()) / 4
        for place, own, tracked in self._tracks(order, means):
            self.last_level[place] = tracked.last * units[place]
            self.last_time[place] = order.times[own[-1]]
        return True

    def _tracks(self, order: RowOrder, means: Array) -> Iterator[tuple[int, Array, kalman.Tracked]]:
        entity = self._entity(order)
        known = np.flatnonzero(np.isfinite(means))
        for own in filter(len, np.split(known, np.flatnonzero(np.diff(order.group[known])) + 1)):
            place = int(entity[own[0]])
            unit = self.shift_unit[place]
            start = self.last_level[place] / unit, self.last_time[place]
            times = order.times[own]
            pace = (self.diffusion, self.trend)
            yield place, own, kalman.track(means[own] / unit, times, WINDOW, start, *pace)

    def _shifts(self, order: RowOrder, means: Array) -> tuple[Array, Array]:
        """Each window's distance from where it was expected, and that place."""
        unit = self.shift_unit[self._entity(order)]
        if self.smooth:
            usual = _earlier(order, means)
            return (means - usual) / (unit * self._allowance(order, 2 * WINDOW - 1)), usual
        usual, variance = np.full((2, len(means)), np.nan)
        for _, own, tracked in self._tracks(order, means):
            usual[own] = tracked.level * unit[own]
            variance[own] = tracked.variance
        return (means - usual) / (unit * np.sqrt(variance)), usual

    def _resumed(self, order: RowOrder, values: Array) -> list[Array]:
        """Like :meth:`_shifts` for a file's first rows, which are set against the training data's last."""
        entity = self._entity(order)
        elapsed = np.abs(order.times - self.last_time[entity]) / (WINDOW * self.gap or np.inf)
        unit = np.hypot(self.shift_unit[entity] * (1 + elapsed), self.step_unit[entity])
        last = np.where(elapsed <= RECENT, self.last_level[entity], np.nan)
        return [(values - last) / unit, last]

    def _regress(self, order: RowOrder, values: Array, least: Array) -> None:
        unit = self.step_unit[order.group]
        some = slice(None, None, 1 + len(values) // MAX_FITTED)
        last = order.back(values, 1)
        moves = np.column_stack(
            [((order.back(values, lag) - last) / unit)[some] for lag in range(LAGS + 1)]
        )
        for depth in range(1, LAGS + 1):
            rows = moves[order.depth[some] >= depth]
            calm = rows[(np.abs(np.diff(rows[:, 1 : depth + 1])) < OUTLYING).all(1)]
            calm = calm[np.abs(calm[:, 0]) < OUTLYING]
            past = calm[:, 2 : depth + 1]
            self.weights[depth, 1:depth] = np.linalg.solve(
                past.T @ past + np.eye(depth - 1), past.T @ calm[:, 0]
            )
            errors = rows[:, 0] - rows[:, 1:] @ self.weights[depth]
            self.by_depth[depth] = _unit(errors, float(np.median(least / self.step_unit[:-1])))

    def _entity(self, order: RowOrder) -> Array:
        return np.asarray(pd.Index(self.keys).get_indexer(order.keys))

    def _allowance(self, order: RowOrder, steps: int) -> Array:
        elapsed = order.times - order.back(order.times, steps)
        return np.asarray((elapsed / (steps * self.gap or np.inf)).clip(min=1))

    def _spikes(self, order: RowOrder, values: Array) -> tuple[Array, Array, Array]:
        """Each value's error and prediction, and the values with the spikes taken out.

        After a jump the next values may stay or come back, so the smaller of the two errors counts.
        """
        depth = order.depth.clip(max=LAGS)
        unit = self.step_unit[self._entity(order)] * self.by_depth[depth]
        unit *= self._allowance(order, 1)

        def predicted(past: Array) -> Array:
            last = order.back(past, 1)
            return last + sum(
                self.weights[depth, lag - 1] * (order.back(past, lag) - last)
                for lag in range(2, LAGS + 1)
            )

        plain = predicted(values)
        far = np.abs(values - plain) > OUTLYING * unit
        recent = [order.back(far, lag) & (depth >= lag) for lag in range(1, LAGS + 1)]
        onset = far & ~np.any(recent, axis=0)
        cleaned = np.where(onset, plain, values)
        other = predicted(cleaned)
        best = np.where(np.abs(values - other) < np.abs(values - plain), other, plain)
        return (values - best) / unit, best, cleaned

    def signals(self, order: RowOrder, column: Array) -> Signals:
        order, values = order.known(column)
        values = _scaled(values, self.logged)
        spike, predicted, cleaned = self._spikes(order, values)
        shift, usual = self._shifts(order, _window_means(order, cleaned))
        shift, usual = np.where(np.isnan(shift), self._resumed(order, values), [shift, usual])
        if self.logged:
            predicted, usual = np.exp(np.clip([predicted, usual], None, 700))
        # Standstills are taken to be geometric, with the training data's longest as a one-off.
        still = _still(order, values)
        longest = self.longest[(values == self.rest).astype(int)] + 1
        frozen = (still - 1) / longest * np.log(1 + self.rows / longest)
        frozen = np.where(order.depth > 0, frozen, np.nan)
        found = np.full((len(Signals._fields), len(column)), np.nan)
        found[:, order.rows] = spike, shift, frozen, predicted, usual, still
        return Signals(*found)

    def untimed(self) -> Self:
        """For rows that are numbered from 0, and taken to follow the training data at its usual pace."""
        gap = self.gap or 1.0
        last = np.full_like(self.last_time, np.nan if self.smooth else 0.0)
        return replace(
            self, gap=1.0, diffusion=self.diffusion * gap, trend=self.trend * gap**2, last_time=last
        )

    def toward(self, new: Self, share: float) -> Self:
        """This sensor, moved by ``share`` towards one that was fitted on later rows."""
        keys = np.union1d(self.keys, new.keys)

        def blend(old: Array, later: Array, share: float) -> Array:
            mixed = old + share * (later - old)
            return np.where(np.isnan(old), later, np.where(np.isnan(later), old, mixed))

        def spread(sensor: Sensor, name: str) -> Array:
            values = getattr(sensor, name)
            return np.append(pd.Series(values[:-1], sensor.keys).reindex(keys), values[-1])

        moved = {
            name: blend(spread(self, name), spread(new, name), 1 if "last" in name else share)
            for name in BY_ENTITY
        }
        for name in ("weights", "by_depth", "diffusion", "trend"):
            moved[name] = blend(getattr(self, name), getattr(new, name), share)
        longest = np.maximum(self.longest, new.longest if new.rest == self.rest else 1)
        changes: dict[str, Any] = moved | {"keys": keys, "longest": longest}
        return (
            replace(self, rows=self.rows + new.rows, **changes)
            if self.smooth == new.smooth
            else self
        )


def _scaled(values: Array, logged: bool) -> Array:
    return np.log(values.clip(1e-30)) if logged else values


def _grows_in_proportion(order: RowOrder, values: Array) -> bool:
    """Whether the size of a step depends less on the level when it is taken as a ratio."""
    if values.min() <= 0 or not order.steps(values).any():
        return False
    levels = pd.Series(order.centred(np.log(values)) + order.back(order.centred(np.log(values)), 1))
    plain, ratio = (
        pd.Series(np.abs(each - order.back(each, 1)))
        .groupby(order.group)
        .rank(pct=True)
        .corr(levels.rank())
        for each in (values, np.log(values))
    )
    return bool(plain > 0.1 + abs(ratio))


def _resolutions(order: RowOrder, values: Array) -> Array:
    """Each entity's least step, since entities may be measured in different units."""
    steps = pd.Series(np.abs(values - order.back(values, 1)))
    least = steps.where(steps > 0).groupby(order.group).min()
    return np.asarray(least.fillna(resolution(values, robust_scale(values))))


def _still(order: RowOrder, values: Array) -> Array:
    return np.asarray(1 + np.minimum(since_change(values), order.depth))


def _earlier(order: RowOrder, means: Array) -> Array:
    return np.where(order.depth >= WINDOW, order.back(means, WINDOW), np.nan)
