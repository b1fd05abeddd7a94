"""A table's file: its bytes, and its lines of text."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes

PROBED_BYTES = 2**24
WESTERN = "cp1252"
# The Mac's pages would be taken for Windows's, and any bytes pass for UTF-16 without its mark.
UNUSED_ENCODINGS = ["mac_cyrillic", "mac_greek", "utf_16_le", "utf_16_be"]


def _encoding_of(text: bytes) -> str:
    """Return the likeliest encoding. Valid UTF-8 is UTF-8, however odd its text looks."""
    # Cells are not prose, so no reading is refused for its chaos, and no language is sought.
    readings = from_bytes(
        text,
        threshold=99,
        language_threshold=2,
        cp_exclusion=UNUSED_ENCODINGS,
        preemptive_behaviour=False,
    )
    chaos = {name: each.chaos for each in readings for name in each.could_be_from_charset}
    if not chaos or "ascii" in chaos or "utf_8" in chaos:
        return "utf_8"
    # A few accents or signs read well in many encodings. Another script reads as chaos in this one.
    return WESTERN if chaos.get(WESTERN, 1) < 1 else next(iter(chaos))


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
