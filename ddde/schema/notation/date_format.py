"""Writing times in the notation of a column's own cells.

A notation is a ``strftime`` format, in which "%:z" is an offset with a colon and a last "Z" means UTC.
"%-d" and its like have no leading zero.
For times that are written as numbers, such as Unix times, it is a number of the same magnitude.
"""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ddde.schema.notation import date_parsing

EXAMPLES = 20
# The formats that pandas cannot guess.
DAYS = (
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%b-%y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%Y-%m-%d",
    "%Y-%m",
    "%b %Y",
    "",
)
CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "")


def _strftime_format(examples: pd.Series, order: str | None) -> str | None:
    """Find a format under which most of the examples give the times that the parser gives."""
    wanted = date_parsing.read(examples, (), order).values
    with warnings.catch_warnings(action="ignore"):
        guesses = examples.map(partial(guess_datetime_format, dayfirst=order == "dmy"))
    others = (f"{day} {clock}".strip() for day in DAYS for clock in CLOCKS)
    for form in (*guesses.value_counts().index, *others):
        times = pd.to_datetime(examples, format=form, errors="coerce", utc=True)
        times = date_parsing.in_century(times, examples)
        origin = pd.Timestamp(0 if re.search("%[dYy]", form) else "1900").as_unit("s")
        seconds = (times.dt.tz_localize(None) - origin).dt.total_seconds()
        if ((seconds - wanted).abs() < (86_400 if "%z" in form else 1)).mean() > 0.5:
            return str(form)
    return None


def _with_padding_of(examples: pd.Series, form: str) -> str:
    """Drop the leading zeros of the date, of the hour or of both, if more examples are then written as they are."""
    times = pd.to_datetime(examples, format=form, errors="coerce", utc=True)
    forms = [form, *(re.sub(f"%([{parts}])", r"%-\1", form) for parts in ("dm", "HI", "dmHI"))]
    return max(forms, key=lambda each: (as_text(times, each) == examples).sum())


def infer(examples: pd.Series, order: str | None) -> str | float | None:
    """Return the notation of cells that parse, or None if no format describes them."""
    examples = examples[~examples.str.lower().isin(date_parsing.ENDLESS)]
    if examples.empty:
        return None
    examples = examples.iloc[:: 1 + len(examples) // EXAMPLES]
    numbers = pd.to_numeric(examples, errors="coerce")
    if numbers.notna().all():
        return float(f"{numbers.iloc[0]:.1e}")
    form = _strftime_format(examples, order)
    if form is None:
        return None
    if not form.endswith("%z"):
        return _with_padding_of(examples, form)
    if examples.str.endswith("Z").all():
        return f"{form[:-2]}Z"
    return f"{form[:-2]}%:z" if examples.str.contains(r"[+-]\d\d:\d\d$").any() else form


def as_text(times: pd.Series, form: str) -> pd.Series:
    if form.endswith("Z") and times.dt.tz:
        times = times.dt.tz_convert("UTC")
    # Not every system's strftime knows "%-d", so those places are marked, and mended afterwards.
    texts = times.dt.strftime(form.replace("%:z", "%z").replace("%-", "\a%"))
    texts = texts.str.replace("\a0?", "", regex=True) if "%-" in form else texts
    return texts.str.replace(r"([+-]\d\d)(\d\d)$", r"\1:\2", regex=True) if "%:z" in form else texts


def as_numbers(times: pd.Series, example: float) -> pd.Series:
    """Invert :func:`ddde.schema.notation.date_parsing.of_numbers`."""
    if 19e6 <= example <= 21e6:
        return pd.to_numeric(times.dt.strftime("%Y%m%d")).astype("Int64")
    seconds = (times - pd.Timestamp(0, tz=times.dt.tz)).dt.total_seconds()
    if example < 1e9:
        return (seconds / 86_400 + date_parsing.SERIAL_1970).convert_dtypes()
    return (seconds * 1000 ** int(np.log10(example / 1e9) / 3)).round().astype("Int64")
