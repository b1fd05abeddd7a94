"""Schemas of formats 1 and 2, which kept one spelling for a table and none in a checkpoint."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.io.arrow import name_key
from ddde.io.notation import TIME
from ddde.io.tables import Chunk
from ddde.schema import cells, dates, kinds, numbers, reader
from ddde.schema.columns import UNMODELLED, Numbers
from ddde.schema.inference import Hints
from ddde.schema.schema import Schema


def stored_schema(stored: dict[str, Any]) -> Schema:
    """A schema of any format. Earlier ones have no zones, so their clocks stay as written."""
    if "columns" in stored:
        return Schema.from_json(stored)
    spelling, columns = stored["spelling"], []
    units = {name_key(name): unit for name, unit in (spelling.get("units") or {}).items()}
    levelled = {
        each["column"]: each["levels"] for each in stored["variables"] if each["type"] == "category"
    }
    for name, kind in stored["kinds"].items():
        column = {"type": "passes", "name": name, "kind": kind, "blanks": list(spelling["missing"])}
        if kind == "timestamp":
            column |= {"type": "timestamps", "date_order": spelling["date_order"]}
        elif name in levelled:
            column |= {"type": "categories", "padded": "\0" in "".join(levelled[name])}
        elif kind not in UNMODELLED:
            unit = units.get(name_key(name))
            column |= {"type": "numbers", "decimal": spelling["decimal"], "unit": unit}
        columns.append(column)
    return Schema.from_json(stored | {"columns": columns})


def _released_kind(name: str, values: Array, numeric_times: bool) -> str | None:
    """How a column of numbers was judged, by its name and order too; None where nothing changed."""
    known = values[np.isfinite(values)]
    distinct, steps, words = np.unique(known), np.diff(known), {*kinds.words(name)}
    rising = len(distinct) > 1 and ((steps >= 0).all() or (steps <= 0).all())
    if numeric_times and len(known) and np.isfinite(dates.of_numbers(distinct).values).all():
        ticks = (
            np.abs(distinct * 86_400 % 1 - 0.5).min() > 0.49
            and (distinct.round(3) != distinct).any()
        )
        shown = rising if distinct[0] >= 1e9 else len(distinct) > 3 if distinct[0] > 19e6 else ticks
        if shown or words & (kinds.TIME_WORDS if distinct[0] > 19e6 else {"date", "datetime"}):
            return "timestamp"
    if len(distinct) <= 1 or distinct.tolist() == [0, 1]:
        return None
    if (distinct != np.rint(distinct)).any() or np.abs(distinct).max() > 2**63:
        return "continuous"
    count, span = len(distinct), np.ptp(distinct)
    if kinds.named_as_id(name):
        return "id" if rising or count > min(50, len(known) / 10) else "category"
    last = kinds.words(name)[-1]
    named = (last in kinds.WEAK_ID_WORDS or re.search("(?<![acul])id$", last)) and (
        rising or count > max(20, len(known) / 3)
    )
    running = rising and count > 20 and distinct[0] > max(span, 10_000)
    serial = count == len(known) and count**2 / (2 * span + 2) > (2 if rising else 10)
    return (
        "id"
        if named or running or serial
        else "count"
        if abs(distinct).max() < 2**53
        else "continuous"
    )


def released_hints(chunk: Chunk, hints: Hints, units: dict[str, str] | None) -> Hints:
    """Hints that give the rows of an earlier run's checkpoint the kinds that they had in it."""
    stated = hints.stated(chunk.cells.column_names)
    found = reader.matched(chunk, [name for name, kind in stated.items() if kind is None])
    units = units and {name_key(name): unit for name, unit in units.items()}
    blanks, numeric = hints.spelling.missing, []
    for name, column in found.items():
        unit, probe = (units or {}).get(name_key(name)), cells.probe_of(column)
        held = kinds.cell_type(name, probe, blanks, unit)
        # One stray, padded or signed cell was enough to make a column text.
        plain = numbers.bare(probe, blanks, unit)
        odd = ~numbers.are_numbers(plain) & (plain != "") | plain.str.fullmatch(r"0\d+")
        text = cells.is_text(probe) and (odd.any() or numbers.negative_mark(probe))
        if held == "time" and cells.is_text(probe):
            written = cells.text(probe, blanks)
            text = written[written != ""].str.fullmatch(TIME).mean() < 0.9
        if held == "truth" or (held != "text" and text):
            keys = cells.keys(column, blanks)
            kind = kinds.of_text(name, keys)
            # Any mixture of the spellings of true and false was boolean.
            truth = kind == "category" and keys.isin(["", *cells.BOOLEANS]).all()
            stated[name] = "boolean" if truth else kind
        elif held == "number":
            numeric.append(Numbers(name, "continuous", unit=unit))
    for column in reader.settle(numeric, found, hints.spelling):
        values = column.read(found[column.name]).values
        stated[column.name] = _released_kind(column.name, values, hints.numeric_times)
    return replace(
        hints,
        kinds={k: kind for k, kind in stated.items() if kind},
        units=units,
        zoned=False,
        anonymous=False,
    )
