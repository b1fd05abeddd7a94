"""Which column is most to blame for a row's score, and what was expected there."""

import math

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.history.context import VIEWS, Evidence
from ddde.model.fitted import FittedModel
from ddde.resolution import MAX_PLACES
from ddde.schema.cells import UNREADABLE
from ddde.schema.rules.book import names_of
from ddde.schema.rules.relations import Ordering, Rule
from ddde.schema.schema import Schema
from ddde.schema.variables import UNSEEN, Category, Number, Variable
from ddde.tasks import chain_blame, earlier_blame, guessing
from ddde.tasks.check.wording import span

BLOCK_CELLS = 500_000
# A cell of a kind that training never showed is to blame, whatever else is odd.
NOVEL_NATS = 10
AS_A_WHOLE = "the row is unusual as a whole"
# For each view, its cause and what was expected.
IN_CONTEXT = {
    "habit": ("against habit", "{usual} (usual for this {entity})"),
    "spike": ("spike", "{usual} (a spike, after the rows before)"),
    "shift": ("shifted level", "{usual} (its level has shifted)"),
    "change": ("sudden change", "{usual} (its level has shifted)"),
    "frozen": ("frozen", "a change (frozen for {rows:,.0f} rows)"),
    "new": ("unknown entity", "a known {entity} (unseen category found)"),
}


def _blame(
    model: FittedModel, values: Array, forced: Array, log_odds: Array | None
) -> tuple[Array, Array, Array]:
    if model.conditionals is None:
        return *chain_blame.blame(model, values, forced), np.zeros(len(values), bool)
    if not model.judge.screened and model.profile is None:
        return earlier_blame.contested(model.asking, values, forced)
    return guessing.blame(
        model.judge, values, forced, model.cell_log_odds(values) if log_odds is None else log_odds
    )


