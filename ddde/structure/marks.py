"""Marks: yes-or-no questions about each row, whose counts say whether a load is like its history.

The count of a mark among m rows is beta-binomial, with the mean p and the correlation r between two rows
that stretches of m rows of the history had. The history's own n rows leave p in doubt, so the beta's
concentration is 1 / (CAUTION r + 1 / n).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from ddde.arrays import Array
from ddde.schema.variables import UNSEEN
from ddde.structure.loads import Stream, Streams

# The lengths of stretches are the powers of this, up to that share of the history.
GROWTH = 4
# A later period strays further from the history than the history's own stretches do.
CAUTION = 4.0
# The tests whose counts may also be too low.
TWO_SIDED = ("blank", "level", "at most")

# The sorted digests that the history held, by stream.
Seen = Mapping[Stream, Array]


def _is_among(values: Array, ordered: Array) -> Array:
    places = np.searchsorted(ordered, values)
    return np.asarray(np.append(ordered, np.nan)[places] == values)


@dataclass
class Mark:
    """One question about a stream, with what the history answered.

    Attributes:
        test: "blank", "unreadable", "unseen", "repeat", "new" or "old"; or, against the ``edge``,
            "level", "at most", "below", "above" or "off grid".
        rows: The number of the history's rows that answered.
        shares, correlations: p and r, for stretches of 4, 16, 64, ... rows.
        reach: If the edge lies beyond the history's range, by how many widths of it.
    """

    stream: Stream
    test: str
    edge: float = 0.0
    rows: int = 0
    shares: list[float] = field(default_factory=list)
    correlations: list[float] = field(default_factory=list)
    reach: float | None = None

    def __post_init__(self) -> None:
        self.stream = Stream(*self.stream)

    @property
    def is_private(self) -> bool:
        """Whether it needs the digests of what the history held."""
        return self.test in ("new", "old")

    @property
    def needs_real_rows(self) -> bool:
        """Whether it is about a range or repeats, which drawn rows do not show."""
        return self.reach is not None or self.test == "repeat"

    def beyond(self, low: float, high: float) -> Self:
        """Return it with the edge that its ``reach`` gives for this range."""
        margin = (self.reach or 0) * (high - low)
        return replace(self, edge=high + margin if self.test == "above" else low - margin)

    def applies(self, streams: Streams, seen: Seen) -> Array:
        """Say which rows have a value to ask about. A pair is asked about only if its key is known."""
        applies = np.isfinite(streams[self.stream])
        if self.stream.given:
            key = Stream(self.stream.given, "key")
            applies &= _is_among(streams[key], seen[key])
        return np.asarray(applies)

    def of(self, streams: Streams, seen: Seen) -> Array:
        """Return the answer of each row that the question applies to."""
        values = streams[self.stream]
        if self.test in ("blank", "unreadable"):
            return np.asarray(np.isnan(values) if self.test == "blank" else np.isinf(values))
        values = values[self.applies(streams, seen)]
        match self.test:
            case "level":
                answers = values == self.edge
            case "unseen":
                answers = values == UNSEEN
            case "at most":
                answers = values <= self.edge
            case "below":
                answers = values < self.edge
            case "above":
                answers = values > self.edge
            case "off grid":
                steps = values / self.edge
                answers = ~np.isclose(steps, np.rint(steps), rtol=2e-7, atol=1e-6)
            case "repeat":
                answers = pd.Index(values).duplicated()
            case _:
                answers = _is_among(values, seen[self.stream]) == (self.test == "old")
        return np.asarray(answers)

    def fitted(self, answers: Array, earlier_equal: Array | None = None) -> Self:
        """Return it with the moments of the history's answers, which are in order.

        Args:
            earlier_equal: For repeats, which count only within a stretch, each row's latest equal.
        """
        rows = len(answers)
        mark = replace(self, rows=rows, shares=[], correlations=[])
        positions = np.arange(rows)
        for power in range(1, max(int(math.log(rows, GROWTH)), 2)):
            size = GROWTH**power
            starts = positions[::size]
            if earlier_equal is not None:
                answers = earlier_equal >= positions - positions % size
            share = float(answers.mean())
            sizes = np.diff(starts, append=rows)
            excess = np.add.reduceat(answers, starts, dtype=int) - share * sizes
            # The variance of a stretch's count is m p (1 - p) (1 + (m - 1) r).
            ratio = excess @ excess / max(share * (1 - share) * (rows - size), 1e-9)
            mark.shares.append(round(share, 6))
            mark.correlations.append(round(float(np.clip((ratio - 1) / (size - 1), 0, 1)), 6))
        return mark

    def beyond_chance(self, typical: Array, level: float) -> Self:
        """Return it with each correlation that independent rows could show cut to the ``typical`` one.

        A few long stretches give a noisy estimate, and one that is too high would blind the mark.
        """
        own = np.array(self.correlations)
        sizes = GROWTH ** np.arange(1, len(own) + 1)
        degrees = self.rows / sizes - 1
        is_real = special.chdtrc(degrees, degrees * (1 + (sizes - 1) * own)) < level
        kept = np.where(is_real, own, np.fmin(own, typical[: len(own)]))
        return replace(self, correlations=kept.tolist())

    def usual(self, rows: int) -> tuple[float, float]:
        """Return p and r for a load of so many rows."""
        power = math.log(max(rows, 1), GROWTH)
        powers = np.arange(1, len(self.shares) + 1)
        share = np.interp(power, powers, self.shares)
        # Half a row stands for what the history happened not to show.
        share = (share * self.rows + 0.5) / (self.rows + 1)
        if self.test == "repeat":
            # Rows meet by chance more often in a longer load than any stretch.
            share = 1 - (1 - share) ** max(rows / GROWTH ** len(self.shares), 1)
        return float(share), float(np.interp(power, powers, self.correlations))

    def p_value(self, count: int, rows: int) -> float:
        """Return the chance of a count so far from the usual one, on its own side."""
        share, correlation = self.usual(rows)
        concentration = 1 / (CAUTION * correlation + 1 / (self.rows + 1))
        a = concentration * share
        b = concentration * max(1 - share, 1e-9)
        counts = np.arange(count, rows + 1) if count > share * rows else np.arange(count + 1)
        log_ways = -special.betaln(counts + 1, rows - counts + 1) - math.log(rows + 1)
        log_chances = (
            log_ways + special.betaln(counts + a, rows - counts + b) - special.betaln(a, b)
        )
        return float(np.exp(special.logsumexp(log_chances)))
