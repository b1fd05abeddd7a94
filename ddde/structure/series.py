"""A series as a table of window features, and the density of that table.

Each column is standardised for its entity, and its cycles and its expected level are taken out. For each
window length, the features of one column follow a multivariate Student's t, and the means of all
columns one Gaussian. A row's signal is a weighted mean of their -log densities, each scaled to 0 at its
median in the training data and 1 at its 99th percentile. No row is judged by a later one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ddde.arrays import Array
from ddde.structure import expected_level
from ddde.structure.row_index import RowIndex
from ddde.structure.row_order import RowOrder, since_change
from ddde.structure.sensor import Residuals, Sensor, Timeline
from ddde.structure.window_features import JUMP, LENGTHS, MEAN, SPREAD, mahalanobis, moments

CAUSES = ("higher", "lower", "erratic", "calm", "frozen", "spike up", "spike down")
# Rows this close are taken to belong together, in a split and in an event.
WINDOW = 10
# What the Gaussian across columns counts for, beside the columns' own densities.
JOINT = 0.2
JOINT_RIDGE = 0.1
# A window length needs this many times its rows in the training data.
LEAST_WINDOWS = 20
# A jump of this many of its standard deviations is a spike, and this many equal values are frozen.
SPIKE = 3.0
FROZEN_ROWS = 4


class Blame(NamedTuple):
    """For each row: its most surprising variable, an index into ``CAUSES``, and the value that was expected."""

    surprise: Array
    variable: Array
    cause: Array
    expected: Array

    @classmethod
    def none(cls, count: int) -> Self:
        return cls(
            np.full(count, -np.inf),
            np.zeros(count, int),
            np.zeros(count, int),
            np.full(count, np.nan),
        )

    def consider(
        self,
        index: int,
        sensor: Sensor,
        residuals: Residuals,
        column: Array,
        surprise: Array,
        windows: list[tuple[Array, Array]],
    ) -> None:
        """Blame one variable, in place, where it is the most surprising so far."""
        order = residuals.order
        places = np.flatnonzero(surprise > self.surprise[order.rows])
        z = np.array(
            [
                sensor.z_scores(features[:, places], k) * whole[places]
                for k, (whole, features) in enumerate(windows)
            ]
        )
        means, spreads = z[:, MEAN], z[:, SPREAD]
        cause = np.argmax([means.max(0), -means.min(0), spreads.max(0), -spreads.min(0)], 0)
        still = np.minimum(since_change(column[order.rows]), order.depth)[places] + 1
        cause[(still >= FROZEN_ROWS) & (spreads.min(0) < -2)] = CAUSES.index("frozen")
        jump = z[:2, JUMP].sum(0)
        jumped = np.abs(jump) > np.maximum(SPIKE, np.abs(means[0]) / 2)
        # A step within a shift, or back from one, is no spike.
        jumped &= (np.abs(jump) > np.abs(means[1:]).max(0, initial=0)) & (jump * means[0] > -SPIKE)
        amounts = np.where(jumped, residuals.jumps[places], residuals.away[places])
        # A row without a past shows no more than that it is off itself.
        is_spike = jumped | (order.depth[places] < LENGTHS[1] - 1)
        cause[is_spike] = CAUSES.index("spike up") + (amounts[is_spike] < 0)
        new = surprise[places], index, cause, sensor.less(order, column, places, amounts)
        for own, values in zip(self, new, strict=True):
            own[order.rows[places]] = values


@dataclass
class SeriesModel:
    """The density of a series' window features.

    Attributes:
        sensors: By variable.
        block: The rows in a block, for the expected level.
        period: The training data's first and last time, and the usual time between its rows.
        joint: The covariance of the sensors' window means, (lengths, sensors, sensors).
        usual: The median and the 99th percentile of the two -log densities, (2, 2, lengths).
    """

    sensors: dict[int, Sensor]
    block: int
    period: Array
    joint: Array = field(default_factory=lambda: np.zeros(0))
    usual: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def fit(
        cls,
        values: Array,
        row_index: RowIndex,
        variables: Iterable[int],
        earlier: Self | None = None,
    ) -> tuple[Self, Array] | None:
        """Return the model and the :meth:`signals` of its own rows, in order; or None if there are too few."""
        timeline = Timeline.of(row_index)
        order = timeline.order
        sensors = {
            index: sensor
            for index in variables
            if (
                sensor := Sensor.standardising(
                    timeline, values[:, index], earlier.sensors[index] if earlier else None
                )
            )
        }
        if not sensors:
            return None
        rows = [order.rows[order.depth >= length - 1] for length in LENGTHS]
        rows = [
            own for own, n in zip(rows, LENGTHS, strict=True) if len(own) >= LEAST_WINDOWS * (n - 1)
        ]
        block = expected_level.block_size(order)
        residuals = {
            i: s.residuals(timeline, values[:, i], block, None) for i, s in sensors.items()
        }
        sensors = {i: s.fitted(residuals[i], len(rows)) for i, s in sensors.items()}
        if earlier:
            sensors = {i: s.with_entities_of(earlier.sensors[i]) for i, s in sensors.items()}
        period = order.times.min(), order.times.max(), np.median(order.steps(order.times))
        model = cls(sensors, block, np.array(period))

        by_column, means, _ = model._by_column(values, residuals.values())
        doubt = 2 * np.array([1 - sensor.weight for sensor in sensors.values()])
        model.joint = np.array(
            [moments(means[k][:, own], JOINT_RIDGE, doubt)[1] for k, own in enumerate(rows)]
        )
        both = np.array([by_column, model._jointly(means)])
        usual = [np.quantile(both[:, k, own], [0.5, 0.99], axis=1) for k, own in enumerate(rows)]
        model.usual = np.stack(usual, -1)
        return model, model._combined(both, order)[:, order.rows]

    def _by_column(self, values: Array, every: Iterable[Residuals]) -> tuple[Array, Array, Blame]:
        """Return the sensors' summed surprise (lengths, n), their means (lengths, sensors, n), and the blame."""
        lengths = len(next(iter(self.sensors.values())).centre)
        total = np.zeros((lengths, len(values)))
        means = np.zeros((lengths, len(self.sensors), len(values)), np.float32)
        blame = Blame.none(len(values))
        for place, ((index, sensor), residuals) in enumerate(
            zip(self.sensors.items(), every, strict=True)
        ):
            rows = residuals.order.rows
            windows = list(sensor.features(residuals, lengths))
            own = np.zeros(len(rows))
            for k, (whole, features) in enumerate(windows):
                surprise = whole * sensor.surprise(features, k)
                own += (k + 1) * surprise
                total[k, rows] += surprise
                means[k, place, rows] = whole * (features[MEAN] - sensor.centre[k, MEAN])
            blame.consider(index, sensor, residuals, values[:, index], own, windows)
        return total, means, blame

    def _jointly(self, means: Array) -> Array:
        """Return the log of the means' squared Mahalanobis distance, (lengths, n), so that it saturates too."""
        zero = np.zeros(len(self.sensors))
        squares = [
            mahalanobis(own, zero, each) for own, each in zip(means, self.joint, strict=True)
        ]
        return np.asarray(np.log(np.array(squares) + len(self.sensors)))

    def _combined(self, both: Array, order: RowOrder) -> Array:
        middle, high = self.usual[..., None]
        by_column, jointly = (both - middle) / (high - middle).clip(0.05)
        scaled = by_column + JOINT * (jointly - by_column) if len(self.sensors) > 1 else by_column
        # A fault that has left the shorter window is over, though it still fills the longer.
        for k in range(2, len(scaled)):
            scaled[k] = np.minimum(scaled[k], 1 + 2 * scaled[k - 1].clip(0))
        # The longer a window, the more it counts.
        weights = np.arange(1, len(scaled) + 1)[:, None]
        signals = (weights * scaled).cumsum(0) / weights.cumsum(0)
        depth = np.full(both.shape[-1], -1)
        depth[order.rows] = order.depth
        return np.where(depth >= np.array(LENGTHS[: len(scaled)])[:, None] - 1, signals, np.nan)

    def signals(
        self, values: Array, row_index: RowIndex, timed: bool = True
    ) -> tuple[Array, Blame]:
        """Return the rows' signals (lengths, n) by the first one, two, ... lengths, and their blame.

        A signal is NaN where the row's past is too short for it.

        Args:
            timed: Whether the rows have the training data's clock. Otherwise they are taken to follow it.
        """
        timeline = Timeline.of(row_index)
        first, last, step = self.period
        times = row_index.times if timed else last + step * (row_index.times + 1)
        elapsed = np.maximum(times - last, first - times).clip(0) / max(last - first, 1e-9)
        every = (
            s.residuals(timeline, values[:, i], self.block, elapsed)
            for i, s in self.sensors.items()
        )
        by_column, means, blame = self._by_column(values, every)
        signals = self._combined(np.array([by_column, self._jointly(means)]), timeline.order)
        # Without the time, a cycle would pass for a fault.
        untimely = timeline.slots is None and any(s.effects.any() for s in self.sensors.values())
        signals[:, np.isinf(blame.surprise) | untimely] = np.nan
        return signals, blame

    def moved(self, values: Array, row_index: RowIndex, share: float) -> Self:
        """Return it with its levels moved by ``share`` towards those of later rows."""
        timeline = Timeline.of(row_index)
        sensors = {i: s.moved(timeline, values[:, i], share) for i, s in self.sensors.items()}
        return replace(self, sensors=sensors)
