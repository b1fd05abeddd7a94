"""The evidence that needs no fit: dependencies between columns, typos, patterns and far dates."""

from dataclasses import replace
from datetime import MAXYEAR
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import counted
from ddde.schema import cells
from ddde.schema.columns import Numbers, Timestamps
from ddde.schema.timestamps import DAY
from ddde.tasks.check import patterns, typos
from ddde.tasks.check.customs import Customs
from ddde.tasks.check.dependencies import DOUBTED, Dependency, determinants
from ddde.tasks.check.sheet import Finding, Sheet, shown

DATE_RATE, BOTH = 0.002, 20


def _far_dates(seconds: Array, low: float, high: float) -> Array:
    """Odds that grow by e² with each whole span of the column that a date lies outside it."""
    beyond = np.abs(seconds - seconds.clip(low, high)) / max(high - low, 30 * DAY)
    return np.asarray(np.nan_to_num(DATE_RATE * np.expm1(2 * beyond.clip(max=4.5))))


class TextJudge:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        codes = np.column_stack([each.codes for each in sheet.vocabularies])
        self.codes = np.where(sheet.doubts(), DOUBTED, codes)
        self.spans: dict[int, Array] = {}
        self.typos: dict[int, typos.Typos] = {}
        self.patterns: dict[int, patterns.Patterns] = {}
        # The odds that depend on no other cell of the row.
        self.alone = np.zeros(codes.shape, np.float32)
        for index, (column, words) in enumerate(
            zip(sheet.columns, sheet.vocabularies, strict=True)
        ):
            if isinstance(column, Timestamps) and column.name in sheet.readings:
                seconds = sheet.readings[column.name].values
                if not np.isnan(seconds).all():
                    self.spans[index] = np.nanquantile(seconds, [0.02, 0.98], method="nearest")
                    self.alone[:, index] = _far_dates(seconds, *self.spans[index])
            elif not isinstance(column, Numbers | Timestamps):
                texts = cells.text(sheet.found[column.name].iloc[words.rows], ()).tolist()
                counts = np.bincount(
                    self.codes[self.codes[:, index] > 0, index], minlength=len(texts)
                )
                self.typos[index], self.patterns[index] = (
                    typos.find(texts, counts),
                    patterns.find(texts, counts),
                )
                self.alone[:, index] = np.maximum(
                    self.typos[index].odds, self.patterns[index].odds
                )[words.codes]
        trusted = np.where(self.alone > 0.5, DOUBTED, self.codes)
        self.customs = Customs(sheet, trusted)
        self.dependencies = {
            target: Dependency(self.codes, target, weights)
            for target, weights in determinants(trusted).items()
        }

    def odds(self, rows: Array, hidden: Array, modelled: Array) -> Array:
        """All the evidence on these rows' cells, given the odds from the ``modelled`` conditionals."""
        result = np.maximum(modelled, self.customs.odds(rows, hidden)) + self.alone[rows]
        for target, dependency in self.dependencies.items():
            tally = dependency.tally(rows, hidden)
            # Rows that vote for a value vouch for it against all else.
            vouched = 1 + tally.own * tally.share
            voted = dependency.odds(rows, tally) * (tally.weight >= 1)
            # Spelling and votes are separate witnesses.
            both = voted * self.alone[rows, target].clip(max=1) * BOTH
            result[:, target] = np.maximum(result[:, target] / vouched, voted + both)
        return np.asarray(result)

    def chief_source(self, rows: Array, hidden: Array) -> Array:
        """For each cell, the column whose rows vote most against it, or -1; (rows, columns)."""
        result = np.full(hidden.shape, -1)
        for target, dependency in self.dependencies.items():
            tally = dependency.tally(rows, hidden)
            result[:, target] = np.where(tally.against > tally.own, tally.source, -1)
        return result

    def _value(self, column: int, code: int) -> Any:
        """Taken from a row in which it is not in doubt."""
        row = self.sheet.vocabularies[column].rows[code]
        return self.sheet.value(
            row
            if self.codes[row, column] == code
            else int(np.argmax(self.codes[:, column] == code)),
            column,
        )

    def voted(self, finding: Finding, hidden: Array) -> Finding | None:
        """The finding with the value that other rows vote for, if they outvote the cell."""
        row, column, sheet = finding.row, finding.column, self.sheet
        if column not in self.dependencies:
            return None
        tally = self.dependencies[column].tally(np.array([row]), hidden[None])
        own, against, rival, source, voters, _ = (part.item() for part in tally)
        if against <= max(own, 1):
            return None
        value, sure = (
            self._value(column, rival),
            float((1 - tally.share[0]) * against / (against + 1)),
        )
        name, verb = sheet.columns[source].name, "has" if voters == 1 else "have"
        return replace(
            finding,
            suggestion=value,
            sure=sure,
            cause=f"disagrees with {name}"
            if self.codes[row, column]
            else f"blank, though {name} gives it",
            reason=f"{counted(voters, 'other row')} with {name} {sheet.said(row, source)} {verb} "
            f"{shown(value)}; this one is {sheet.said(row, column)}",
            expected={"levels": [(value, sure)]},
            others=(*finding.others, int(source)),
        )

    def misspelt(self, finding: Finding) -> Finding | None:
        """The finding as a typo, a broken pattern or a far date, if that is a likely account of it."""
        row, column, sheet = finding.row, finding.column, self.sheet
        if self.alone[row, column] < min(finding.probability, 0.5):
            return None
        if column not in self.typos:
            return self._misdated(finding)
        code, typo, pattern = self.codes[row, column], self.typos[column], self.patterns[column]
        if typo.odds[code] >= min(pattern.odds[code], 1):
            value, count = (
                self._value(column, typo.meant[code]),
                sheet.vocabularies[column].counts[typo.meant[code]],
            )
            reason = (
                f"{sheet.said(row, column)} is close to {shown(value)}, which {count:,} rows have"
            )
            sure = float(typo.sure[code])
            return replace(
                finding,
                suggestion=value,
                sure=sure,
                cause="typo",
                reason=reason,
                expected={"levels": [(value, sure)]},
            )
        example = self._value(column, pattern.example)
        value = patterns.mended(str(sheet.raw(row, column)), str(example))
        reason = (
            f"{sheet.said(row, column)} is not written like the others, such as {shown(example)}"
        )
        return replace(
            finding,
            suggestion=value,
            sure=0.9 * bool(value),
            cause="breaks the pattern",
            reason=reason,
        )

    def _misdated(self, finding: Finding) -> Finding:
        # NumPy's days, because a typed column may hold years past Python's 9999.
        first, last = self.spans[finding.column].astype("datetime64[s]").astype("datetime64[D]")
        time = self.sheet.value(finding.row, finding.column)
        years = sorted({pd.Timestamp(first).year, pd.Timestamp(last).year})
        movable = years[-1] - years[0] <= 1 and all(1 <= y <= MAXYEAR for y in (*years, time.year))
        moved = [time + pd.DateOffset(year=year) for year in years] if movable else []
        fitting = [each for each in moved if first <= np.datetime64(each.date()) <= last]
        return replace(
            finding,
            suggestion=fitting[0] if len(fitting) == 1 else None,
            sure=0.5,
            cause="far from the other dates",
            reason=f"nearly all others lie between {first} and {last}",
        )
