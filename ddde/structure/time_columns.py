"""Finding the columns that say when each row happened."""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from ddde.arrays import Array
from ddde.schema import kind_inference, time_features
from ddde.schema.columns import DatetimeColumn, NumericColumn
from ddde.schema.inference import ParsedTable
from ddde.structure import trends
from ddde.structure.row_index import times_of
from ddde.structure.row_order import RowOrder

PARTS = {
    "year": ("year", "yr", "jahr", "année", "annee", "año", "ano"),
    "month": ("month", "mnth", "mon", "monat", "mois", "mes"),
    "week": ("week", "wk", "woche", "semaine", "semana"),
    "day": ("day", "tag", "jour", "dia", "día"),
    "hour": ("hour", "hr", "stunde"),
    "minute": ("minute",),
    "second": ("second",),
}
CALENDAR = {word for names in PARTS.values() for word in names} | {
    "weekday", "dow", "doy", "dayofyear", "dayofweek", "quarter", "qtr",
    "period", "semester", "season", "fy",
}  # fmt: skip
TICKS = kind_inference.TIME_WORDS - {"at"} | {
    "t",
    "step",
    "tick",
    "cycle",
    "elapsed",
    "seconds",
    "sec",
}
# Dates that describe a row's subject, and not its own moment.
LIFE_DATES = {"birth", "born", "dob", "birthday", "birthdate", "expiry", "expires", "expiration"}
YEARS = np.arange(1600, 2100)
MOST_YEARS = 12
MOST_BACKWARDS = 0.2


def _head(name: str) -> str:
    """The word that a name is about: "month" in month_num and in "month of year", but not in day_sales."""
    words = [
        word
        for word in kind_inference.words(name)
        if word not in ("no", "num", "number", "nr", "id", "name")
    ]
    if {*words} & {"per", *LIFE_DATES} or ("of" in words and words[-1] not in CALENDAR):
        return ""
    return words[0 if "of" in words else -1] if words else ""


def calendar_columns(parsed_table: ParsedTable) -> set[str]:
    """Find the columns that are named like a part of the calendar, and hold whole numbers or short words."""
    found = set()
    for name, parsed in parsed_table.parsed_columns.items():
        known = parsed.values[np.isfinite(parsed.values)]
        counted = not (known % 1).any() and known.min(initial=0) >= 0
        if _head(name) in CALENDAR - ({"tag"} if parsed.keys else set()) and counted:
            found.add(name)
    return found


def _in_file_order(times: Array) -> bool:
    """Sorted either way, as a whole or for one entity after another."""
    steps = np.sign(np.diff(times[np.isfinite(times)]))
    moves = np.count_nonzero(steps)
    return bool(moves and min((steps < 0).sum(), (steps > 0).sum()) <= MOST_BACKWARDS * moves)


def _timestamp(parsed_table: ParsedTable) -> dict[str, str]:
    """One by which the file is sorted, or else the first that could be the moment of an event."""
    columns = [column for column in parsed_table.columns if isinstance(column, DatetimeColumn)]
    dates = {column.day for column in columns}
    found: list[tuple[bool, int, dict[str, str]]] = []
    for column in columns:
        if column.name in dates or {*kind_inference.words(column.name)} & LIFE_DATES:
            continue
        clock = dict.fromkeys(filter(None, (column.day, column.name)), "time")
        times = times_of(clock, parsed_table.parsed_columns)
        if (
            np.isfinite(times).mean() < 0.9
            or len(np.unique(known := times[np.isfinite(times)])) < 3
        ):
            continue
        span = np.ptp(np.quantile(known, [0.01, 0.99]))
        recent = span < MOST_YEARS * kind_inference.YEAR and np.abs(known).max() > time_features.DAY
        if (ordered := _in_file_order(times)) or recent:
            found.append((not ordered, len(found), clock))
    return min(found)[2] if found else {}


def _is_other_day(name: str) -> bool:
    """Say whether a name is that of a day of the week or the year, and not of the month."""
    periods = {*PARTS["week"], *PARTS["year"]}
    return _head(name) in PARTS["day"] and not periods.isdisjoint(kind_inference.words(name))


def _calendar(parsed_table: ParsedTable, numbers: list[str]) -> dict[str, str]:
    """Columns such as year, month and day, or year and week."""
    heads = {_head(name): name for name in reversed(numbers) if not _is_other_day(name)}
    found = {part: heads[word] for part, words in PARTS.items() for word in words if word in heads}
    parts = list(takewhile(found.__contains__, (part for part in PARTS if part != "week")))
    parts += ["week"] * (parts == ["year"] and "week" in found)
    if not (clock := {found[part]: part for part in parts}):
        return {}
    times = times_of(clock, parsed_table.parsed_columns)
    return clock if np.isfinite(times).mean() > 0.9 and _in_file_order(times) else {}


def _years(parsed_table: ParsedTable, numbers: list[str]) -> dict[str, str]:
    """A column such as year_released, by which the file is sorted."""
    for name in numbers:
        words = {*kind_inference.words(name)}
        values = parsed_table.parsed_columns[name].values
        is_named = words & {*PARTS["year"]} and not words & LIFE_DATES
        if is_named and np.isin(values, YEARS).mean() > 0.9 and _in_file_order(values):
            return {name: "year"}
    return {}


def find(parsed_table: ParsedTable, keys: Iterable[Array]) -> dict[str, str]:
    """``keys`` are the codes of columns within whose values a count of time may start again."""
    numbers = [column.name for column in parsed_table.columns if isinstance(column, NumericColumn)]
    calendar = sorted(calendar_columns(parsed_table) & {*numbers}, key=numbers.index)
    if (
        clock := _timestamp(parsed_table)
        or _calendar(parsed_table, calendar)
        or _years(parsed_table, numbers)
    ):
        return clock
    position = np.arange(len(parsed_table.rows), dtype=float)
    ticks = [name for name in numbers if {*kind_inference.words(name)} & TICKS or name in calendar]
    for codes in (np.zeros(len(position), int), *keys) if ticks else ():
        for name in ticks:
            order, values = RowOrder.of(codes, position).known(
                parsed_table.parsed_columns[name].values
            )
            # Durations that were merely sorted come at uneven steps, or thin out.
            if (
                trends.only_advances(order, values)
                and trends.ticks(order.steps(values))
                and (codes.any() or name in calendar or trends.at_an_even_pace(values))
            ):
                return {name: "number"}
    return {}


def counting_ids(parsed_table: ParsedTable) -> list[str]:
    """Columns such as a year or a step, which pass for ids because they count the rows."""
    ids = (column.name for column in parsed_table.columns if column.kind == "id")
    return [name for name in ids if _head(name) in TICKS | CALENDAR]


def named(parsed_table: ParsedTable, name: str) -> dict[str, str]:
    """The clock that a user names. A date brings its time of day along, and a time its date."""
    for column in parsed_table.columns:
        if isinstance(column, DatetimeColumn) and column.day and name in (column.name, column.day):
            return {column.day: "time", column.name: "time"}
    return {name: "number"}
