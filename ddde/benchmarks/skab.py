"""``ddde benchmark skab``: faults in SKAB's pump rig, and new patients in Parkinsons."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import IsolationForest

from ddde.api.estimators import AnomalyDetector
from ddde.arrays import Array
from ddde.benchmarks import data_sets
from ddde.benchmarks.bench import Bench

FREE = "anomaly-free"
FITTED = 400
FITTED_FREE = 5000
FITTED_PATIENTS = 30
SPLITS = 5


def _hotelling(past: pd.DataFrame, new: pd.DataFrame, seed: int) -> Array:
    """T² past its 99% limit for a new Gaussian row."""
    (count, width) = past.shape
    centred = (new - past.mean()).to_numpy()
    centred = centred / past.std().to_numpy()
    t2 = (centred @ np.linalg.pinv(past.corr()) * centred).sum(1)
    scale = width * (count**2 - 1) / (count * (count - width))
    return np.asarray(t2 > scale * stats.f.ppf(0.99, width, count - width))


def _forest(past: pd.DataFrame, new: pd.DataFrame, seed: int) -> Array:
    return np.asarray(
        IsolationForest(contamination=0.01, random_state=seed).fit(past).predict(new) < 0
    )


PEERS = {"Hotelling's T²": _hotelling, "Isolation Forest": _forest}


def flagged(method: str, past: pd.DataFrame, new: pd.DataFrame, seed: int) -> Array:
    """A peer "on means" gets the mean of each row and the nine before it."""
    if method == "DDDE":
        return np.asarray(AnomalyDetector(seed).fit(past).detect(new, 0.01)["is_anomaly"])
    past, new = (rows.select_dtypes("number") for rows in (past, new))
    if method.endswith(" on means"):
        means = pd.concat([past, new]).rolling(10).mean()
        past, new = means[9 : len(past)], means[len(past) :]
    return PEERS[method.removesuffix(" on means")](past, new, seed)


def _pooled(cells: pd.DataFrame) -> pd.DataFrame:
    sums = cells.groupby("method", sort=False)[["found", "false", "faults", "normal"]].sum()
    f1 = 2 * sums["found"] / (sums["found"] + sums["false"] + sums["faults"])
    return pd.DataFrame({"F1": f1, "false alarms, %": 100 * sums["false"] / sums["normal"]})


def _skab(bench: Bench, names: list[str]) -> None:
    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        rows = pd.read_csv(bench.data_root / "skab" / f"{set.replace('_', '/')}.csv", sep=";")
        cut = FITTED_FREE if set == FREE else FITTED
        fault = np.asarray(rows.get("anomaly", np.zeros(len(rows))))[cut:] > 0
        rows = rows.drop(columns=["anomaly", "changepoint"], errors="ignore")
        flags = flagged(method, rows[:cut], rows[cut:], seed)
        counts = flags & fault, flags & ~fault, fault, ~fault
        return dict(zip(("found", "false", "faults", "normal"), map(np.sum, counts), strict=True))

    methods = ["DDDE", *PEERS, *(f"{peer} on means" for peer in PEERS)]
    cells = bench.grid(measure, set=names, method=methods, seed=bench.seeds(1)).reset_index()
    free = cells["set"] == FREE
    # Defaults were tuned on the files with even numbers, and on the fault-free one.
    odd = cells["set"].str.contains(r"[13579]$")
    table = _pooled(cells[~free]).join(_pooled(cells[odd]).add_suffix(", odd files"), how="outer")
    table = table.reindex(methods).assign(**{"fault-free file, %": _pooled(cells[free]).iloc[:, 1]})
    bench.show("SKAB", table, 3)


def _patients(bench: Bench) -> None:
    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        rows = data_sets.table(bench.data_root, set)
        chosen = np.random.default_rng(seed).permutation(rows["subject#"].unique())
        fitted = rows["subject#"].isin(chosen[:FITTED_PATIENTS])
        rows = rows if method == "DDDE" else rows.drop(columns="subject#")
        return {"flagged": 100 * flagged(method, rows[fitted], rows[~fitted], seed).mean()}

    cells = bench.grid(
        measure, set=["parkinsons"], method=["DDDE", *PEERS], seed=bench.seeds(SPLITS)
    )
    table = cells.pivot_table("flagged", "method", "seed")
    bench.show("New patients flagged at 1%, % of rows", table.assign(mean=table.mean(axis=1)), 1)


def run(bench: Bench) -> None:
    files = sorted((bench.data_root / "skab").glob("*/*.csv"))
    names = bench.sets([*(f"{path.parent.name}_{path.stem}" for path in files), FREE, "parkinsons"])
    if series := [name for name in names if name != "parkinsons"]:
        _skab(bench, series)
    if "parkinsons" in names:
        _patients(bench)
