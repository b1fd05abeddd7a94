"""Rules that hold for one large group of rows alone, such as that cash rides have no tip.

The conditionals can miss a breach that other cells were made to agree with, or that recurs.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ddde.arrays import Array
from ddde.tasks.check.dependencies import REACH, SURVEYED_ROWS
from ddde.tasks.check.sheet import Finding, Sheet

MIN_ROWS, MOST_BREACHES = 200, 0.015
# Outside the group, the value must be no more common than this.
ELSEWHERE = 0.5
# A breach may be a true exception, so it never gets more than even odds.
RATE, MOST_ODDS = 0.01, 1.0


class Custom(NamedTuple):
    """The ``rows`` of one value of column ``source`` have one value of ``target``, but for the ``breaches``."""

    source: int
    target: int
    rows: int
    example: int
    breaches: Array


def _found(codes: Array) -> list[Custom]:
    """``codes`` are (rows, columns); those below 1 are blank or in doubt."""
    customs, some = [], codes[:: 1 + len(codes) // SURVEYED_ROWS]
    for source, own in enumerate(some.T):
        for group in np.flatnonzero(np.bincount(own[own > 0]) >= MIN_ROWS):
            inside = some[own == group]
            for target in range(max(source - REACH, 0), min(source + REACH + 1, codes.shape[1])):
                value = np.sort(inside[:, target])[len(inside) // 2]
                if target == source or value <= 0 or np.mean(inside[:, target] == value) < 0.95:
                    continue
                filled, member, usual = (
                    codes[:, target] > 0,
                    codes[:, source] == group,
                    codes[:, target] == value,
                )
                breaches, others = np.flatnonzero(member & filled & ~usual), filled & ~member
                rare = 0 < len(breaches) <= MOST_BREACHES * member.sum()
                if rare and others.sum() >= MIN_ROWS and usual[others].mean() <= ELSEWHERE:
                    customs.append(
                        Custom(
                            source,
                            target,
                            int((member & filled).sum()),
                            int(np.argmax(member & usual)),
                            breaches,
                        )
                    )
    return customs


class Customs:
    def __init__(self, sheet: Sheet, codes: Array) -> None:
        self.sheet, self.customs = sheet, _found(codes)

    def odds(self, rows: Array, hidden: Array) -> Array:
        """For both cells of each breach, (rows, columns)."""
        result = np.zeros(hidden.shape)
        for custom in self.customs:
            pair, odds = (
                [custom.source, custom.target],
                min(RATE * custom.rows / len(custom.breaches), MOST_ODDS),
            )
            places = (
                np.flatnonzero(np.isin(rows, custom.breaches) & ~hidden[:, pair].any(1))[:, None],
                pair,
            )
            result[places] = np.maximum(result[places], odds)
        return result

    def breached(self, finding: Finding) -> Finding:
        """The finding with a custom as its reason, if its cell breaches one."""
        sheet, row = self.sheet, finding.row
        for source, target, rows, example, breaches in self.customs:
            if (
                finding.column in (source, target)
                and row in breaches
                and finding.sure * finding.probability < 0.9
            ):
                other = source + target - finding.column
                return replace(
                    finding,
                    cause=f"disagrees with {sheet.columns[other].name}",
                    reason=f"{rows - len(breaches):,} of the {rows:,} rows with {sheet.columns[source].name} "
                    f"{sheet.said(row, source)} have {sheet.columns[target].name} {sheet.said(example, target)}; "
                    f"this one has {sheet.said(row, target)}",
                    others=(other,),
                )
        return finding
