"""``ddde benchmark cleaning``: finding the wrong cells of one dirty file, with no clean history."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from ddde.api.checking import check
from ddde.arrays import Array
from ddde.benchmarks import planted
from ddde.benchmarks.bench import Bench, timed, with_error
from ddde.benchmarks.detectors import peer_scores
from ddde.training.data import toys

SHARE = 0.03
SURE = 0.9
REVIEWED_ROWS = 20
RIDES = {"rides-6000": 6000, "rides-1000": 1000}
SIZES = ((10_000, 15), (40_000, 15), (10_000, 60))
FILES = ("hospital", "beers", "flights")
PEERS = ("kNN", "IForest", "ECOD", "Gaussian mixture")


def dirty_rides(root: Path, rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Rides with ``planted``'s ten errors in 3% of them; the same before; and each one's error."""
    clean = pd.read_csv(root / "tables" / "taxis.csv").sample(
        rows, random_state=seed, ignore_index=True
    )
    dirty, errors = planted.plant(clean, round(SHARE * rows / len(planted.ERRORS)))
    return dirty, clean, errors


def changed(dirty: pd.DataFrame, clean: pd.DataFrame) -> Array:
    return np.asarray((dirty != clean) & (dirty.notna() | clean.notna()))


def dirty_file(root: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """The dirty and the clean cells, and which are wrong. Spellings of a unit or a blank are not."""
    dirty, clean = (
        pd.read_csv(root / "dirty" / name / f"{part}.csv", dtype="str", keep_default_na=False)
        for part in ("dirty", "clean")
    )
    clean.columns = dirty.columns
    wrong = (dirty != clean) & (dirty != "N/A")
    return dirty, clean, wrong.assign(**{c: False for c in ["ounces"] if c in wrong}).to_numpy()


def chances(table: pd.DataFrame, found: pd.DataFrame) -> Array:
    """Each cell's probability, with 0 for those that are not listed."""
    result = np.zeros(table.shape)
    result[found["row"], table.columns.get_indexer(found["column"])] = found["probability"]
    return result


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
    rows = _encoded(table)
    if name in RIDES:
        rows = np.hstack(
            [planted.for_peers(table)[0], _encoded(table[["pickup_zone", "dropoff_zone"]])]
        )
    return peer_scores(method, rows, rows, seed)


def _cell_figures(
    name: str, dirty: pd.DataFrame, clean: pd.DataFrame, wrong: Array, found: pd.DataFrame
) -> dict[str, Any]:
    chance = chances(dirty, found)
    listed = chance > 0
    hit = (chance > 0) & wrong
    figures = {
        "cell F1": 2 * hit.sum() / (listed.sum() + wrong.sum()),
        "wrong among cells listed at 0.9": wrong[chance >= SURE].mean(),
    }
    if name == "hospital":
        truth = clean.to_numpy()[found["row"], dirty.columns.get_indexer(found["column"])]
        figures["errors repaired exactly"] = (
            found["suggestion"].map(str) == truth
        ).sum() / wrong.sum()
    if name == "beers":
        for title, column in (("stray % found", "abv"), ("slipped states found", "state")):
            place = dirty.columns.get_loc(column)
            figures[title] = hit[:, place].sum() / wrong[:, place].sum()
    return figures


def _f1(chance: Array, wrong: Array) -> float:
    """Return the F1 of the cells that are more likely wrong than not."""
    likely = chance >= 0.5
    return float(2 * np.sum(likely & wrong) / (likely.sum() + wrong.sum()))


def helped_flights(root: Path, seed: int) -> dict[str, Any]:
    """Check ``flights`` with one stated dependency; and without it, but with verdicts on a few random rows."""
    dirty, clean, wrong = dirty_file(root, "flights")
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
    return {name: _f1(chances(dirty, each), wrong) for name, each in results.items()}


def _seconds(rows: int, columns: int) -> dict[str, Any]:
    """Time a check of bananas, with every third column cut into levels."""
    table = pd.DataFrame(toys.Bananas(columns).sample(rows, np.random.default_rng(0)).round(3))
    table = table.apply(
        lambda cells: cells if cells.name % 3 else "level " + cells.round().astype("str")
    )
    return {"seconds": timed(check, table, None, 0)[1]}


def run(bench: Bench) -> None:
    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        if set in RIDES:
            dirty, clean, _ = dirty_rides(bench.data_root, RIDES[set], seed)
            wrong = changed(dirty, clean)
        else:
            dirty, clean, wrong = dirty_file(bench.data_root, set)
        if method in PEERS:
            scores = _peer(method, set, dirty, seed)
            figures = {}
        else:
            found, seconds = timed(check, dirty, None, seed)
            scores = chances(dirty, found).max(1)
            figures = _cell_figures(set, dirty, clean, wrong, found) | {"seconds": seconds}
            if set == "hospital":
                figures["clean twin's cells listed, %"] = (
                    100 * len(check(clean, None, seed)) / clean.size
                )
        return {"row average precision": average_precision_score(wrong.any(1), scores)} | figures

    def _helped(seed: int) -> dict[str, Any]:
        return helped_flights(bench.data_root, seed)

    cells = [
        bench.cell(measure, set=name, method=method, seed=seed)
        for name in bench.sets([*RIDES, *FILES])
        for seed in bench.seeds(3 if name in RIDES else 1)
        for method in ("DDDE", *PEERS)
    ]
    rows = {
        m: with_error([c for c in cells if c["method"] == m], "set", "row average precision")
        for m in ("DDDE", *PEERS)
    }
    bench.show("Average precision for rows with an error", pd.DataFrame(rows))
    own = pd.DataFrame([cell for cell in cells if cell["method"] == "DDDE"])
    own = (
        own.drop(columns=["method", "seed", "row average precision"])
        .groupby("set", sort=False)
        .mean()
    )
    bench.show("DDDE's cells", own.T.round(3).astype("str").fillna(""))
    if "flights" in bench.sets([*RIDES, *FILES]):
        helped = (bench.cell(_helped, seed=seed) for seed in bench.seeds(3))
        bench.show(
            "F1 of the cells of flights at 0.5 or more", pd.DataFrame(helped).set_index("seed"), 3
        )
    if not bench.only:
        times = pd.DataFrame(
            bench.cell(_seconds, rows=rows, columns=width) for rows, width in SIZES
        )
        bench.show("Time to check", times.set_index("rows"), 0)
