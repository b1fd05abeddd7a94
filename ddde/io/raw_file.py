"""A table's file: its bytes, and its lines of text."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes

PROBED_BYTES = 2**24
# Any bytes are valid Latin-1, also the five that Windows-1252 leaves out.
GUESSES = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}
ENCODINGS = ["utf_8", "utf_16", "utf_32", *GUESSES]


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
            # Judging next to no text, it takes the first encoding in which the bytes are valid.
            guess = from_bytes(
                whole, steps=1, chunk_size=1, threshold=9, cp_isolation=ENCODINGS
            ).best()
            self.encoding = guess.encoding if guess else "utf_8"
            if self.encoding in GUESSES:
                self.notes.append(f"Read as {GUESSES[self.encoding]}; --encoding names another.")
        with io.TextIOWrapper(self.open(), self.encoding, newline="") as text:
            yield from (line.removeprefix("\ufeff") or "\n" for line in text)
