"""Python values, as workbooks and JSON hold them, in Arrow columns of the type that fits them all."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa

from ddde.io.arrow import UNTYPED, text_of

TYPES = (
    ({str}, pa.string()), ({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64()),
    ({date}, pa.date32()), ({date, datetime}, pa.timestamp("us")), ({time}, pa.time64("us")),
    ({timedelta}, pa.duration("us")),
)  # fmt: skip


def python_type(cell: Any) -> type:
    """Whole numbers that a float cannot hold stand apart, and are written as text."""
    return object if type(cell) is int and abs(cell) > 2**53 else type(cell)


def field_for(name: str, types: set[type]) -> pa.Field:
    """The Arrow type that holds cells of these Python types, or else text."""
    found = next((arrow for python, arrow in TYPES if types - {type(None)} <= python), None)
    return pa.field(name, found or pa.string(), metadata=None if found else UNTYPED)


def table_of(columns: Iterable[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    def array(cells: Sequence[Any], kind: pa.DataType) -> pa.Array:
        if kind == pa.string():
            return pa.array(map(text_of, cells), kind)
        if kind == pa.timestamp("us"):
            cells = [datetime.combine(c, time()) if type(c) is date else c for c in cells]
        return pa.array(cells, kind)

    return pa.table(list(map(array, columns, schema.types)), schema=schema)
