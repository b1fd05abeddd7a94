"""Values and findings as words."""

from typing import Any

import pandas as pd

from ddde.schema.time_features import handy_unit

SHOWN_LENGTH = 40


def shown(value: Any) -> str:
    """Write a plain value for use inside a sentence."""
    if value is None or value is pd.NaT or value != value or value == "":
        return "blank"
    if isinstance(value, str):
        return f"'{value[:SHOWN_LENGTH]}{'...' * (len(value) > SHOWN_LENGTH)}'"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def span(seconds: float, anchor: Any) -> str:
    """Write a time by its distance from another, as in "3 days after ordered"."""
    size, unit = handy_unit(seconds)
    return f"{abs(seconds) / size:.0f} {unit} {'after' if seconds >= 0 else 'before'} {anchor}"


def rows_have(count: int, noun: str = "other row", which: str = "") -> str:
    return f"1 {noun}{which} has" if count == 1 else f"{count:,} {noun}s{which} have"
