"""Reading a decisions file: the output of a check, with a reviewer's verdicts."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from ddde.errors import InputError, NoRowsError
from ddde.io.arrow import as_text, from_frame, name_key
from ddde.io.tables import open_table
from ddde.tasks.errors import fingerprints

COLUMNS = ("row", "column", "value", "suggestion", "probability", "cause", "verdict", "fingerprint")
VERDICTS = ("right", "wrong")


class Decision(NamedTuple):
    """One line of a decisions file, as text. Its verdict may be empty.

    Attributes:
        file, line: Where it stands.
        is_written: Whether that is a file, whose rows count from 1 and whose numbers are typed.
    """

    row: str
    column: str
    value: str
    suggestion: str
    probability: str
    cause: str
    verdict: str
    fingerprint: str
    file: str
    line: int
    is_written: bool

    @property
    def source(self) -> str:
        return f"{self.file}, row {self.line}"

    @property
    def position(self) -> float:
        """Where its row stood, counted from 0; NaN if it does not say."""
        return float(pd.to_numeric(self.row, errors="coerce")) - self.is_written


def _lines(given: Any, frame_name: str = "The decisions") -> Iterator[Decision]:
    is_path = isinstance(given, str | PathLike)
    name = str(given) if is_path else frame_name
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
    if lacking := [each for each in ("column", "verdict") if each not in own]:
        raise InputError(
            f"{name} has no column {lacking[0]!r}; give check's own output, with verdicts."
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
        yield Decision._make([*cells, name, number, is_path])


def _check(decision: Decision) -> None:
    if decision.verdict not in VERDICTS:
        raise InputError(
            f"{decision.source}: the verdict is {decision.verdict[:40]!r}; write right or wrong, or leave it blank."
        )
    if decision.fingerprint and not fingerprints.PATTERN.fullmatch(decision.fingerprint):
        raise InputError(
            f"{decision.source}: the fingerprint has been changed; restore or clear it."
        )
    is_numbered = decision.is_written and decision.row.removesuffix(".0").isdecimal()
    if not (decision.fingerprint or is_numbered):
        raise InputError(f"{decision.source} needs its fingerprint or, in a file, a row's number.")


def read_decisions(given: Any) -> list[Decision]:
    """Read the lines of a file or a frame, or of a list of those. None has none."""
    several = isinstance(given, list | tuple) and not any(isinstance(each, dict) for each in given)
    sources = [] if given is None else given if several else [given]
    lines: list[Decision] = []
    for number, source in enumerate(sources, 1):
        lines += _lines(source, f"Decisions {number}" if several else "The decisions")
    for decision in (each for each in lines if each.verdict):
        _check(decision)
    return [
        each for each in lines if each.verdict or fingerprints.PATTERN.fullmatch(each.fingerprint)
    ]


def holds_verdicts(path: Path) -> bool:
    """Say whether a file is one of decisions, with anything written as a verdict."""
    try:
        return path.is_file() and any(each.verdict for each in _lines(path))
    except InputError:
        return False
