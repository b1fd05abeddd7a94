"""``ddde benchmark cleaning``: finding the wrong cells of one dirty file, with no clean history."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from ddde.api.checking import check
from ddde.arrays import Array
from ddde.benchmarks import data_sets, planted
from ddde.benchmarks.bench import Bench, by_method, timed
from ddde.benchmarks.corruption import ROW_SHARE, chances
from ddde.benchmarks.detectors import PEERS, peer_scores
from ddde.tasks.errors.result import CONFIDENT, LIKELY
from ddde.training.data import toys

REVIEWED_ROWS = 20
RIDES = {"rides-6000": 6000, "rides-1000": 1000}
SIZES = ((10_000, 15), (40_000, 15), (10_000, 60))
FILES = ("hospital", "beers", "flights")


def _dirty_rides(root: Path, rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """Return rides with ``planted``'s ten errors in 3% of them, as :func:`dirty_set` does."""
    clean = data_sets.table(root, "taxis").sample(rows, random_state=seed, ignore_index=True)
    dirty, _ = planted.plant(clean, round(ROW_SHARE * rows / len(planted.ERRORS)))
    return dirty, clean, np.asarray((dirty != clean) & (dirty.notna() | clean.notna()))


def dirty_set(root: Path, name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """The dirty and the clean cells, and which are wrong. Spellings of a unit or a blank are not."""
    if name in RIDES:
        return _dirty_rides(root, RIDES[name], seed)
    dirty, clean = (
        pd.read_csv(root / "dirty" / name / f"{part}.csv", dtype="str", keep_default_na=False)
        for part in ("dirty", "clean")
    )
    clean.columns = dirty.columns
    wrong = (dirty != clean) & (dirty != "N/A")
    return dirty, clean, wrong.assign(**{c: False for c in ["ounces"] if c in wrong}).to_numpy()


def _encoded(table: pd.DataFrame) -> Array:
    """Every column for a peer: numbers as they are, and text by the log of each value's frequency."""
    parts = []
    for _, cells in table.items():
        number = pd.to_numeric(cells, errors="coerce")
        if number.notna().mean() > 0.5:
            parts += [number.fillna(number.median()), number.isna()]
        if cells.dtype == "str":
            parts.append(np.log(cells.fillna("").map(cells.fillna("").value_counts())))
    return np.column_stack(parts).astype(float)


def _peer(method: str, name: str, table: pd.DataFrame, seed: int) -> Array:
    if name in RIDES:
        zones = _encoded(table[["pickup_zone", "dropoff_zone"]])
        rows = np.hstack([planted.for_peers(table)[0], zones])
    else:
        rows = _encoded(table)
    return peer_scores(method, rows, rows, seed)


def _f1(listed: Array, wrong: Array) -> float:
    return float(2 * np.sum(listed & wrong) / (listed.sum() + wrong.sum()))


def _cell_figures(
    name: str, dirty: pd.DataFrame, clean: pd.DataFrame, wrong: Array, found: pd.DataFrame
) -> dict[str, Any]:
    chance = chances(dirty, found)
    figures = {
        "cell F1": _f1(chance > 0, wrong),
        "wrong among cells listed at 0.9": wrong[chance >= CONFIDENT].mean(),
    }
    if name == "hospital":
        truth = clean.to_numpy()[found["row"], dirty.columns.get_indexer(found["column"])]
        is_exact = found["suggestion"].map(str) == truth
        figures["errors repaired exactly"] = is_exact.sum() / wrong.sum()
    if name == "beers":
        for title, column in (("stray % found", "abv"), ("slipped states found", "state")):
            place = dirty.columns.get_loc(column)
            figures[title] = np.mean(chance[wrong[:, place], place] > 0)
    return figures


def helped_flights(root: Path, seed: int) -> dict[str, Any]:
    """Check ``flights`` with one stated dependency; and without it, but with verdicts on a few random rows."""
    dirty, clean, wrong = dirty_set(root, "flights", seed)
    times = [name for name in dirty if name.endswith("_time")]
    stated = check(dirty, None, seed, rules={"determines": {"flight": times}})
    found = check(dirty, None, seed)
    rows = np.random.default_rng(seed).choice(found["row"].unique(), REVIEWED_ROWS, replace=False)
    judged = found[found["row"].isin(rows)]
    cells = judged["row"], dirty.columns.get_indexer(judged["column"])
    verdicts = judged.assign(
        verdict=np.where(wrong[cells], "wrong", "right"), suggestion=clean.to_numpy()[cells]
    )
    reviewed = check(dirty, None, seed, decisions=verdicts)
    results = {
        "no help": found,
        "one determines entry": stated,
        f"verdicts on {REVIEWED_ROWS} rows": reviewed,
    }
    return {name: _f1(chances(dirty, each) >= LIKELY, wrong) for name, each in results.items()}


def _seconds(rows: int, columns: int) -> dict[str, Any]:
    """Time a check of bananas, with every third column cut into levels."""
    table = pd.DataFrame(toys.Bananas(columns).sample(rows, np.random.default_rng(0)).round(3))
    table = table.apply(
        lambda cells: cells if cells.name % 3 else "level " + cells.round().astype("str")
    )
    return {"seconds": timed(check, table, None, 0)[1]}


def run(bench: Bench) -> None:
    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        dirty, clean, wrong = dirty_set(bench.data_root, set, seed)
        if method in PEERS:
            scores = _peer(method, set, dirty, seed)
            figures = {}
        else:
            found, seconds = timed(check, dirty, None, seed)
            scores = chances(dirty, found).max(1)
            figures = _cell_figures(set, dirty, clean, wrong, found) | {"seconds": seconds}
            if set == "hospital":
                listed = check(clean, None, seed)
                figures["clean twin's cells listed, %"] = 100 * len(listed) / clean.size
        return {"row average precision": average_precision_score(wrong.any(1), scores)} | figures

    names = bench.sets([*RIDES, *FILES])
    parts = []
    for name in names:
        seeds = bench.seeds(3 if name in RIDES else 1)
        parts.append(bench.grid(measure, set=[name], method=["DDDE", *PEERS], seed=seeds))
    cells = pd.concat(parts)
    by_row = by_method(cells, "set", "row average precision")
    bench.show("Average precision for rows with an error", by_row)
    own = cells.xs("DDDE", level="method").drop(columns="row average precision")
    own = own.groupby("set", sort=False).mean()
    bench.show("DDDE's cells", own.T.round(3).astype("str").fillna(""))
    if "flights" in names:
        helped = bench.grid(partial(helped_flights, bench.data_root), seed=bench.seeds(3))
        bench.show("F1 of the cells of flights at 0.5 or more", helped, 3)
    if not bench.only:
        times = [bench.cell(_seconds, rows=rows, columns=width) for rows, width in SIZES]
        bench.show("Time to check", pd.DataFrame(times).set_index("rows"), 0)
