"""Daily, weekly, monthly and yearly cycles: one additive effect for each slot of each cycle."""

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.time_features import DAY, HOUR, WEEK

# Each cycle's length in seconds and its number of slots, from the shortest.
CYCLES = ((DAY, 288), (WEEK, 168), (30.44 * DAY, 31), (365.25 * DAY, 12))
OFFSETS = np.cumsum([0, *(slots for _, slots in CYCLES)])
SLOTS = int(OFFSETS[-1])
LEAST_TURNS = 2.5
# A cycle counts if its effects in even and in odd turns correlate at least this much.
LEAST_AGREEMENT = 0.3
# A month's last days are counted from its end, since that is when things fall due.
LAST_DAYS = 4
# Another clock takes over once it has left less than this share of the error for a day.
CLEARLY = 0.7


def slots_of(seconds: Array) -> Array:
    """Return each time's slot in each cycle, (cycles, n), numbered through all cycles."""
    seconds = np.nan_to_num(seconds).clip(-1e15, 1e15).astype(int)
    days = (seconds // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    from_start = (days - months).astype(int)
    to_end = (months + 1 - days).astype(int)
    slots = [
        seconds % DAY * CYCLES[0][1] // DAY,
        seconds % WEEK // HOUR,
        np.where(to_end <= LAST_DAYS, CYCLES[2][1] - to_end, from_start),
        months.astype(int) % 12,
    ]
    return np.asarray(np.array(slots) + OFFSETS[:-1, None], np.int16)


def _effects(values: pd.Series, slots: Array, odd: Array) -> pd.Series:
    """Return each slot's median, shrunk by the Spearman-Brown reliability of the two halves."""
    halves = values.groupby([slots, odd]).median().unstack().dropna()
    if halves.shape[1] < 2 or len(halves) < 3 or not halves.std().all():
        return pd.Series(dtype=float)
    agreement = halves.corr().iloc[0, 1]
    # With few slots, two halves can agree by chance.
    if agreement < max(LEAST_AGREEMENT, np.tanh(2 / np.sqrt(max(len(halves) - 3, 1)))):
        return pd.Series(dtype=float)
    return values.groupby(slots).median() * 2 * agreement / (1 + agreement)


def fit(values: Array, seconds: Array, slots: Array, entities: Array) -> Array:
    """Return the effects (SLOTS,) on a column. Each cycle is fitted to what the shorter ones leave.

    Args:
        values, seconds, entities: (n,), by entity and then by time.
        slots: From :func:`slots_of`.
    """
    effects = np.zeros(SLOTS)
    step = np.median(np.abs(np.diff(seconds)))
    for (length, count), own, offset in zip(CYCLES, slots, OFFSETS, strict=False):
        if np.ptp(seconds) < LEAST_TURNS * length or step > length / 3:
            continue
        turns = ((seconds - seconds.min()) // length).astype(int)
        rest = pd.Series(values - effects[slots].sum(0))
        # Without each turn's own level, a trend would pass for a cycle.
        levels = rest.groupby([entities, turns]).transform("median")
        trend = levels.rolling(round(length / max(step, 1)), center=True, min_periods=1).mean()
        found = _effects(rest - trend, own, turns % 2)
        if len(found):
            every = np.arange(offset, offset + count)
            effects[every] = np.interp(every, found.index, found, period=count)
    return effects


def by_any_clock(
    effects: Array, cycles: Array, values: Array, seconds: Array, entities: Array
) -> Array:
    """Return the cycles (n,), moved by an hour wherever the day before fitted them clearly better so.

    People keep their local hours, so in a log that is kept in UTC their habits move with summer time.

    Args:
        cycles: The effects at the rows' own times.
        values, seconds, entities: (n,), by entity and then by time.
    """
    step = np.median(np.abs(np.diff(seconds))) if len(seconds) > 1 else DAY
    if not 0 < step <= HOUR:
        return cycles
    moved = [effects[slots_of(seconds + shift)].sum(0) for shift in (-HOUR, HOUR)]
    choices = np.array([cycles, *moved])
    errors = pd.DataFrame(np.abs(values - choices).T).groupby(entities).cumsum()
    day = round(DAY / step)
    by_entity = errors.groupby(entities)
    recent = (by_entity.shift(1) - by_entity.shift(day + 1)).fillna(0).to_numpy()
    best = (recent * [CLEARLY, 1, 1]).argmin(1)
    return np.asarray(choices[best, np.arange(len(best))])
