"""The series of a model of format 5, which had a Kalman filter and a few scales for each column.

Those describe a process. Today's model of a series is fitted, and calibrated, on rows simulated from it.
"""

from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.structure.context_score import Context, grouped
from ddde.structure.row_index import RowIndex
from ddde.structure.series import FROZEN_ROWS, SeriesModel
from ddde.structure.window_features import SPREAD

ROWS = 6000
MAX_ENTITIES = 50
# The stored scales say nothing of cycles, so the simulation errs on the wide side.
CAUTION = 1.5
GAUSSIAN_SPIKE = 3.0
# The stored units are those of a mean of this many rows.
WINDOW = 10
PERSISTENCES = np.linspace(0, 0.95, 20)


def _simulated(sensor: dict[str, Any], shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Return rows (entities, steps) around 0, in units of one step: an AR(1) process and a random walk."""
    shift = np.nanmedian(sensor["shift_unit"] / sensor["step_unit"])
    noise = rng.standard_t(5, shape) / 1.56
    if np.isnan(sensor["diffusion"]):
        # For a random walk, the means of two windows differ by 2.6 steps.
        return np.asarray(noise.cumsum(1) * max(np.nan_to_num(shift) / 2.6, 1))
    lags = np.abs(np.subtract.outer(np.arange(WINDOW), np.arange(WINDOW)))
    shifts = [np.sqrt((each**lags).mean() / (2 - 2 * each)) for each in PERSISTENCES]
    persistence = PERSISTENCES[min(np.searchsorted(shifts, shift), len(shifts) - 1)]
    # An AR(1) process is an exponential moving average of its noise.
    average = pd.DataFrame(noise.T).ewm(alpha=1 - persistence).mean().to_numpy().T
    level = average * np.sqrt((1 + persistence) / 2) / (1 - persistence)
    pace = shift * np.sqrt(sensor["diffusion"] * sensor["gap"])
    return np.asarray(level + pace * rng.normal(size=shape).cumsum(1))


def upgraded(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return a context's arrays with today's series in place of the earlier one."""
    stored = {int(index): each for index, each in sorted(grouped(arrays)["sensors"].items())}
    dropped = ("sensors.", "tails.spike.", "tails.shift.", "tails.change.")
    context = Context.from_arrays({n: a for n, a in arrays.items() if not n.startswith(dropped)})
    first = next(iter(stored.values()))
    steps = int(np.clip(first["rows"] / len(first["keys"]), 20, ROWS))
    shape = min(max(ROWS // steps, 1), MAX_ENTITIES), steps
    rng = np.random.default_rng(0)
    values = np.zeros((shape[0] * steps, max(stored) + 1))
    for index, sensor in stored.items():
        values[:, index] = _simulated(sensor, shape, rng).ravel()
    entities, turns = np.divmod(np.arange(len(values)), steps)
    last = np.nan_to_num(first["last_time"]).max()
    times = last - (steps - 1 - turns) * (first["gap"] or 1.0)
    row_index = RowIndex(times, entities, entities, np.full(len(times), np.nan))
    fitted = SeriesModel.fit(values, row_index, sorted(stored))
    assert fitted is not None
    # Heavy tails show in the calibration scores of spikes, which are logs of z-scores.
    spike = np.exp(np.quantile(arrays["tails.spike.scores"], 0.99))
    caution = CAUTION * max(spike / GAUSSIAN_SPIKE, 1.0)
    for index, new in fitted[0].sensors.items():
        sensor = stored[index]
        new.logged = sensor["logged"]
        new.scale = caution * np.median(new.scale) * sensor["step_unit"]
        new.keys = sensor["keys"]
        new.level = sensor["last_level"]
        # Only the last level was stored, and not the one that the column returns to.
        new.mobility = max(new.mobility, 1.0)
        if sensor["longest"].max() > FROZEN_ROWS:
            # It has stood still before, and the simulation never does.
            new.covariance[:, SPREAD, SPREAD] = 1e6
    context.adopt(*fitted)
    return context.arrays()
