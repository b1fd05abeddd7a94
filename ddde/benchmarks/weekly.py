"""``ddde benchmark weekly``: the gate of ``score --fail-on drift``, on sound and damaged loads.

Each table with a date or a year is put in that order. Its first 70% are fitted, and the rest are cut
into short loads, and into loads as long as one of its periods.
"""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from ddde.benchmarks import broad, corruption, load_damage, wild
from ddde.benchmarks.bench import Bench
from ddde.cli.main import main

HISTORY = 0.7
SHORT_ROWS = 10
MOST_ROWS = 500
# Of each length, this many sound loads are judged, and the first few are also damaged in every way.
SOUND_LOADS = 10
DAMAGED_LOADS = 2
DATE = r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|[A-Z][a-z]+\.? \d{1,2}, \d{4}"
YEAR = r"(?:1[6-9]|20)\d\d(?:\.0)?"
MEASURES = {
    "short: sound loads that fail, %": broad.LOWER,
    "short: damaged loads that fail, %": broad.HIGHER,
    "long: sound loads that fail, %": broad.LOWER,
    "long: damaged loads that fail, %": broad.HIGHER,
    **{f"{damage}: loads that fail, %": broad.HIGHER for damage in load_damage.DAMAGES},
    "rows flagged, %": broad.LOWER,
    "flags over 5% of rows": broad.LOWER,
}

# From a load to why it fails, which is nothing if it passes.
Gate = Callable[[pd.DataFrame], list[str]]


def times_of(table: pd.DataFrame) -> pd.Series | None:
    """Return the first column of dates, or else of years, that has more than three values."""
    dates = [name for name in table if table[name].str.match(DATE).mean() > 0.95]
    years = [name for name in table if table[name].str.fullmatch(YEAR).mean() > 0.95]
    for name in (*dates, *years):
        cells = table[name].str.removesuffix(".0")
        times = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
        if times.notna().mean() > 0.95 and times.nunique() > 3:
            return times.dt.tz_localize(None).dropna()
    return None


def _period_rows(times: pd.Series) -> int:
    """Return the usual rows of a week, or else of the first longer period that holds over a short load."""
    sizes = [int(times.dt.to_period(period).value_counts().median()) for period in "WMY"]
    return min(next((size for size in sizes if size > 2 * SHORT_ROWS), 5 * SHORT_ROWS), MOST_ROWS)


def split(path: Path) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int]]:
    """Return a table's history, its later rows, and the rows in a load of each length."""
    table = wild.read_text(path)
    times = times_of(table)
    assert times is not None
    table = table.loc[times.sort_values(kind="stable").index].reset_index(drop=True)
    cut = round(HISTORY * len(table))
    sizes = {"short": SHORT_ROWS, "long": min(_period_rows(times), len(table) - cut)}
    return table[:cut], table[cut:], sizes