def explain(
    model: FittedModel, values: Array, log_odds: Array | None = None
) -> tuple[list[str], list[str]]:
    """For each row, a column's name and a phrase for what was expected in it.

    Args:
        log_odds: The cells', if they are at hand.
    """
    schema, columns, phrases = model.schema, [], []
    for rows in np.array_split(np.arange(len(values)), 1 + values.size // BLOCK_CELLS):
        chunk, each = values[rows], np.arange(len(rows))
        novelty = schema.encode(chunk).novelty
        forced = _forced(model, chunk, novelty)
        first, expected, fits = _blame(
            model, chunk, forced, None if log_odds is None else log_odds[rows]
        )
        blamed = _within_broken_rules(model, chunk, first, fits & ~forced.any(1))
        expected = np.where(blamed == first, expected, np.nan)
        rules, by_rule = schema.rules.cited(chunk, blamed)
        cells, novel = chunk[each, blamed], novelty[each, blamed] > 0
        ruled = np.not_equal(rules, np.array(None))
        names = np.array([variable.column for variable in schema.variables], object)[blamed]
        words = _phrases(schema, blamed, expected)
        # A distance stands in for an unreadable anchor that has no variable of its own.
        names[cells == -UNREADABLE], words[cells == -UNREADABLE] = str(schema.anchor), "a date"
        words[fits & ~novel & ~ruled] = AS_A_WHOLE
        texts = {id(rule): rule.text(names_of(schema.variables)) for rule in schema.rules.relations}
        for row in np.flatnonzero(novel | ruled).tolist():
            variable, rule = schema.variables[blamed[row]], rules[row]
            if novel[row]:
                words[row] += f" ({_novelty(variable, cells[row])})"
                continue
            if blamed[row] == rule.target:
                words[row] = _by_rule(variable, rule, float(by_rule[row]), schema.anchor)
            words[row] += f" (breaks {texts[id(rule)]})"
        columns += names.tolist()
        phrases += words.tolist()
    return columns, phrases


def _phrases(schema: Schema, blamed: Array, expected: Array) -> Array:
    """:func:`_phrase` for each row, written once for all that read alike."""
    words = np.empty(len(blamed), object)
    for index in np.unique(blamed).tolist():
        variable, rows = schema.variables[index], blamed == index
        values = expected[rows]
        if isinstance(variable, Number) and variable.part != "since":
            # A guess that only rounds to a special value is not that value.
            rounded = values.round(_digits(variable))
            special = np.array(variable.atoms, float)
            values = np.where(np.isin(values, special) | np.isin(rounded, special), values, rounded)
        places, distinct = pd.factorize(values, use_na_sentinel=False)
        each = [_phrase(variable, value, schema.anchor) for value in distinct.tolist()]
        words[rows] = np.array(each, object)[places]
    return words


def _digits(variable: Number) -> int:
    return 0 if variable.whole else 2 - math.floor(math.log10(variable.scale))


def in_context(model: FittedModel, evidence: Evidence) -> tuple[list[str], list[str]]:
    """The same, for rows that stand out against their entity's habits or their series' past."""
    schema, columns, phrases = model.schema, [], []
    entity = str(schema.structure and schema.structure.entity)
    for view, index, value in zip(evidence.view, evidence.variable, evidence.expected, strict=True):
        name, variable = VIEWS[view], schema.variables[index]
        usual = "" if name in ("new", "frozen") else _phrase(variable, value, schema.anchor)
        # An entity can live on a far smaller scale than its column.
        if (
            isinstance(variable, Number)
            and usual
            and abs(value) < variable.scale / 10
            and not variable.whole
        ):
            usual = f"about {value:.4g}"
        columns.append(entity if name == "new" else variable.column)
        phrases.append(IN_CONTEXT[name][1].format(usual=usual, entity=entity, rows=value))
    return columns, phrases


def _within_broken_rules(model: FittedModel, values: Array, blamed: Array, open_: Array) -> Array:
    """Where no cell stands out, a broken rule's target is to blame."""
    for rule in reversed(model.schema.rules.relations):
        blamed = np.where(open_ & rule.broken(values), rule.target, blamed)
    return blamed


def _by_rule(variable: Variable, rule: Rule, value: float, anchor: str | None) -> str:
    if not (isinstance(variable, Number) and variable.part == "value" and math.isfinite(value)):
        return _phrase(variable, value, anchor)
    grid = variable.grid
    value = round(round(value / grid) * grid, MAX_PLACES) if grid else value
    return f"{'at most ' * isinstance(rule, Ordering)}{value:.12g}"


def _forced(model: FittedModel, values: Array, novelty: Array) -> Array:
    """The cells among which the blame must fall, if a row has any: unreadable ones, or else novel ones."""
    variables, novel = model.schema.variables, novelty > NOVEL_NATS
    # A blank anchor makes every distance from it blank too.
    anchored = np.isnan(values) & [variable.column == model.schema.anchor for variable in variables]
    novel &= ~np.outer(
        (novel & anchored).any(1), [variable.part == "since" for variable in variables]
    )
    first = (np.isinf(values) * 1 + np.isposinf(values)).argmax(1)[:, None] == np.arange(
        values.shape[1]
    )
    return np.where(np.isinf(values).any(1, keepdims=True), first, novel)


def _phrase(variable: Variable, value: float, anchor: str | None) -> str:
    if math.isnan(value):
        return "blank"
    if isinstance(variable, Category):
        label = variable.labels[int(value)]
        return "blank" if label is None else str(label)
    if variable.part == "since":
        return f"about {span(value, anchor)}"
    if isinstance(variable, Number) and value not in variable.atoms:
        return f"about {round(value, _digits(variable)) + 0.0:.12g}"
    return f"{value:.12g}"


def _novelty(variable: Variable, value: float) -> str:
    if math.isnan(value):
        return "never blank before"
    if math.isinf(value):
        return "this cell cannot be read"
    if isinstance(variable, Number):
        negative = variable.negative_below is not None and value < variable.negative_below
        if not negative and not (variable.whole and value % 1):
            return "far beyond all its wander"
        return "never negative before" if negative else "always a whole number before"
    many_levels = isinstance(variable, Category) and value == UNSEEN and len(variable.levels) > 1
    return "unseen category found" if many_levels else "this constant has changed"
