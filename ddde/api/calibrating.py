"""Giving a fitted model its p-values, from rows that it did not train on."""

import numpy as np

from ddde.arrays import Array
from ddde.model.anomaly_score import AnomalyScore
from ddde.model.calibration import DEFAULT_RATE, Calibration, ContextCalibration
from ddde.model.fitted import FittedModel
from ddde.preparation.prepared import Earlier, PreparedTable
from ddde.preparation.update import TOPPED_UP
from ddde.structure.context_score import Context
from ddde.structure.row_index import NO_KEY
from ddde.structure.tail_probability import Tail

# More rows than this share are the history's nature, and no errors.
MOST_ERRORS = 0.1
# Rows that are worth at least this share of their number are calibrated as independent ones.
INDEPENDENT = 0.6
# A change is abrupt if the earlier model flags this share of the new rows.
ABRUPT = 0.04


def _row_scores(model: FittedModel, prepared: PreparedTable) -> Array:
    """Errors among the calibration rows would set the threshold above their like, so they count as ordinary.

    A series' odd rows come in runs, which will come again, so they are no sign of errors.
    """
    _, scores, log_odds = model.row_scores(prepared.test_values)
    structure = model.schema.structure
    as_they_are = prepared.contamination or (structure and structure.series is not None)
    if isinstance(model.scorer, AnomalyScore) and log_odds is not None and not as_they_are:
        wrong = model.scorer.errors(model.row_log_odds(prepared.test_values, log_odds))
        if 0 < wrong.sum() <= MOST_ERRORS * len(wrong):
            scores = np.where(wrong, np.median(scores), scores)
            model.notes.append(
                f"In {wrong.sum():,} of the {len(wrong):,} calibration rows a cell is likely wrong, so they "
                "were not allowed to raise the threshold. ddde check lists such cells."
            )
    return scores


def _topped_up(tail: Tail, before: Earlier) -> Tail:
    """Top a tail up with the earlier model's scores of the new rows, which it had not seen either.

    After an abrupt change they would dull the threshold, and its own calibration scores serve instead.
    """
    earlier = before.model
    assert earlier.calibration is not None
    own = (
        earlier.context.tails["row"] if earlier.context else Tail.plain(earlier.calibration.scores)
    )
    ahead = Tail.of(earlier.row_scores(before.values)[1])
    gradual = (own.surprise(ahead.scores) > -np.log(DEFAULT_RATE)).mean() < ABRUPT
    tail = tail.topped_up(ahead if gradual else own, max(2 * len(tail.scores), TOPPED_UP))
    return tail.topped_up(own, TOPPED_UP)


def _row_tail(model: FittedModel, scores: Array, prepared: PreparedTable, context: Context) -> Tail:
    assert prepared.past is not None and model.schema.structure is not None
    row_index = prepared.past.row_index.at(prepared.past.held_out)
    tail = Tail.of(
        scores[np.lexsort((row_index.times, row_index.series, row_index.entities))],
        prepared.contamination,
    )
    # Entities that differ count as one row each, however alike the few that are held out happen to be.
    if (
        context.baselines
        and len(context.baselines.variables)
        and model.schema.structure.split == "entities"
    ):
        distinct = len(np.unique(row_index.entities)) + np.count_nonzero(
            row_index.entities == NO_KEY
        )
        tail.independent = min(tail.independent, float(distinct))
    return tail


def calibrate(model: FittedModel, prepared: PreparedTable) -> None:
    """Give the model its calibration, and its context where rows depend on each other."""
    before = prepared.earlier
    earlier = before and before.model
    scores = _row_scores(model, prepared)
    past = prepared.past
    model.profile = prepared.profile
    model.calibration = Calibration.of(scores, prepared.contamination)
    if past is None or (len(scores) < 2 and not earlier):
        return
    if before is None or earlier is None:
        context = Context.fit(model.schema, past.values, past.row_index, prepared.contamination)
    elif earlier.context and earlier.profile:
        share = len(past.values) / (len(past.values) + earlier.profile.rows)
        context = earlier.context.updated(past.values, past.row_index, share, TOPPED_UP)
    else:
        model.calibration = Calibration(_topped_up(Tail.plain(scores), before).scores)
        return
    tail = _row_tail(model, scores, prepared, context)
    tail = _topped_up(tail, before) if before else tail
    if (
        earlier
        or context.series
        or context.baselines
        or tail.independent < INDEPENDENT * len(tail.scores)
    ):
        model.context = context
        context.tails["row"] = tail
        # Only their number and their histogram are used.
        model.calibration = ContextCalibration(context.score(tail.scores, None)[0])
