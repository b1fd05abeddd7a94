"""The columns that scoring adds to a table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.model.calibration import discovery_threshold
from ddde.model.explain import explain
from ddde.model.fitted import FittedModel


def threshold(
    model: FittedModel,
    false_alarm_rate: float | None,
    false_discovery_rate: float | None,
    scores: Iterable[Array],
) -> float | None:
    """The p-value at or below which to flag. Only a false-discovery rate consumes ``scores``."""
    if model.calibration is None:
        if false_alarm_rate is None and false_discovery_rate is None:
            return None
        raise InputError(
            "This model has no calibration rows; fit with ddde fit DATA or AnomalyDetector."
        )
    if false_discovery_rate is None:
        return model.calibration.threshold(false_alarm_rate)
    if false_alarm_rate is not None:
        raise InputError("Give a false-alarm rate or a false-discovery rate, not both.")
    model.calibration.threshold(false_discovery_rate)
    return discovery_threshold(
        model.calibration.p_values(np.concatenate(list(scores))), false_discovery_rate
    )


def detect(model: FittedModel, values: Array, threshold: float | None) -> pd.DataFrame:
    """Flag the rows whose p-value is at most ``threshold``; None leaves ``is_anomaly`` blank.

    Flagged rows get a reason, and so does any row with a kind of cell that training never showed.
    """
    log_score, score = model.evaluate(values)
    p_value = (
        np.full(len(values), np.nan)
        if model.calibration is None
        else model.calibration.p_values(score)
    )
    flagged = p_value <= (threshold or 0.0)
    result = pd.DataFrame(
        {
            model.density_column: log_score,
            "score": score,
            "p_value": p_value,
            "is_anomaly": pd.array([None] * len(values), "boolean")
            if threshold is None
            else flagged,
            "column": pd.Series(index=range(len(values)), dtype="str"),
            "expected": pd.Series(index=range(len(values)), dtype="str"),
        }
    )
    if model.images is None:
        odd = flagged | model.schema.encode(values).novelty.any(1)
        if odd.any():
            result.loc[odd, "column"], result.loc[odd, "expected"] = explain(model, values[odd])
    return result


def beside(inputs: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The input's columns, then the added ones. An input of the same name becomes ``input_NAME``."""
    taken = {*inputs.columns, *added.columns}
    renamed = {}
    for name in inputs.columns.intersection(added.columns):
        new = name
        while new in taken:
            new = f"input_{new}"
        renamed[name] = new
    return pd.concat([inputs.rename(columns=renamed), added.set_axis(inputs.index)], axis=1)
