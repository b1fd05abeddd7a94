"""Ids that look like a column's own and belong to no one. What is stored of them is a shape, and no value."""

import math
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.quantiles import COMMON

EXAMPLES = 2000
MAX_LENGTH = 60
MAX_COUNTED_DIGITS = 9
CONSONANTS = "bdfgklmnprstvz"
VOWELS = "aeiou"
HEX = string.digits + "abcdef"
# Reserved for examples, so that no made-up address reaches anyone.
DOMAIN = "@example.com"
# A code's leading letters and marks. Words, as of a street, are none.
PREFIX = r"^([^\d\s@]{1,12})\d[^\s@]*$"
PREFIXED = 0.9
CLASSES = ("[0-9]", "[A-Z]", "[a-z]")
MOST_RUNS = 7
PATTERN_IDS = 30


def _alphabets(values: pd.Series) -> list[str]:
    """List, for each position of the commonest shape, the characters that may stand there."""
    values = values.str[:MAX_LENGTH]
    for digits in (HEX, HEX.upper()):
        if (
            values.str.fullmatch(f"[{digits}-]{{8,}}").all()
            and values.str.contains("[a-fA-F]").mean() > 0.5
        ):
            shapes = values.str.replace(r"\w", "9", regex=True)
            classes = {"9": digits}
            break
    else:
        shapes = values.str.replace(r"\pL", "a", regex=True).str.replace(r"\d", "9", regex=True)
        classes = {"9": string.digits, "a": string.ascii_lowercase}
    shape = shapes.mode()[0]
    alike = values[shapes == shape]
    alphabets = list[str]()
    for place, mark in enumerate(shape):
        seen = alike.str[place]
        letters = classes.get(mark, mark)
        if mark == "a" and "9" not in shape:
            letters = VOWELS if alphabets and alphabets[-1].lower() == CONSONANTS else CONSONANTS
        letters = letters.upper() if seen.str.isupper().mean() > 0.5 else letters
        letters = letters[1:] if mark == "9" and not (seen == "0").any() and not place else letters
        # Letters after the first digit could be a street's or a family's name.
        shared = seen.nunique() == 1 and len(alike) >= COMMON and "9" in shape
        alphabets.append(
            seen.iloc[0] if shared and not (mark == "a" and "9" in shape[:place]) else letters
        )
    return alphabets


def pattern_of(ids: pd.Series) -> str:
    """Return a regular expression for ids that all have the same runs of letters, digits and marks; or nothing."""
    ids = pd.Series(ids.str.strip().unique(), dtype="str")
    runs = re.findall("+|".join([*CLASSES, "."]), ids[0])
    classes = [next((c for c in CLASSES if re.match(c, run)), re.escape(run)) for run in runs]
    has_digits = "[0-9]" in classes and len(runs) <= MOST_RUNS
    if (
        len(ids) < PATTERN_IDS
        or not has_digits
        or not ids.str.fullmatch("+".join([*classes, ""])).all()
    ):
        return ""
    parts = ids[:: 1 + len(ids) // EXAMPLES].str.extract("".join(f"({each}+)" for each in classes))
    pattern = ""
    for place, own in enumerate(classes):
        length = len(runs[place])
        if own != "[0-9]" and (parts[place] == runs[place]).all():
            pattern += re.escape(runs[place]).replace("\\-", "-")
        # A plain counter gains digits as it goes.
        elif (parts[place].str.len() == length).all() and len(runs) > 1:
            pattern += f"{own}{{{length}}}"
        else:
            pattern += f"{own}+"
    return pattern if ids.str.fullmatch(pattern).all() else ""


@dataclass
class Prefixes:
    """The leading letters of a column's ids, where it has several, as in FUR-1001 and OFF-1002.

    Attributes:
        shares: Each prefix that enough ids have, with its share of those.
        source: The category that determines the prefix, if one does.
        by_level: The prefix for each of that category's keys.
    """

    shares: dict[str, float]
    source: str | None = None
    by_level: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, ids: pd.Series, categories: Mapping[str, pd.Series]) -> Self | None:
        """Learn from the filled cells, and from the keys of each category in the same rows."""
        ids = ids.drop_duplicates()
        prefixes = ids.str.extract(PREFIX)[0]
        counts = prefixes.value_counts()
        counts = counts[counts >= COMMON]
        if len(counts) < 2 or counts.sum() < PREFIXED * len(ids):
            return None
        found = cls((counts / counts.sum()).to_dict())
        prefixes = prefixes[prefixes.isin(counts.index)]
        for name, keys in categories.items():
            pairs = pd.DataFrame({"key": keys, "prefix": prefixes}).value_counts()
            usual = pairs[pairs >= COMMON].groupby("key").head(1)
            if usual.sum() > max(PREFIXED * counts.sum(), counts.iloc[0]):
                return replace(found, source=name, by_level=dict(usual.index))
        return found

    def drawn(self, keys: pd.Series, rng: np.random.Generator) -> pd.Series:
        """Return a prefix for each row, given its key in the ``source``."""
        free = rng.choice([*self.shares], len(keys), p=[*self.shares.values()])
        return keys.map(self.by_level).astype("str").fillna(pd.Series(free, dtype="str"))


