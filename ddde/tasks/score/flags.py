"""The columns that scoring adds to a table."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.tables import Chunk
from ddde.model.calibration import DEFAULT_RATE, discovery_threshold
from ddde.model.fitted import FittedModel
from ddde.model.manifest import ENTITIES
from ddde.schema.variables import OPEN
from ddde.structure.context_score import CAUSES
from ddde.tasks.score.reasons import AS_A_WHOLE, by_rule, explain, in_context
from ddde.tasks.score.row_scorer import RowScorer, ScoredChunk


def threshold(
    model: FittedModel,
    false_alarm_rate: float | None,
    false_discovery_rate: float | None,
    scores: Callable[[], Array],
) -> float | None:
    """The p-value at or below which to flag. Only a false-discovery rate calls ``scores``."""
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
    return discovery_threshold(model.calibration.p_values(scores()), false_discovery_rate)


def _broken_rules(scorer: RowScorer, chunk: Chunk) -> dict[int, list[Any]]:
    """Return the stated rules that rows break, by their position in the chunk."""
    broken = defaultdict(list)
    for rule, rows in scorer.breaches or ():
        for place in np.flatnonzero(np.isin(chunk.rows, rows)).tolist():
            broken[place].append(rule)
    return broken


def detect(scorer: RowScorer, scored: ScoredChunk, threshold: float | None) -> pd.DataFrame:
    """Flag the rows whose p-value is at most ``threshold``; None leaves ``is_anomaly`` missing.

    A row with an unreadable cell, or that breaks a stated rule, is flagged whatever the threshold.
    Flagged rows get a reason, and so does any row with a kind of cell that training never showed.
    """
    model = scorer.model
    values = scored.values
    (log_density, score, by_context) = scored.scores
    p_value = (
        np.full(len(values), np.nan)
        if model.calibration is None
        else model.calibration.p_values(score)
    )
    flagged = (p_value <= (threshold or 0.0)) | np.isinf(values).any(1)
    broken = _broken_rules(scorer, scored.chunk)
    flagged[[*broken]] = True
    reasons = np.full((2, len(values)), None)
    if model.images is None:
        novel = (model.schema.encode(values).novelty > -np.log(OPEN)).any(1)
        odd = flagged | novel
        if (evidence := scored.evidence) is not None:
            told = by_context & ((flagged & ~novel) | (evidence.cause == CAUSES.index("new")))
            reasons[:, told] = in_context(model, evidence.at(told), values[told])
            odd &= ~told
        if odd.any():
            reasons[:, odd] = explain(
                scorer, Chunk(scored.chunk.cells.filter(odd), scored.chunk.rows[odd])
            )
            reasons[:, ~flagged & (reasons[1] == AS_A_WHOLE)] = None
    for place, rules in broken.items():
        reasons[:, place] = by_rule(rules[0], *reasons[:, place])
    columns = {model.density_column: log_density, "score": score, "p_value": p_value}
    columns["is_anomaly"] = (
        pd.arrays.BooleanArray(flagged, ~flagged) if threshold is None else flagged
    )
    columns |= {"column": pd.array(reasons[0], "str"), "expected": pd.array(reasons[1], "str")}
    if scorer.audit:
        texts = pd.Series(
            {place: "; ".join(r.text for r in rules) for place, rules in broken.items()},
            dtype="str",
        )
        columns["broken_rules"] = texts.reindex(range(len(values))).array
    return pd.DataFrame(columns, copy=False)


def notes(scorer: RowScorer, threshold: float | None) -> list[str]:
    """Why nothing could be flagged, and what has drifted."""
    rules = scorer.breaches.lines() if scorer.breaches else []
    if (known := scorer.model.calibration) is None:
        return rules
    blank = [f"is_anomaly is blank: {known.shortfall(DEFAULT_RATE)}."] * (threshold is None)
    if scorer.model.context and scorer.model.context.lacks_entities:
        blank.append(
            f"Without a readable {ENTITIES} beside the model, every entity is judged as a new one."
        )
    return rules + blank + scorer.violation_notes + scorer.drift_notes
