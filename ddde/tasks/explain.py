"""Which column is most to blame for a row's score, and what was expected there."""

import math

import numpy as np

from ddde.arrays import Array
from ddde.density import slips
from ddde.history.context import VIEWS, Evidence
from ddde.model.asking import Asking
from ddde.model.fitted import FittedModel
from ddde.schema.cells import UNREADABLE
from ddde.schema.rules.book import names_of
from ddde.schema.rules.relations import Dependency, Formula, Rule
from ddde.schema.schema import Schema
from ddde.schema.variables import UNSEEN, Category, Number, Variable
from ddde.tasks import chain_blame
from ddde.tasks.check import blame
from ddde.tasks.check.wording import NARROW, span

BLOCK_CELLS = 100_000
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


def explain(model: FittedModel, values: Array) -> tuple[list[str], list[str]]:
    """For each row, a column's name and a phrase for what was expected in it."""
    schema, columns, phrases = model.schema, [], []
    for chunk in np.array_split(values, 1 + values.size // BLOCK_CELLS):
        novelty = schema.encode(chunk).novelty
        forced = _forced(model, chunk, novelty)
        if model.conditionals is None:
            blamed, expected = chain_blame.blame(model, chunk, forced)
            fits = np.zeros(len(chunk), bool)
        else:
            steady = np.where(schema.judged | forced, chunk, np.nan)
            blamed, expected, fits = _blame(model.asking, steady, forced)
        blamed = _within_broken_rules(model, chunk, blamed, fits & ~forced.any(1))
        for row, index, value, novel, fine, rule in zip(
            chunk, blamed, expected, novelty, fits, schema.rules.cited(chunk, blamed), strict=True
        ):
            variable = schema.variables[index]
            # A distance stands in for an unreadable anchor that has no variable of its own.
            of_anchor = row[index] == -UNREADABLE
            columns.append(str(schema.anchor) if of_anchor else variable.column)
            by_target = rule is not None and fine and index == rule.target
            phrase = (
                "a date"
                if of_anchor
                else ""
                if by_target
                else _phrase(variable, value, schema.anchor)
            )
            if rule is not None and not novel[index]:
                phrases.append(_by_rule(schema, rule, row, index, phrase))
                continue
            phrases.append(
                f"{phrase} ({_novelty(variable, row[index])})"
                if novel[index]
                else AS_A_WHOLE
                if fine
                else phrase
            )
    return columns, phrases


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


def _by_rule(schema: Schema, rule: Rule, row: Array, index: int, guess: str) -> str:
    if index == rule.target and isinstance(rule, Formula | Dependency):
        variable, value = schema.variables[index], rule.nearest(row[None])
        exact = isinstance(variable, Number) and variable.part == "value" and np.isfinite(value[0])
        guess = (
            f"{variable.on_grid(value)[0]:.12g}"
            if exact
            else _phrase(variable, value[0], schema.anchor)
        )
    elif index == rule.target:
        guess = f"at most {row[rule.sources[0]]:.12g}"
    return f"{guess} (breaks {rule.text(names_of(schema.variables))})"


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


def _blame(asking: Asking, values: Array, forced: Array) -> tuple[Array, Array, Array]:
    """Each row's variable, its best guess, and whether the cell is in fact as likely right as any."""

    def judge(rows: Array, hidden: Array) -> Array:
        return np.asarray(
            np.exp(asking.log_odds(np.where(hidden, np.nan, values[rows]), hidden).clip(-30, 30))
        )

    rows, hidden = np.arange(len(values)), ~asking.schema.judged & ~forced
    odds = judge(rows, hidden)
    blamed = np.where(forced.any(1, keepdims=True), odds * forced, odds).argmax(1)
    open_rows = rows[~forced.any(1)]
    for winner, _ in blame.contests(
        judge, open_rows, hidden[open_rows], odds[open_rows], 0.05, rounds=1
    ):
        blamed[winner.row] = winner.column
    wanted, expected = blamed[:, None] == np.arange(values.shape[1]), np.full(len(values), np.nan)
    wanted &= [variable.has_values for variable in asking.schema.variables]
    for index, answer in asking.distributions(values, wanted):
        guess, own = answer.best_guess(), values[wanted[:, index], index]
        if isinstance(variable := asking.schema.variables[index], Number):
            # A slipped decimal point or sign leaves the exact value in sight, if the row pins it down.
            low, high = answer.quantile([0.01, 0.99])
            for true in (own / factor for factor in slips.FACTORS):
                exact = np.isclose(variable.on_grid(true), true) & (
                    high - low < NARROW * np.abs(true)
                )
                guess = np.where(
                    exact & (low <= true) & (true <= high) & (variable.part == "value"), true, guess
                )
        expected[wanted[:, index]] = guess
    return blamed, expected, odds[rows, blamed] < 3 * float(slips.RATES[slips.ARBITRARY])


def _phrase(variable: Variable, value: float, anchor: str | None) -> str:
    if math.isnan(value):
        return "blank"
    if isinstance(variable, Category):
        label = variable.labels[int(value)]
        return "blank" if label is None else str(label)
    if variable.part == "since":
        return f"about {span(value, anchor)}"
    if isinstance(variable, Number) and value not in variable.atoms:
        digits = 0 if variable.whole else 2 - math.floor(math.log10(variable.scale))
        return f"about {round(value, digits) + 0.0:.12g}"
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