@dataclass
class IdShape:
    """A ``prefix``, a body and a ``suffix``.

    Attributes:
        first, width: For a counted body, a number past all of the column's, and its least digits.
        alphabets: For any other, each position's characters.
    """

    prefix: str = ""
    suffix: str = ""
    first: int = 0
    width: int = 0
    alphabets: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        """Learn the shape of a column's filled cells, given as text."""
        values = pd.Series(
            cells.str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True).unique(), dtype="str"
        )
        if values.str.contains("@").mean() > 0.5:
            return cls(
                suffix=DOMAIN, alphabets=[*[CONSONANTS, VOWELS] * 3, ".", *[CONSONANTS, VOWELS] * 3]
            )
        parts = values.str.extract(r"^(\D*?)(-?\d{1,18})$").dropna()
        # Long numbers are counted only if they lie close together, as telephone numbers do not.
        if (
            len(parts)
            and parts[1].str.len().max() > MAX_COUNTED_DIGITS
            and np.ptp(parts[1].astype(int)) > 1000 * len(parts)
        ):
            parts = parts[:0]
        prefixes = parts[0].value_counts()
        if len(parts) > 0.9 * len(values) and prefixes.iloc[0] >= min(COMMON, max(len(values), 2)):
            numbers = parts[1].astype(int).abs()
            dashed = parts[1].str.startswith("-").all()
            # Rounded up, since the highest is itself someone's.
            unit = 10 ** max(len(str(np.ptp(numbers))) - 1, 1)
            first = int(numbers.max() // unit + 1) * unit
            width = parts[1].str.lstrip("-").str.len().min()
            return cls(prefixes.index[0] + "-" * bool(dashed), first=first, width=int(width))
        alphabets = _alphabets(values[:: 1 + len(values) // EXAMPLES])
        # Among few possible values, a made-up one would now and then be a real one.
        while math.prod(map(len, alphabets)) < 1e4 * len(values):
            open_ = [each for each in alphabets if len(each) > 1] or [string.digits]
            alphabets.append(open_[-2:][0])
        return cls(alphabets=alphabets)

    def made(self, numbers: Array, seed: int) -> pd.Series:
        """One for each row number, and different for different ones as far as the shape allows."""
        if not self.alphabets:
            return self.prefix + pd.Series(self.first + numbers).astype("str").str.zfill(self.width)
        rng = np.random.default_rng(seed)
        sizes = np.array([len(each) for each in self.alphabets])
        # Each position takes its digit of the row number, moved by the digits after it.
        rest = numbers.copy()
        state = np.full(len(numbers), rng.integers(2**63), np.uint64)
        columns = []
        for letters, size in zip(self.alphabets[::-1], sizes[::-1], strict=True):
            rest, digit = np.divmod(rest, size)
            columns.append(np.array([*letters])[(digit + (state >> 33).astype(int)) % size])
            state = (state + digit.astype(np.uint64)) * np.uint64(6364136223846793005) + 1
        body = np.ascontiguousarray(np.array(columns[::-1]).T).view(f"U{len(columns)}")[:, 0]
        return self.prefix + pd.Series(body, dtype="str") + self.suffix
