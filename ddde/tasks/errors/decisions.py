"""A reviewer's verdicts on earlier findings, and what they teach about the others."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.errors import InputError, NoRowsError, counted
from ddde.io.arrow import as_text, from_frame, name_key
from ddde.io.tables import open_table
from ddde.schema.columns import NumericColumn
from ddde.tasks.errors import error_rates, fingerprints
from ddde.tasks.errors.cell_table import CellTable, plain_values
from ddde.tasks.errors.finding import Finding, Proposal

COLUMNS = ("row", "column", "value", "suggestion", "probability", "cause", "verdict", "fingerprint")
VERDICTS = ("right", "wrong")
REVIEWED = "marked wrong"


class Decision(NamedTuple):
    """One line of a decisions file, as text. ``source`` says where it stands, and ``is_written`` that it is a file."""

    row: str
    column: str
    value: str
    suggestion: str
    probability: str
    cause: str
    verdict: str
    fingerprint: str
    source: str
    is_written: bool


def _read_one(given: Any) -> Iterable[Decision]:
    is_path = isinstance(given, str | PathLike)
    name = str(given) if is_path else "The decisions"
    if is_path:
        try:
            opened = open_table(Path(given))
        except NoRowsError:
            # It is the output of a check that found nothing.
            return
        table = pa.concat_tables(opened.batches())
    elif (table := from_frame(given)) is None:
        raise InputError("decisions must be a path, or check's own frame with verdicts.")
    own = {name_key(each): each for each in table.column_names}
    for needed in (each for each in ("column", "verdict") if each not in own):
        raise InputError(
            f"{name} has no column {needed!r}; give check's own output, with verdicts."
        )
    frame = pd.DataFrame(
        {key: as_text(table[own[key]]).to_pandas() for key in COLUMNS if key in own}
    )
    frame = frame.reindex(columns=COLUMNS).astype("str").fillna("")
    # The apostrophe kept a spreadsheet from taking the text for a formula.
    frame = frame.apply(lambda cells: cells.str.replace(r"^'(\s*[=+@-])", r"\1", regex=True))
    frame["verdict"] = frame["verdict"].str.strip().str.lower()
    frame["fingerprint"] = frame["fingerprint"].str.strip().str.lower()
    for number, cells in enumerate(frame.itertuples(index=False), 1):
        decision = Decision._make([*cells, f"{name}, row {number}", is_path])
        if not decision.verdict:
            continue
        if decision.verdict not in VERDICTS:
            raise InputError(
                f"{decision.source}: the verdict is {decision.verdict[:40]!r}; write right or wrong, or leave it blank."
            )
        if decision.fingerprint and not fingerprints.PATTERN.fullmatch(decision.fingerprint):
            raise InputError(
                f"{decision.source}: the fingerprint has been changed; restore or clear it."
            )
        if not decision.fingerprint and not (
            is_path and decision.row.removesuffix(".0").isdecimal()
        ):
            raise InputError(
                f"{decision.source} needs its fingerprint or, in a file, a row's number."
            )
        yield decision


def read_decisions(given: Any) -> list[Decision]:
    """Read the verdicts of a file or a frame, or of a list of those. None has none."""
    several = isinstance(given, list | tuple) and not any(isinstance(each, dict) for each in given)
    sources = [] if given is None else given if several else [given]
    return [decision for source in sources for decision in _read_one(source)]


class Review:
    """The decisions, each with the cells of one table that it speaks of. Of two on one cell, the later stands."""

    def __init__(self, decisions: Sequence[Decision], table: CellTable) -> None:
        self.decisions = decisions
        self.table = table
        places = {name_key(name): place for place, name in enumerate(table.names)}
        self.known = [
            (d, places[name_key(d.column)]) for d in decisions if name_key(d.column) in places
        ]
        marked = [(d, column) for d, column in self.known if d.fingerprint]
        rows = (
            fingerprints.Fingerprints(table).rows(
                [d.fingerprint for d, _ in marked], [c for _, c in marked]
            )
            if marked
            else []
        )
        found = iter(rows)
        self.cells: dict[tuple[int, int], Decision] = {}
        for decision, column in self.known:
            own = (
                self._among(next(found), decision)
                if decision.fingerprint
                else self._by_number(decision, column)
            )
            self.cells |= {(row, column): decision for row in own}
        self.values = {
            cell: self._value(decision, cell[1])
            for cell, decision in self.cells.items()
            if decision.verdict == "wrong"
        }

    @property
    def cleared(self) -> set[tuple[int, int]]:
        """The cells that are right."""
        return self.cells.keys() - self.values.keys()

    @staticmethod
    def _among(rows: Array, decision: Decision) -> list[int]:
        """Of rows that look alike, take the one that stands where it did. Failing that, none is repaired."""
        place = pd.to_numeric(decision.row, errors="coerce") - decision.is_written
        if place in rows:
            return [int(place)]
        return rows.tolist() if len(rows) == 1 or decision.verdict == "right" else []

    def _by_number(self, decision: Decision, column: int) -> list[int]:
        """A line that was added by hand names its row, which must still have any value that it quotes."""
        row = int(float(decision.row)) - 1
        if not 0 <= row < len(self.table):
            return []
        words = self.table.vocabulary(column)
        key = self.table.columns[column].keys(pd.Series([decision.value]))[0]
        return [row] if not decision.value or key == words.keys[words.codes[row]] else []

    def _decimal_mark(self, text: str, decision: Decision, column: int) -> str | None:
        """A lone point or comma is the decimal mark, unless the column groups thousands by it."""
        usual = self.table.written(1234.5, column)
        if decision.is_written and "%" in usual and "%" not in text:
            raise InputError(
                f"{decision.source}: write {text[:40]} as a percentage, like its column."
            )
        if not (found := re.fullmatch(r"-?\d+([.,])(\d+)", text)):
            return None
        mark, decimals = found.groups()
        is_grouped = f"1{mark}23" in usual
        return None if is_grouped and len(decimals) == 3 and decision.is_written else mark

    def _value(self, decision: Decision, column: int) -> Any:
        """Read the reviewer's value as a cell of its column, in the file's notation or in the plain one."""
        if not (text := decision.suggestion.strip()) or not self.table.is_measured(column):
            return text or None
        own = self.table.columns[column]
        if isinstance(own, NumericColumn):
            own = replace(own, decimal=self._decimal_mark(text, decision, column) or own.decimal)
        parsed = own.parse(pd.Series([text], dtype="str"))
        if np.isinf(parsed.values[0]):
            raise InputError(
                f"{decision.source}: {text[:40]!r} cannot be read as a value of {own.name!r}."
            )
        return plain_values(own, parsed)[0]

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
                REVIEWED, lambda: "a reviewer marked it wrong", value, 1.0, value is not None
            )
            rest.append(replace(finding, probability=1.0, rival=None, proposal=proposal))
        return sorted(rest, key=lambda each: each.rank)

    @property
    def notes(self) -> list[str]:
        if not self.decisions:
            return []
        right = len(self.cells) - len(self.values)
        unmatched = len(self.decisions) - len({*map(id, self.cells.values())})
        gone = f" {counted(unmatched, 'verdict')} did not apply: the cell has changed or gone, or has a twin."
        return [
            f"The verdicts mark {counted(right, 'cell')} right and {len(self.values):,} wrong."
            + gone * bool(unmatched)
        ]
