"""A table as an .xlsx sheet. Whatever a spreadsheet's own types would change is written as text."""

import io
import math
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import xlsxwriter

from ddde.errors import InputError
from ddde.io.arrow import UNTYPED, as_text, decoded, python_values
from ddde.io.cell_patterns import MISSING_MARKERS

MAX_TEXT = 32_767
DIGITS = 15
PLAIN = re.compile(r"(?!-0\.?0*$)-?(0|[1-9][0-9]*)(\.[0-9]+)?")
FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def _numbers_among(texts: list[str | None]) -> list[Any]:
    """Text from a file without types, its numbers as decimals if they are all written one way.

    Versions 1.10 and 1.1, codes with leading zeros and ids too long for a spreadsheet stay text.
    """
    filled = [text for text in texts if text and text.lower() not in MISSING_MARKERS]
    plain = {text for text in filled if PLAIN.fullmatch(text)}
    places = {text.partition(".")[2] for text in plain}
    one_way = len({*map(len, places)}) == 1 or not any(p.endswith("0") for p in places - {"0"})
    coded = any(re.fullmatch(r"0\d+|\d{16,}", text) for text in filled)
    if coded or not one_way or sum(text in plain for text in filled) < 0.9 * len(filled):
        return texts
    return [Decimal(text) if text in plain else text for text in texts]


def _fits(cell: Any) -> bool:
    """Whether a spreadsheet has a type that holds this cell."""
    if isinstance(cell, float):
        return math.isfinite(cell)
    if isinstance(cell, int | Decimal):
        digits = len(Decimal(cell).as_tuple().digits)
        return digits <= DIGITS or (cell % 1 != 0 and Decimal(repr(float(cell))) == cell)
    if isinstance(cell, datetime | time) and (cell.tzinfo or cell.microsecond % 1000):
        return False
    return cell.year > 1900 if isinstance(cell, date) else isinstance(cell, time | timedelta)


def write(table: pa.Table, path: Path) -> None:
    # The library would wrap a full disk's error in its own, and leave the archive open.
    book = xlsxwriter.Workbook(archive := io.BytesIO(), {"in_memory": True})
    sheet = book.add_worksheet()
    styled = cache(lambda code: book.add_format({"num_format": code}))
    for place, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        texts = as_text(column).to_pylist()
        cells = (
            _numbers_among(texts) if field.metadata == UNTYPED else python_values(decoded(column))
        )
        for row, (cell, text) in enumerate(zip([None, *cells], [field.name, *texts], strict=True)):
            if not text:
                continue
            # A spreadsheet counts an emoji, or any other character past U+FFFF, as two.
            if (length := len(text.encode("utf-16-le", "surrogatepass")) // 2) > MAX_TEXT:
                raise InputError(
                    f"Row {row} of {field.name!r} has {length:,} characters, and a worksheet's "
                    f"cell holds {MAX_TEXT:,}; write CSV or Parquet."
                )
            if isinstance(cell, bool):
                sheet.write_boolean(row, place, cell)
            elif not _fits(cell) and text.startswith("<r>"):
                # The library would take this for its own markup; in pieces it is escaped.
                sheet.write_rich_string(row, place, text[0], text[1], text[2:])
            elif not _fits(cell):
                sheet.write_string(row, place, text)
            elif isinstance(cell, int | float | Decimal):
                places = len(text.partition(".")[2]) if isinstance(cell, Decimal) else 0
                sheet.write_number(
                    row, place, float(text), (places and styled(f"0.{'0' * places}")) or None
                )
            else:
                code = next(code for kind, code in FORMATS.items() if isinstance(cell, kind))
                sheet.write_datetime(row, place, cell, styled(code))
    book.close()
    path.write_bytes(archive.getbuffer())
