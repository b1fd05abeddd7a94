"""A reviewer's verdicts on the cells of one table, and what they teach about the other findings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ddde.errors import InputError, counted
from ddde.io.arrow import name_key
from ddde.schema.columns import NumericColumn
from ddde.schema.notation import date_parsing, number_parsing
from ddde.tasks.errors import error_rates
from ddde.tasks.errors.cell_table import CellTable, plain_values
from ddde.tasks.errors.decisions import Decision
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.fingerprints import Fingerprints

REVIEWED = "marked wrong"
LISTED = 5


class Review:
    """The verdicts, each with the one cell that it speaks of. Of two on one cell, the later stands.

    Args:
        lines: The lines of the decisions files. Those without a verdict show whether rows have moved.

    Attributes:
        cells: The verdict on each (row, column).
        values: The reviewer's value, or None, for each cell that is wrong.
        unapplied: The verdicts that match no row, or several.
    """

    def __init__(self, lines: Sequence[Decision], table: CellTable) -> None:
        self.table = table
        places = {name_key(name): place for place, name in enumerate(table.names)}
        self.unapplied = [d for d in lines if d.verdict and name_key(d.column) not in places]
        known = [(d, places[name_key(d.column)]) for d in lines if name_key(d.column) in places]
        self.known = [(d, column) for d, column in known if d.verdict]
        rows = self._rows(known) if self.known else {}
        self.cells: dict[tuple[int, int], Decision] = {}
        suggested = {}
        for decision, column in self.known:
            value = self._suggestion(decision, column) if decision.verdict == "wrong" else None
            if (row := rows.get(decision)) is None:
                self.unapplied.append(decision)
            else:
                self.cells[row, column] = decision
                suggested[row, column] = value
        self.values = {
            cell: value for cell, value in suggested.items() if self.cells[cell].verdict == "wrong"
        }

    @property
    def cleared(self) -> set[tuple[int, int]]:
        """The cells that are right."""
        return self.cells.keys() - self.values.keys()

    def _quotes(self, decision: Decision, row: int, column: int) -> bool:
        """Say whether a line's ``value`` is this cell's."""
        own = self.table.columns[column]
        both = pd.Series([decision.value, self.table.raw(row, column)], dtype=object).astype("str")
        first, second = own.keys(both)
        numbers = pd.to_numeric(both.str.replace(",", "."), errors="coerce")
        return bool(first == second or numbers[0] == numbers[1])

    def _rows(self, lines: Sequence[tuple[Decision, int]]) -> dict[Decision, int]:
        """Return the row of each line that leaves no doubt about it."""
        marked = [(d, column) for d, column in lines if d.fingerprint]
        matches = Fingerprints(self.table).rows(
            [d.fingerprint for d, _ in marked], [c for _, c in marked]
        )
        numbered = {(d.file, d.fingerprint, d.row) for d, _ in marked}
        places = Counter((file, fingerprint) for file, fingerprint, _ in numbered)
        found = {}
        in_place: dict[str, list[bool]] = defaultdict(list)
        for (decision, column), rows in zip(marked, matches, strict=True):
            if decision.position in rows:
                found[decision] = int(decision.position)
                in_place[decision.file].append(True)
            elif len(rows) == 1:
                in_place[decision.file].append(False)
                # A line that was copied to mark another cell keeps a fingerprint that is not its own.
                is_copy = places[decision.file, decision.fingerprint] > 1
                if decision.verdict and not is_copy and self._quotes(decision, rows[0], column):
                    found[decision] = int(rows[0])

        has_fingerprints = {decision.file for decision, _ in marked}
        for decision, column in (each for each in lines if not each[0].fingerprint):
            # A row's number means that row only in the table that was reviewed. The file's other
            # lines show whether this is that table; without any, the quoted value must.
            row = int(decision.position)
            is_same = bool(in_place[decision.file]) and all(in_place[decision.file])
            is_vouched = is_same if decision.file in has_fingerprints else bool(decision.value)
            if not (is_vouched and 0 <= row < len(self.table)):
                continue
            if not decision.value or self._quotes(decision, row, column):
                found[decision] = row
        return found

    def _suggestion(self, decision: Decision, column: int) -> Any:
        """Read the reviewer's value as a cell of its column."""
        if not (text := decision.suggestion.strip()):
            return None
        if not self.table.is_measured(column):
            return self._padded(text, column)
        own = self.table.columns[column]
        typed = pd.Series([text], dtype="str")
        about = f"{decision.source}, about row {decision.row} of {own.name!r}: {text[:40]!r}"
        if isinstance(own, NumericColumn):
            mark = self._decimal_mark(typed, column, about) if decision.is_written else "."
            own = replace(own, decimal=mark)
        parsed = own.parse(typed)
        if np.isinf(parsed.values[0]):
            is_unclear = not isinstance(own, NumericColumn) and date_parsing.unclear(typed)[0]
            advice = "; write it as 2025-06-30, or give --date-order" * bool(is_unclear)
            raise InputError(f"{about} cannot be read{advice}.")
        return plain_values(own, parsed)[0]

    def _decimal_mark(self, typed: pd.Series, column: int, about: str) -> str:
        """Return the column's own decimal mark, unless the number can only be read with the other."""
        usual = self.table.written(1234.5, column)
        if "%" in usual and "%" not in typed[0]:
            raise InputError(f"{about} must be written as a percentage, like its column.")
        own = self.table.columns[column]
        assert isinstance(own, NumericColumn)
        mark = own.decimal or "."
        other = "," if mark == "." else "."
        bare = number_parsing.bare(typed, own.missing_markers, own.unit, own.negative)
        may_group = number_parsing.unclear(bare, other)[0] and f"1{other}23" not in usual
        if number_parsing.unclear(bare, mark)[0]:
            values = self.table.parsed[own.name].values
            may_group |= np.allclose(values, values.round(2), rtol=0, atol=1e-6, equal_nan=True)
        if may_group:
            raise InputError(
                f"{about} could have a decimal mark or group thousands; write it like {usual}."
            )
        return mark if bare.str.fullmatch(number_parsing.NUMBER[mark])[0] else other

    def _padded(self, text: str, column: int) -> str:
        """Give a code back the leading zeros that a spreadsheet has dropped."""
        if not text.isdecimal():
            return text
        cells = self.table.cells[self.table.columns[column].name].astype("str").str.strip()
        padded = cells[cells.str.fullmatch(r"0\d+")]
        return text.zfill(int(padded.str.len().mode()[0])) if len(padded) > 1 else text

    def _examples(self, found: dict[tuple[int, int], Finding]) -> list[error_rates.Example]:
        """A verdict on a cell that is gone, or since mended, teaches by the finding that it recorded."""
        examples = []
        current = {
            id(decision): found[cell] for cell, decision in self.cells.items() if cell in found
        }
        latest = {d.fingerprint or id(d): (d, column) for d, column in self.known}
        for decision, column in latest.values():
            is_wrong = decision.verdict == "wrong"
            recorded = pd.to_numeric(decision.probability.replace(",", "."), errors="coerce")
            if finding := current.get(id(decision)):
                examples.append((column, finding.proposal.cause, finding.probability, is_wrong))
            elif decision.cause not in ("", REVIEWED) and 0 < recorded <= 1:
                examples.append((column, decision.cause, float(recorded), is_wrong))
        return examples

    def findings(self, findings: Sequence[Finding]) -> list[Finding]:
        """Drop the cells that are right, settle those that are wrong, and weigh the others anew."""
        found = {(each.row, each.column): each for each in findings}
        rest = [each for cell, each in found.items() if cell not in self.cells]
        error_rates.learn(self._examples(found), [each for each in rest if not each.rules])
        for (row, column), value in self.values.items():
            finding = found.get((row, column)) or Finding(row, column)
            proposal = Proposal(
                REVIEWED, "a reviewer marked it wrong", value, 1.0, value is not None
            )
            rest.append(replace(finding, probability=1.0, rival=None, proposal=proposal))
        return sorted(rest, key=lambda each: each.rank)

    @property
    def notes(self) -> list[str]:
        if not (self.known or self.unapplied):
            return []
        right = len(self.cleared)
        notes = [
            f"The verdicts mark {counted(right, 'cell')} right and {len(self.values):,} wrong."
        ]
        if self.unapplied:
            cells = [f"row {each.row} of {each.column!r}" for each in self.unapplied[:LISTED]]
            more = ", ..." * (len(self.unapplied) > LISTED)
            notes.append(
                f"{counted(len(self.unapplied), 'verdict')} did not apply, since no one row is surely "
                f"the one that was reviewed: {', '.join(cells)}{more}."
            )
        return notes
