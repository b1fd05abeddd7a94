"""Finding the columns that say when each row happened."""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from ddde.arrays import Array
from ddde.history import movement
from ddde.history.places import times_of
from ddde.history.sequence import Sequence
from ddde.schema import kinds, timestamps
from ddde.schema.columns import Numbers, Timestamps
from ddde.schema.inference import History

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
TICKS = kinds.TIME_WORDS - {"at"} | {"t", "step", "tick", "cycle", "elapsed", "seconds", "sec"}
# Dates that describe a row's subject, and not its own moment.
LIFE_DATES = {"birth", "born", "dob", "birthday", "birthdate", "expiry", "expires", "expiration"}
MOST_YEARS, MOST_BACKWARDS = 12, 0.2


def _head(name: str) -> str:
    """The word that a name is about: "month" in month_num and in "month of year", but not in day_sales."""
    words = [
        word
        for word in kinds.words(name)
        if word not in ("no", "num", "number", "nr", "id", "name")
    ]
    if {*words} & {"per", *LIFE_DATES} or ("of" in words and words[-1] not in CALENDAR):
        return ""
    return words[0 if "of" in words else -1] if words else ""


def calendar_columns(history: History) -> set[str]:
    """Those that are named like a part of the calendar, and hold whole numbers or short words."""
    found = set()
    for name, reading in history.readings.items():
        known = reading.values[np.isfinite(reading.values)]
        counted = not (known % 1).any() and known.min(initial=0) >= 0
        if _head(name) in CALENDAR - ({"tag"} if reading.keys else set()) and counted:
            found.add(name)
    return found


def _in_file_order(times: Array) -> bool:
    """Sorted either way, as a whole or for one entity after another."""
    steps = np.sign(np.diff(times[np.isfinite(times)]))
    moves = np.count_nonzero(steps)
    return bool(moves and min((steps < 0).sum(), (steps > 0).sum()) <= MOST_BACKWARDS * moves)


def _timestamp(history: History) -> dict[str, str]:
    """One by which the file is sorted, or else the first that could be the moment of an event."""
    columns = [column for column in history.columns if isinstance(column, Timestamps)]
    dates = {column.day for column in columns}
    found: list[tuple[bool, int, dict[str, str]]] = []
    for column in columns:
        if column.name in dates or {*kinds.words(column.name)} & LIFE_DATES:
            continue
        clock = dict.fromkeys(filter(None, (column.day, column.name)), "time")
        times = times_of(clock, history.readings)
        if (
            np.isfinite(times).mean() < 0.9
            or len(np.unique(known := times[np.isfinite(times)])) < 3
        ):
            continue
        span = np.ptp(np.quantile(known, [0.01, 0.99]))
        recent = span < MOST_YEARS * kinds.YEAR and np.abs(known).max() > timestamps.DAY
        if (ordered := _in_file_order(times)) or recent:
            found.append((not ordered, len(found), clock))
    return min(found)[2] if found else {}


def _calendar(history: History, numbers: list[str]) -> dict[str, str]:
    """Columns such as year, month and day, or year and week."""
    heads = {_head(name): name for name in reversed(numbers)}
    found = {part: heads[word] for part, words in PARTS.items() for word in words if word in heads}
    parts = list(takewhile(found.__contains__, (part for part in PARTS if part != "week")))
    parts += ["week"] * (parts == ["year"] and "week" in found)
    if not (clock := {found[part]: part for part in parts}):
        return {}
    times = times_of(clock, history.readings)
    return clock if np.isfinite(times).mean() > 0.9 and _in_file_order(times) else {}


def find(history: History, keys: Iterable[Array]) -> dict[str, str]:
    """``keys`` are the codes of columns within whose values a count of time may start again."""
    numbers = [column.name for column in history.columns if isinstance(column, Numbers)]
    calendar = sorted(calendar_columns(history) & {*numbers}, key=numbers.index)
    if clock := _timestamp(history) or _calendar(history, calendar):
        return clock
    position = np.arange(len(history.rows), dtype=float)
    ticks = [name for name in numbers if {*kinds.words(name)} & TICKS or name in calendar]
    for codes in (np.zeros(len(position), int), *keys) if ticks else ():
        for name in ticks:
            order, values = Sequence.of(codes, position).known(history.readings[name].values)
            # Durations that were merely sorted come at uneven steps, or thin out.
            if (
                movement.only_advances(order, values)
                and movement.ticks(order.steps(values))
                and (codes.any() or name in calendar or movement.at_an_even_pace(values))
            ):
                return {name: "number"}
    return {}


def counting_ids(history: History) -> list[str]:
    """Columns such as a year or a step, which pass for ids because they count the rows."""
    ids = (column.name for column in history.columns if column.kind == "id")
    return [name for name in ids if _head(name) in TICKS | CALENDAR]


def named(history: History, name: str) -> dict[str, str]:
    """The clock that a user names. A date brings its time of day along, and a time its date."""
    for column in history.columns:
        if isinstance(column, Timestamps) and column.day and name in (column.name, column.day):
            return {column.day: "time", column.name: "time"}
    return {name: "number"}