def loads(
    history: pd.DataFrame, later: pd.DataFrame, size: int, seed: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield loads of one size from all over the later rows, each with its damage or "sound"."""
    rng = np.random.default_rng(seed)
    starts = size * rng.permutation(len(later) // size)[:SOUND_LOADS]
    for start in starts:
        yield "sound", later[start : start + size]
    for start in np.resize(starts, DAMAGED_LOADS):
        for name, damage in load_damage.DAMAGES.items():
            damaged = damage(later[start : start + size], history, rng)
            if damaged is not None:
                yield name, damaged


def _command(*arguments: object) -> int:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return main([*map(str, arguments)])


def _write(table: pd.DataFrame, path: Path) -> None:
    # With CSV's own line end the writer quotes a lone carriage return too.
    table.to_csv(path, index=False, lineterminator="\r\n")


def _summary(model: Path, load: pd.DataFrame) -> dict[str, Any]:
    """Score a load. One that is refused fails a job just as one that has drifted does."""
    new = model.with_name("load.csv")
    summary = model.with_name("summary.json")
    _write(load, new)
    if _command("score", model, new, "-o", model.with_name("scored.csv"), "--summary", summary):
        return {"drifted": True, "notes": ["It was refused."], "false_alarm_rate": None}
    return dict(json.loads(summary.read_text()))


def _own_gate(model: Path) -> Gate:
    def gate(load: pd.DataFrame) -> list[str]:
        summary = _summary(model, load)
        return list(summary["notes"]) if summary["drifted"] else []

    return gate


def _statistics(load: pd.DataFrame) -> pd.Series:
    """Return each column's completeness and variety, and the moments of its numbers and its lengths."""
    numbers = load.apply(pd.to_numeric, errors="coerce").replace([np.inf, -np.inf], np.nan)
    parts = [
        load.isin(corruption.MISSING).mean(),
        load.nunique() / len(load),
        load.apply(lambda cells: cells.value_counts(normalize=True).max()),
        load.apply(lambda cells: cells.str.len().mean()),
        numbers.agg(["mean", "std", "min", "max"]).stack(),
    ]
    return pd.concat(parts, ignore_index=True).fillna(0)


def _nearest_loads(history: pd.DataFrame, size: int) -> Gate:
    """Redyuk et al.'s gate: the mean distance to the five nearest earlier loads, at 1% of those."""
    starts = np.unique(np.linspace(0, max(len(history) - size, 1), 40).astype(int))
    known = pd.DataFrame([_statistics(history[start : start + size]) for start in starts])
    scale = (known.max() - known.min()).replace(0, 1)
    search = NearestNeighbors(n_neighbors=min(5, len(known) - 1)).fit((known / scale).to_numpy())
    limit = np.quantile(search.kneighbors()[0].mean(1), 0.99)

    def gate(load: pd.DataFrame) -> list[str]:
        distance = search.kneighbors([(_statistics(load) / scale).to_numpy()])[0].mean()
        return ["It is far from the earlier loads."] * bool(distance > limit)

    return gate


def judged(path: Path, method: str, seed: int, scratch: Path) -> dict[str, Any]:
    history, later, sizes = split(path)
    result: dict[str, Any] = {}
    model = scratch / "model"
    if method == "DDDE":
        _write(history, scratch / "history.csv")
        options = f"--seed_everything={seed}", "--wandb.enabled=false"
        if not model.exists() and _command("fit", scratch / "history.csv", "-o", model, *options):
            return {"failure": "The history was refused."}
        whole = _summary(model, later)
        if whole["false_alarm_rate"]:
            result["rows flagged, %"] = 100 * whole["flagged"] / whole["rows"]
            result["flags over 5% of rows"] = int(result["rows flagged, %"] > 5)

    outcomes = []
    for length, size in sizes.items():
        gate = _own_gate(model) if method == "DDDE" else _nearest_loads(history, size)
        outcomes += [(length, name, gate(load)) for name, load in loads(history, later, size, seed)]
    table = pd.DataFrame(outcomes, columns=["length", "damage", "why"])
    fails = 100.0 * table["why"].map(bool)
    is_sound = table["damage"] == "sound"
    kinds = table["length"] + np.where(is_sound, ": sound", ": damaged")
    result |= fails.groupby(kinds).mean().add_suffix(" loads that fail, %").to_dict()
    by_damage = fails[~is_sound].groupby(table["damage"]).mean()
    result |= by_damage.add_suffix(": loads that fail, %").to_dict()
    return result | {"sound failures": table["why"][is_sound & (fails > 0)].tolist()}


def run(bench: Bench) -> None:
    tables, tuning = broad.real_tables(bench.data_root)
    files = {
        name: path for name, path in tables.items() if times_of(wild.read_text(path)) is not None
    }

    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        with TemporaryDirectory() as scratch:
            return judged(files[set], method, seed, Path(scratch))

    cells = [
        bench.attempt(measure, set=name, method=method, seed=seed)
        for seed in bench.seeds(1)
        for name in bench.sets(list(files))
        for method in bench.methods(["DDDE", "kNN on statistics"])
    ]
    for cell in cells:
        for notes in cell.pop("sound failures", ()):
            if cell["method"] == "DDDE":
                print(f"A sound load of {cell['set']} failed:", *notes)
    broad.report(bench, cells, tuning, MEASURES)
