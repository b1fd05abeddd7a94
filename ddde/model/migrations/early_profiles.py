"""The profile of a model of formats 5 to 7, which had shares by bin and their largest fluctuations."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

Record = dict[str, Any]
# Marks have their moments for stretches of these lengths.
SIZES = 4 ** np.arange(1, 8)
# The places of the first, third, ... ninth decile among the 19 stored quantiles.
DECILES = slice(1, None, 4)


def _mark(stream: list[Any], test: str, share: float, rows: int, edge: float = 0.0) -> Record:
    return {
        "stream": stream,
        "test": test,
        "edge": float(np.float32(np.clip(edge, -1e38, 1e38))),
        "rows": rows,
        "shares": [share] * len(SIZES),
        "correlations": [0.0] * len(SIZES),
    }


def _of_variable(
    variable: Record, quantiles: list[float], shares: list[float], rows: int, is_random_walk: bool
) -> Iterator[Record]:
    """The stored shares end with those of unseen levels, if it has levels, and of missing values."""
    stream = [variable["column"], variable["part"]]
    yield _mark(stream, "blank", shares[-1], rows)
    yield _mark(stream, "unreadable", 0.0, rows)
    known = np.array(shares[:-1]) / max(1 - shares[-1], 1e-9)
    rows = max(round(rows * (1 - shares[-1])), 1)
    if variable["type"] != "number":
        yield _mark(stream, "unseen", max(known[-1], variable.get("unseen", 0.0)), rows)
        for level in np.flatnonzero(known[:-1]) if variable["type"] == "category" else ():
            yield _mark(stream, "level", known[level], rows, float(level))
    elif is_random_walk and quantiles:
        margin = (quantiles[-1] - quantiles[0]) / 4
        yield _mark(stream, "below", 0.05, rows, quantiles[0] - margin)
        yield _mark(stream, "above", 0.05, rows, quantiles[-1] + margin)
    else:
        for edge in sorted(set(quantiles[DECILES])):
            # A value that equals a quantile had a bin of its own.
            last = np.searchsorted(quantiles, edge) + np.searchsorted(quantiles, edge, "right")
            yield _mark(stream, "at most", known[: last + 1].sum(), rows, edge)


def _of_batch(batch: Record, clock: str | None) -> Iterator[Record]:
    rows = batch["rows"]
    for name, share in batch["missing"].items():
        yield _mark([name, "key"], "blank", share, rows)
    repeats = _mark([None, "row"], "repeat", batch["repeats"] / rows, rows)
    stretches = max(int(math.log(rows, 4)), 1)
    yield repeats | {name: repeats[name][:stretches] for name in ("shares", "correlations")}
    if pace := batch["pace"]:
        # The first rates are the least and the most rows a second, over about one usual step.
        least, most = np.array(pace["rates"][0]) * pace["tick"]
        if least > 2:
            times = max(round(rows / most), 1)
            yield _mark([clock, "rows"], "below", 0.0, times, 0.6 * least)
            yield _mark([clock, "rows"], "above", 0.0, times, most / 0.6)
        else:
            # Half of all steps are at most the usual one, or all if the clock ticks evenly.
            is_even = most < 1.5 * least
            mark = _mark(
                [clock, "gap"], "at most", 0.98 if is_even else 0.5, rows, 1.01 * pace["tick"]
            )
            yield mark | {"correlations": [0.01 if is_even else 0.03] * len(SIZES)}


def upgraded(profile: Record, schema: Record) -> Record:
    """Return the profile as marks. It has no digests, and so cannot tell old rows."""
    structure = schema["structure"]
    skipped = {*structure["advancing"], *structure["clock"]}
    marks = []
    stored = (profile[name] for name in ("quantiles", "shares", "fluctuation"))
    for variable, quantiles, shares, largest in zip(schema["variables"], *stored, strict=True):
        if variable["column"] in skipped or variable["part"] not in ("value", "since"):
            continue
        # The largest of 16 stretches' distances is about the root of r + 2 / m.
        correlations = np.square(largest or [0.0]) - 2 / np.array(profile["sizes"] or [1])
        correlations = np.interp(SIZES, profile["sizes"] or [1], correlations).clip(0, 1).tolist()
        is_random_walk = variable["column"] in structure["random_walks"]
        for mark in _of_variable(variable, quantiles, shares, profile["rows"], is_random_walk):
            is_share = mark["test"] in ("level", "at most") or mark["shares"][0] > 0.05
            marks.append(mark | {"correlations": correlations} if is_share else mark)

    found = {"rows": profile["rows"], "marks": marks, "seen": []}
    if batch := profile.get("batch"):
        marks += _of_batch(batch, next(iter(structure["clock"]), None))
        if pace := batch["pace"]:
            longest = max(2 * pace["longest_gap"], 4 * pace["tick"])
            found |= {"last_time": pace["last"], "longest_gap": longest}
    return found
