"""A load as named streams of numbers, one number a row: what its cells hold, and how its rows arrive.

A stream is named by a column and an aspect of it. NaN is a missing value, and text is a salted digest.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.tables import Chunk
from ddde.schema import cells, reader
from ddde.schema.columns import MEASURED, Column
from ddde.schema.schema import Schema
from ddde.schema.variables import UNSEEN, Constant, equal
from ddde.structure.duplicates import marks_of


class Stream(NamedTuple):
    """One aspect of a column, or of the rows as a whole.

    Attributes:
        aspect: A variable's "value" or time "since"; a text's "key", "form" or "length"; the "pair" of
            a column with the one that it is ``given``; the whole "row"; or the clock's "time", the "gap" before a
            row, and the "rows" that share each time.
    """

    column: str | None
    aspect: str
    given: str | None = None


ROWS = Stream(None, "row")
PACE = ("gap", "rows")
Streams = dict[Stream, Array]


def _as_float(hashes: Array) -> Array:
    """Keep as many bits of each hash as a float holds exactly."""
    return np.asarray(hashes >> 11, float)


def _in_single_precision(values: Array) -> Array:
    """A file may hold its numbers in either precision."""
    return np.where(np.isinf(values), values, values.clip(-1e38, 1e38).astype(np.float32))


def _digests(texts: pd.Index, salt: str) -> Array:
    hashes = pd.util.hash_array(
        texts.to_numpy(object), hash_key=f"{salt:0>16.16}", categorize=False
    )
    return _as_float(hashes)


def text_columns(schema: Schema) -> list[Column]:
    """List the columns that are judged by their text: categories, and those that no variable describes."""
    needed = {column.name for column in schema.needed}
    return [
        column
        for column in schema.columns
        if column.kind == "category" or not (column.kind == "ignore" or column.name in needed)
    ]


def keys_of(schema: Schema, chunk: Chunk) -> dict[str, pd.Series]:
    """Return the keys of each such column that the chunk has."""
    present = chunk.cells.column_names
    columns = [each for each in text_columns(schema) if cells.column_named(each.name, present)]
    found = reader.matched(chunk, [column.name for column in columns])
    return {column.name: column.keys(found[column.name]) for column in columns}


def of_values(schema: Schema, values: Array) -> Streams:
    """Return the variables' streams. A constant is a category of one level."""
    streams = {}
    for variable, own in zip(schema.variables, values.T, strict=True):
        if isinstance(variable, Constant):
            own = np.where(np.isfinite(own), np.where(equal(own, variable.value), 0, UNSEEN), own)
        if variable.part in ("value", "since"):
            streams[Stream(variable.column, variable.part)] = _in_single_precision(own)
    return streams


def _of_text(column: Column, keys: pd.Series, salt: str) -> Streams:
    """A text's form is the kinds of character in it, with every sign and foreign letter a kind of its own."""
    codes, distinct = pd.factorize(keys.mask(keys == ""))
    if column.kind in (*MEASURED, "timestamp", "boolean", "constant"):
        # The same value has many spellings, so only a missing one is news.
        return {Stream(column.name, "key"): np.where(codes < 0, np.nan, 0.0)}
    # A counter gains digits as it goes, so a number of any length counts as one character.
    numberless = distinct.str.replace("[0-9]+", "0", regex=True)
    shape_codes, shapes = pd.factorize(numberless.str.replace("[a-z]+", "a", regex=True))
    forms = shapes.map(lambda shape: "".join(sorted(set(shape))))
    aspects = {
        "key": _digests(distinct, salt),
        "form": _digests(forms, salt)[shape_codes],
        "length": numberless.str.len().to_numpy(float),
    }
    return {
        Stream(column.name, aspect): np.append(each, np.nan)[codes]
        for aspect, each in aspects.items()
    }


def of_texts(
    schema: Schema, keys: Mapping[str, pd.Series], dependencies: Iterable[Sequence[str]] = ()
) -> Streams:
    """Return the streams of the text columns.

    Args:
        dependencies: Pairs of a column and the one that determines it.
    """
    salt = schema.structure.salt if schema.structure else ""
    streams: Streams = {}
    for name, own in keys.items():
        streams |= _of_text(schema.by_name[name], own, salt)
    for name, given in dependencies:
        if Stream(name, "form") in streams and Stream(given, "form") in streams:
            both = streams[Stream(name, "key")], streams[Stream(given, "key")]
            pairs = np.where(np.isnan(both).any(0), np.nan, _as_float(marks_of(both)))
            streams[Stream(name, "pair", given)] = pairs
    return streams


def hashes_of(values: Array, dates: Array, keys: Iterable[Array] = ()) -> Array:
    return marks_of([*_in_single_precision(values).T, dates, *keys])


def of_rows(values: Array, dates: Array, texts: Streams) -> Streams:
    """Return a digest of each whole row, which includes its time and its texts."""
    keys = [own for stream, own in texts.items() if stream.aspect == "key"]
    return {ROWS: _as_float(hashes_of(values, dates, keys))}


def clock_of(schema: Schema) -> str | None:
    return next(iter(schema.structure.clock), None) if schema.structure else None


def of_dates(schema: Schema, dates: Array | None) -> Streams:
    return {} if dates is None else {Stream(clock_of(schema), "time"): dates}


def of_pace(schema: Schema, dates: Array) -> Streams:
    """Return the seconds between one row and the next, and the rows at each time but the first and the last."""
    times = np.sort(dates[np.isfinite(dates)])
    counts = np.unique(times, return_counts=True)[1][1:-1].astype(float)
    clock = clock_of(schema)
    return {Stream(clock, "gap"): np.diff(times), Stream(clock, "rows"): counts}
