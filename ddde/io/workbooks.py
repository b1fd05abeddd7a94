"""Reading Excel and ODS workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import time
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetVisibleEnum
from xlsxwriter.utility import xl_rowcol_to_cell

from ddde.errors import InputError, counted
from ddde.io.arrow import check_width, distinct, name_key, text_of
from ddde.io.raw_file import File
from ddde.io.text.grid import Grid
from ddde.io.typed_cells import field_for, python_type, table_of


def _grid(rows: list[list[Any]]) -> Grid:
    return Grid(
        lambda: ((n, [text_of(cell) or "" for cell in row]) for n, row in enumerate(rows, 1)),
        noun="row",
    )


def _not_negative(content: bytes, cells: list[str]) -> set[str]:
    """Return those of some cells that the workbook shows not to be negative. A binary one shows none."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return set()
    with zipfile.ZipFile(io.BytesIO(content)) as parts:
        if "xl/workbook.bin" in parts.namelist():
            return set()
        sheets = [
            parts.read(each) for each in parts.namelist() if each.startswith("xl/worksheets/")
        ]
    negative = re.findall(rb'<c r="(\w+)"[^>]*><v>-', b"".join(sheets))
    return {*cells} - {each.decode() for each in negative}


def _check_early_dates(content: bytes, name: str, rows: list[list[Any]]) -> None:
    """Refuse dates that are stored as negative numbers, which the reader takes for midnight.

    Excel shows no such date, and the libraries that write them disagree by a day on what they mean.
    """
    midnights = []
    for column, cells in enumerate(zip(*rows, strict=True)):
        times = {row: cell for row, cell in enumerate(cells) if isinstance(cell, time)}
        if {*times.values()} == {time()}:
            midnights += [xl_rowcol_to_cell(row, column) for row in times]
    cleared = _not_negative(content, midnights) if midnights else set()
    if early := [cell for cell in midnights if cell not in cleared]:
        raise InputError(
            f"Cell {early[0]} of sheet {name!r} holds a date before 1900, or a time that cannot "
            "be told from one. Write that column as text, or save as CSV."
        )


def _sheet(book: CalamineWorkbook, name: str, content: bytes) -> list[list[Any]]:
    """Read a sheet from row 1, so that rows keep their numbers, and from the first column in use."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)

    def typed(cell: Any) -> Any:
        whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
        return int(cell) if whole else None if cell == "" else cell

    left = sheet.start[1] if sheet.start else 0
    rows = sheet.to_python(skip_empty_area=False)
    _check_early_dates(content, name, rows)
    return [list(map(typed, row[left:])) for row in rows]


def _keys(grid: Grid) -> list[str]:
    keys = [*map(name_key, distinct(grid.names))]
    return keys if len({*keys}) == len(keys) else distinct(grid.names)


def _named(grid: Grid) -> list[str]:
    return sorted(name_key(name) for name in grid.names if name)


def read(file: File) -> Iterator[pa.Table]:
    """The named sheet, or the largest together with every other of the same columns."""
    with file.open() as stream:
        content = stream.read()
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if file.sheet is not None and file.sheet not in book.sheet_names:
        raise InputError(f"There is no sheet {file.sheet!r}; it has {', '.join(book.sheet_names)}.")
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    sheets = {name: _sheet(book, name, content) for name in ([file.sheet] if file.sheet else shown)}
    grids = {}
    for name, rows in sheets.items():
        # A sheet may hold no table at all.
        with suppress(InputError):
            grids[name] = _grid(rows)
    if not grids:
        return
    main = grids[max(grids, key=lambda name: len(sheets[name]) * grids[name].width)]
    used = {name: grid for name, grid in grids.items() if _named(grid) == _named(main)}
    names: dict[str, str] = {}
    for grid in (main, *used.values()):
        for key, name in zip(_keys(grid), grid.names, strict=True):
            names.setdefault(key, name)
    check_width(len(names))
    columns = {key: list[Any]() for key in names}
    sizes = []
    for name, grid in used.items():
        rows = [sheets[name][number - 1] for number, _ in grid]
        found = dict(zip(_keys(grid), zip(*rows, strict=True), strict=False))
        for key, cells in columns.items():
            cells += found.get(key, [None] * len(rows))
        sizes.append(f"{name!r} ({counted(len(rows), 'row')})")
        file.notes += [f"Sheet {name!r}: {note}" for note in grid.notes]
    if file.sheet is None and len(book.sheet_names) > 1:
        left = ", ".join(repr(name) for name in book.sheet_names if name not in used)
        sheets_read = f"Read sheet{'s' * (len(used) > 1)} {', '.join(sizes)}"
        file.notes.append(
            f"{sheets_read}{f', but not {left}' if left else ''}; --sheet chooses one."
        )
    if any(columns.values()):
        types = ({*map(python_type, cells)} for cells in columns.values())
        yield table_of(columns.values(), pa.schema(map(field_for, names.values(), types)))
