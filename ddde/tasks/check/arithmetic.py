"""Numbers that are the sum or the product of two others, to the last recorded digit.

A slip in any of the three breaks the rule, so a row that keeps it vouches for all of them.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.resolution import MAX_PLACES, decimal_grid
from ddde.schema.cells import Reading
from ddde.schema.columns import Numbers
from ddde.tasks.check.sheet import Finding, Sheet, shown, typed

# Terms are sought this many numeric columns to each side, so that time is linear in their number.
REACH = 8
SURVEYED_ROWS, MIN_ROWS, KEPT = 500, 20, 0.9
VOUCHED = 100
OPERATIONS: dict[str, Any] = {"+": (np.add, np.subtract), "x": (np.multiply, np.divide)}


@dataclass
class Rule:
    """``columns[0]`` is ``columns[1]`` and ``columns[2]`` under ``sign``.

    Attributes:
        kept, broken: Which rows do so, and which clearly do not.
    """

    columns: list[int]
    sign: str
    kept: Array
    broken: Array

    @property
    def odds(self) -> float:
        """That a row which breaks it has a wrong cell. The more do, the likelier a true exception."""
        return float(min(0.3 * self.kept.sum() / self.broken.sum().clip(1), VOUCHED))


def _usual_grid(values: Array) -> float:
    """The grid of most values: one slip can have more places."""
    parts = [
        part
        for part in np.array_split(values[np.isfinite(values)][:SURVEYED_ROWS], 25)
        if len(part)
    ]
    return min(float(np.median([decimal_grid(part) for part in parts] or [0.0])), 1.0)


class Arithmetic:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.rules = sheet, list[Rule]()
        self.values = {
            index: sheet.readings[column.name].values
            for index, column in enumerate(sheet.columns)
            if isinstance(column, Numbers)
            and column.name in sheet.readings
            and column.kind != "constant"
        }
        numeric, some = list(self.values), slice(None, None, 1 + len(sheet) // SURVEYED_ROWS)
        self.grids = {index: _usual_grid(values[some]) for index, values in self.values.items()}
        for place, result in enumerate(numeric):
            near = [c for c in numeric[max(place - REACH, 0) : place + REACH + 1] if c != result]
            for columns in ([result, *terms] for terms in combinations(near, 2)):
                self.rules += [
                    self._rule(columns, sign)
                    for sign in OPERATIONS
                    if self._holds(columns, sign, some)
                ]

    def _rule(self, columns: list[int], sign: str, rows: slice = slice(None)) -> Rule:
        result, first, second = (self.values[column][rows] for column in columns)
        with np.errstate(all="ignore"):
            miss = np.abs(result - OPERATIONS[sign][0](first, second))
        rounding = 0.51 * self.grids[columns[0]] + 1e-6 * np.abs(result)
        return Rule(columns, sign, miss <= rounding, miss > 2 * rounding)

    def _holds(self, columns: list[int], sign: str, rows: slice) -> bool:
        """Adding nothing, or multiplying by one or by nothing, shows no rule."""
        rule, terms = (
            self._rule(columns, sign, rows),
            np.abs([self.values[c][rows] for c in columns[1:]]),
        )
        telling = (
            (terms > self.grids[columns[0]]) if sign == "+" else (terms > 0) & (terms != 1)
        ).all(0)
        kept = (rule.kept & telling).sum()
        return bool(
            kept
            >= max(MIN_ROWS, KEPT * (np.isfinite(self.values[columns[0]][rows]) & telling).sum())
        )

    def _solved(self, rule: Rule, column: int, rows: Any) -> Array:
        (result, *terms), (forward, back) = rule.columns, OPERATIONS[rule.sign]
        others = [
            self.values[c][rows]
            for c in (terms if column == result else rule.columns)
            if c != column
        ]
        with np.errstate(all="ignore"):
            return np.asarray((forward if column == result else back)(*others))

    def _off_grid(self, column: int, values: Array) -> Array:
        steps = values / (self.grids[column] or np.nan)
        with np.errstate(invalid="ignore"):
            return np.asarray(np.abs(steps - np.rint(steps)) > 0.05)

    def odds(self, rows: Array, hidden: Array, otherwise: Array) -> Array:
        """The odds (rows, columns), given those that the other evidence gives."""
        result = otherwise.copy()
        for rule in self.rules:
            whole = ~hidden[:, rule.columns].any(1)
            for column in rule.columns:
                solved = self._solved(rule, column, rows)
                # A term that would have to be 2.37 items is not the wrong one.
                cleared = (column != rule.columns[0]) & self._off_grid(column, solved)
                lacking = np.isnan(self.values[column][rows]) & np.isfinite(solved)
                vouched = whole & rule.kept[rows] & np.isfinite(solved)
                result[vouched, column] = result[vouched, column].clip(max=1) / VOUCHED
                result[~whole & rule.broken[rows] & cleared, column] /= VOUCHED
                result[whole & ((rule.broken[rows] & ~cleared) | lacking), column] += rule.odds
        return result

    def solved(self, finding: Finding, hidden: Array) -> Finding:
        """The finding with the value that a rule gives, if one applies."""
        row, column, sheet = finding.row, finding.column, self.sheet
        for rule in (rule for rule in self.rules if column in rule.columns and not rule.kept[row]):
            others = [c for c in rule.columns if c != column]
            if hidden[others].any() or not np.isfinite(
                value := float(self._solved(rule, column, row))
            ):
                continue
            grid, (result, first, second) = (
                self.grids[column],
                (sheet.columns[c].name for c in rule.columns),
            )
            value = (
                round(round(value / grid) * grid, MAX_PLACES) if grid else float(f"{value:.12g}")
            )
            suggestion = typed(sheet.columns[column], Reading(np.array([value])), 0)
            exact = column == rule.columns[0] or not self._off_grid(
                column, self._solved(rule, column, row)
            )
            cause = f"breaks {result} = {first} {rule.sign} {second}"
            return replace(
                finding,
                suggestion=suggestion,
                sure=0.98 if exact else 0.5,
                cause=finding.cause
                if finding.suggestion == suggestion and finding.sure > 0.5
                else cause,
                reason=f"{result} is {first} {rule.sign} {second} in other rows, which makes "
                f"{sheet.columns[column].name} {shown(suggestion)}; here it is {sheet.said(row, column)}",
                others=tuple(others),
            )
        return finding
