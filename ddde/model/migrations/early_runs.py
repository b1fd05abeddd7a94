"""Reading a run's data again, where an early format kept too little of how it was read.

A checkpoint of format 1 or 2 has no schema and no classes. Its columns and labels are read as those
releases read them, and the checkpoint's digest confirms the result.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.io.cell_patterns import TIME
from ddde.io.images import inspection_sets
from ddde.io.tables import Chunk
from ddde.schema import cells, kind_inference, reader
from ddde.schema.columns import CategoricalColumn, NumericColumn
from ddde.schema.inference import Hints, ParsedTable
from ddde.schema.notation import date_parsing, number_parsing
from ddde.schema.schema import Schema
from ddde.schema.variable_fitting import fit_category


def _released_kind(name: str, values: Array, numeric_times: bool) -> str | None:
    """How a column of numbers was judged, by its name and order too; None where nothing changed."""
    known = values[np.isfinite(values)]
    distinct = np.unique(known)
    steps = np.diff(known)
    words = {*kind_inference.words(name)}
    rising = len(distinct) > 1 and ((steps >= 0).all() or (steps <= 0).all())
    if numeric_times and len(known) and np.isfinite(date_parsing.of_numbers(distinct).values).all():
        ticks = (
            np.abs(distinct * 86_400 % 1 - 0.5).min() > 0.49
            and (distinct.round(3) != distinct).any()
        )
        shown = rising if distinct[0] >= 1e9 else len(distinct) > 3 if distinct[0] > 19e6 else ticks
        if shown or words & (
            kind_inference.TIME_WORDS if distinct[0] > 19e6 else {"date", "datetime"}
        ):
            return "timestamp"
    if len(distinct) <= 1 or distinct.tolist() == [0, 1]:
        return None
    if (distinct != np.rint(distinct)).any() or np.abs(distinct).max() > 2**63:
        return "continuous"
    count = len(distinct)
    span = np.ptp(distinct)
    if kind_inference.named_as_id(name):
        return "id" if rising or count > min(50, len(known) / 10) else "category"
    last = kind_inference.words(name)[-1]
    named = (last in kind_inference.WEAK_ID_WORDS or re.search("(?<![acul])id$", last)) and (
        rising or count > max(20, len(known) / 3)
    )
    running = rising and count > 20 and distinct[0] > max(span, 10_000)
    serial = count == len(known) and count**2 / (2 * span + 2) > (2 if rising else 10)
    if named or running or serial:
        return "id"
    return "count" if abs(distinct).max() < 2**53 else "continuous"


def _released_hints(chunk: Chunk, hints: Hints, units: dict[str, str] | None) -> Hints:
    """Hints that give the rows of an earlier run's checkpoint the kinds that they had in it."""
    stated = hints.stated(chunk.cells.column_names)
    found = reader.matched(chunk, [name for name, kind in stated.items() if kind is None])
    units = units and {name_key(name): unit for name, unit in units.items()}
    missing_markers = hints.parse_options.missing
    numeric = []
    for name, column in found.items():
        unit = (units or {}).get(name_key(name))
        probe = cells.probe_of(column)
        held = kind_inference.cell_type(name, probe, missing_markers, unit)
        # One stray, padded or signed cell was enough to make a column text.
        plain = number_parsing.bare(probe, missing_markers, unit)
        odd = ~number_parsing.are_numbers(plain) & (plain != "") | plain.str.fullmatch(r"0\d+")
        text = cells.is_text(probe) and (odd.any() or number_parsing.negative_mark(probe))
        if held == "time" and cells.is_text(probe):
            written = cells.text(probe, missing_markers)
            text = written[written != ""].str.fullmatch(TIME).mean() < 0.9
        if held == "truth" or (held != "text" and text):
            keys = cells.keys(column, missing_markers)
            kind = kind_inference.of_text(name, keys)
            # Any mixture of the spellings of true and false was boolean.
            truth = kind == "category" and keys.isin(["", *cells.BOOLEANS]).all()
            stated[name] = "boolean" if truth else kind
        elif held == "number":
            numeric.append(NumericColumn(name, "continuous", unit=unit))
    for column in reader.settle(numeric, found, hints.parse_options):
        values = column.parse(found[column.name]).values
        stated[column.name] = _released_kind(column.name, values, hints.numeric_times)
    return replace(
        hints,
        kinds={k: kind for k, kind in stated.items() if kind},
        units=units,
        zoned=False,
        anonymous=False,
    )


def parsed_again(
    chunk: Chunk, hints: Hints, schema: Schema | None, units: dict[str, str] | None
) -> ParsedTable:
    """Read the rows by the run's schema, if it kept one."""
    if schema is not None:
        return ParsedTable.following(chunk, schema, hints.parse_options)
    return ParsedTable.infer(chunk, _released_hints(chunk, hints, units))


def classes_again(labels: pd.Series, missing: Sequence[str], kept: list[Any] | None) -> list[Any]:
    """Return the run's classes. Formats 1 and 2 read labels as a category's levels, whatever their case."""
    if kept:
        return kept
    parsed = CategoricalColumn("label", "category", [*missing]).parse(labels)
    return fit_category("label", parsed.at(np.isfinite(parsed.values)), len(labels)).labels


def image_root(path: Path, images: dict[str, Any]) -> Path:
    """Return the folder that a run fitted. Before format 5, MVTec's layout was not known."""
    return inspection_sets.to_fit(path) if "tiled" in images else path
