"""A table's file: its bytes, and its lines of text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes

PROBED_BYTES = 2**24
PROBED_CELLS = 20_000
DELIMITER = re.compile(rb"[,;\t]")
WESTERN = "cp1252"
WESTERN_CHAOS = 0.9
# The Mac's pages would be taken for Windows's, and any bytes pass for UTF-16 without its mark.
UNUSED_ENCODINGS = ["mac_cyrillic", "mac_greek", "utf_16_le", "utf_16_be"]


def _telling(text: bytes) -> bytes:
    """Return the cells that are not plain ASCII. The others read alike in every encoding, and would drown them."""
    if b"\0" in text:
        return text
    lines = (line for line in text.splitlines() if not line.isascii())
    cells = (cell for line in lines for cell in DELIMITER.split(line) if not cell.isascii())
    return b" ".join(islice(cells, PROBED_CELLS))


def _encoding_of(text: bytes) -> str:
    """Return the likeliest encoding. Valid UTF-8 is UTF-8, however odd its text looks."""
    # Cells are not prose, so no reading is refused for its chaos, and no language is sought.
    read = partial(
        from_bytes, _telling(text), threshold=99, language_threshold=2, preemptive_behaviour=False
    )
    if read(cp_isolation=["utf_8"]):
        return "utf_8"
    # A few accents or signs read well in many encodings. Another script reads as chaos in this one.
    western = read(cp_isolation=[WESTERN]).best()
    if western is not None and western.chaos < WESTERN_CHAOS:
        return WESTERN
    best = read(cp_exclusion=UNUSED_ENCODINGS).best()
    return "utf_8" if best is None else best.encoding


@dataclass
class File:
    """A table's path and the user's options for it, with what reading it has to say."""

    path: Path
    encoding: str | None = None
    sheet: str | None = None
    table: str | None = None
    query: str | None = None
    notes: list[str] = field(default_factory=list)
    dialect: Any = None

    def open(self) -> Any:
        with self.path.open("rb") as raw:
            return pa.input_stream(self.path, "gzip" if raw.read(2) == b"\x1f\x8b" else "detect")

    def lines(self) -> Iterator[str]:
        if self.encoding is None:
            with self.open() as stream:
                head = stream.read(PROBED_BYTES)
            whole = head if len(head) < PROBED_BYTES else head[: head.rfind(b"\n")]
            self.encoding = _encoding_of(whole)
            if self.encoding != "utf_8":
                self.notes.append(f"Read as {self.encoding}; --encoding names another.")
        with io.TextIOWrapper(self.open(), self.encoding, newline="") as text:
            yield from (line.removeprefix("\ufeff") or "\n" for line in text)
