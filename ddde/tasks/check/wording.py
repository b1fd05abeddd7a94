"""What the conditionals expect of a suspect cell: a suggestion, and a reason in words."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.density import slips
from ddde.model.asking import Answer
from ddde.model.distributions import LevelDistribution
from ddde.model.number_distribution import NumberDistribution
from ddde.schema import kinds
from ddde.schema.cells import Reading, label_of
from ddde.schema.columns import as_modelled
from ddde.schema.rules.book import names_of
from ddde.schema.rules.relations import Formula
from ddde.schema.timestamps import handy_unit
from ddde.schema.variables import Category
from ddde.tasks.check.forms import LOOKALIKES
from ddde.tasks.check.modelled import ModelJudge
from ddde.tasks.check.sheet import Finding, shown, typed

# The first and last bound what counts as plausible, and the next two what is called usual.
LEVELS = np.array([0.002, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.998])
SHOWN_LEVELS, RARE = 4, 0.01
# A number is pinned down if all plausible values lie within this share of it.
NARROW = 0.3


def _where(judge: ModelJudge, finding: Finding) -> str:
    if not finding.others:
        return "in rows like this"
    other = finding.others[0]
    words = judge.sheet.vocabularies[other]
    if words.counts[words.codes[finding.row]] < RARE * len(judge.sheet):
        return f"given this row's {judge.sheet.columns[other].name}"
    return f"where {judge.sheet.columns[other].name} is {judge.sheet.said(finding.row, other)}"


def _level(
    judge: ModelJudge, finding: Finding, index: int, answer: LevelDistribution, place: int
) -> Finding:
    sheet, variable, value = (
        judge.sheet,
        judge.schema.variables[index],
        judge.values[finding.row, index],
    )
    chances = np.where(answer.values == value, 0, answer.chances[:, place])
    top = np.argsort(-answer.chances[:, place])[:SHOWN_LEVELS]
    expected = {"levels": [(answer.labels[i], float(answer.chances[i, place])) for i in top]}
    best, name = int(chances.argmax()), variable.column
    label, sure = answer.labels[best], float(chances[best] / max(chances.sum(), 1e-30))
    if variable.part != "value":
        reason = f"{name} is seldom {answer.labels[int(value)] if value == value else 'blank'} {_where(judge, finding)}"
        return replace(finding, cause=f"unusual {variable.part}", reason=reason, expected=expected)
    words = sheet.vocabularies[finding.column]
    count, said = words.counts[words.codes[finding.row]], sheet.said(finding.row, finding.column)
    often = "usually" if sure > 0.5 else "most often"
    cause, reason = (
        "does not fit its row",
        f"{name} is {often} {shown(label)} {_where(judge, finding)}; here it is {said}",
    )
    if np.isnan(value):
        cause = "blank"
    elif isinstance(variable, Category) and (
        value < 0 or (count <= RARE * len(sheet) and not finding.others)
    ):
        cause, sure = "rare value", min(sure, 0.5)
        rows = (
            "no other row has"
            if count == 1
            else f"only {count - 1:,} of the other rows {'has' if count == 2 else 'have'}"
        )
        reason = f"the model has never seen {said}" if value < 0 else f"{rows} {said}"
    return replace(
        finding, suggestion=label, sure=sure, cause=cause, reason=reason, expected=expected
    )


def span(seconds: float, anchor: Any) -> str:
    size, unit = handy_unit(seconds)
    return f"{abs(seconds) / size:.0f} {unit} {'after' if seconds >= 0 else 'before'} {anchor}"


def _time(
    judge: ModelJudge, finding: Finding, index: int, guess: float, quantiles: Array
) -> Finding:
    """A time that is judged by its distance from the anchor, or the anchor by such a distance."""
    sheet, name, anchor = (
        judge.sheet,
        judge.schema.variables[index].column,
        str(judge.schema.anchor),
    )
    own = sheet.columns[finding.column]
    own_row = {n: reading.at(np.array([finding.row])) for n, reading in sheet.readings.items()}
    origin = as_modelled(sheet.columns, own_row)[name if own.name == anchor else anchor]
    moved = origin._replace(values=origin.values + np.rint(-guess if own.name == anchor else guess))
    gap = judge.values[finding.row, index]
    here = f"{own.name} is blank" if np.isnan(gap) else f"it is {span(gap, 'it')}"
    return replace(
        finding,
        suggestion=typed(own, moved, 0),
        cause="blank" if np.isnan(gap) else "unusual span of time",
        reason=f"{name} is usually about {span(quantiles[len(LEVELS) // 2], anchor)}; here {here}",
    )


def _only_dress(cell: Any, column: str, narrow: bool) -> bool:
    """Whether a number can do without the rest of its cell, as it cannot in "<5" or, among kilograms, "98 lbs"."""
    rest = re.sub(r"[\d\s.,+-]", "", str(cell))
    mistyped = len(rest) == 1 and rest.translate(LOOKALIKES).isdigit() and str(cell)[-1].isdigit()
    return (
        mistyped
        or rest.lower() in kinds.words(column)
        or (narrow and not re.search("[<>≤≥~]", rest))
    )


def _numbers(
    judge: ModelJudge,
    findings: list[Finding],
    index: int,
    answer: NumberDistribution,
    accounts: Array,
) -> Iterator[Finding]:
    variable, column = answer.variable, judge.sheet.columns[findings[0].column]
    guesses, quantiles = answer.best_guess(), variable.on_grid(answer.quantile(LEVELS))
    half = (variable.grid or variable.step) / 2
    exact = answer.cdf(guesses + half * (not variable.whole)) - answer.cdf(guesses - half)

    def plain(number: float) -> Any:
        # With no grid to round to, digits far below the column's spread mean nothing.
        digits = 12 if variable.grid else 3 - int(np.floor(np.log10(variable.scale)))
        return typed(column, Reading(np.array([round(float(number), digits)])), 0)

    for place, finding in enumerate(findings):
        value, ends = judge.values[finding.row, index], quantiles[:, place]
        if variable.part == "since":
            yield _time(judge, finding, index, guesses[place], ends)
            continue
        guess, sure = plain(guesses[place]), float(exact[place])
        usual = (
            shown(guess) if sure > 0.8 else f"{shown(plain(ends[1]))} to {shown(plain(ends[-2]))}"
        )
        said = judge.sheet.said(finding.row, finding.column)
        reason = f"{column.name} is usually {usual} {_where(judge, finding)}; here it is {said}"
        cause = "blank" if np.isnan(value) else "too high" if value > guesses[place] else "too low"
        account, inner = int(accounts[:, place].argmax()), finding.suggestion
        narrow = ends[-1] - ends[0] < NARROW * abs(guesses[place])
        if inner is not None and ends[0] <= inner <= ends[-1]:
            guess, sure = (
                inner,
                0.95
                if _only_dress(judge.sheet.raw(finding.row, finding.column), column.name, narrow)
                else 0.5,
            )
        elif value in judge.placeholders.get(index, ()) and not (narrow and account):
            cause, reason = (
                "placeholder",
                f"{said} recurs far from all other values, as a stand-in for a blank does",
            )
        elif account and np.isfinite(value):
            factor = slips.FACTORS[account - 1]
            true = float(f"{value / factor:.12g}")
            if ends[0] - half <= true <= ends[-1] + half:
                # In a wide range some power of ten always fits.
                pinned = factor < 0 or ends[-1] - ends[0] < 1.5 * abs(true)
                guess, sure = plain(true), float(accounts[account, place]) * (1 if pinned else 0.7)
                cause = "flipped sign" if factor < 0 else "slipped decimal point"
                reason += f", and {shown(guess)} would fit"
        expected = {
            "quantiles": ends[1:-1].tolist(),
            "value": None if np.isnan(value) else label_of(value),
        }
        yield replace(
            finding, suggestion=guess, sure=sure, cause=cause, reason=reason, expected=expected
        )


def _citing(judge: ModelJudge, finding: Finding, index: int) -> Finding:
    """With any rule of the table that the cell breaks."""
    schema, row = judge.schema, judge.values[[finding.row]]
    if (rule := schema.rules.cited(row, np.array([index]))[0][0]) is None:
        return finding
    broken = f"breaks {rule.text(names_of(schema.variables))}"
    if (
        isinstance(rule, Formula)
        and index == rule.target
        and schema.variables[index].part == "value"
    ):
        exact = Reading(schema.variables[index].on_grid(rule.nearest(row)))
        if len(rule.remainders.common) == 1:
            finding = replace(
                finding, suggestion=typed(judge.sheet.columns[finding.column], exact, 0)
            )
    return replace(
        finding,
        cause=broken if finding.cause.startswith(("too", "does")) else finding.cause,
        reason=f"{finding.reason}, which {broken}",
    )


def _variable(judge: ModelJudge, finding: Finding, odds: Array) -> Any:
    """The variable through which a cell looks most wrong."""
    entered = [
        i
        for i in np.flatnonzero(judge.enters[finding.column]).tolist()
        if judge.schema.variables[i].has_values
    ]
    return max(
        entered, key=lambda i: (judge.schema.variables[i].part == "since") + odds[i], default=None
    )


def described(judge: ModelJudge, findings: list[Finding], hidden: Array) -> list[Finding]:
    """The findings, in order, with what the conditionals expect. ``hidden`` is (findings, columns)."""
    rows, result = np.array([finding.row for finding in findings], int), list(findings)
    odds = judge.by_variable(rows, judge.values[rows], hidden)
    chosen = np.array(
        [_variable(judge, f, each) for f, each in zip(findings, odds, strict=True)], float
    )
    columns = np.array([finding.column for finding in findings])
    for index, column in {(int(i), c) for i, c in zip(chosen, columns, strict=True) if i == i}:
        group = np.flatnonzero((chosen == index) & (columns == column))
        unknown = hidden[group] | (np.arange(hidden.shape[1]) == column)
        answer: Answer
        for own, answer in judge.answers(index, rows[group], unknown):
            some = [findings[i] for i in group[own]]
            if isinstance(answer, LevelDistribution):
                new = [
                    _level(judge, finding, index, answer, place)
                    for place, finding in enumerate(some)
                ]
            else:
                accounts = judge.accounts(index, rows[group[own]], hidden[group[own]])
                new = [*_numbers(judge, some, index, answer, accounts)]
            for position, finding in zip(group[own], new, strict=True):
                result[position] = _citing(judge, finding, index)
    return result
