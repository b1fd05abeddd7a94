"""``ddde benchmark wild``: check, fill, fit, sample and rules on many real tables, as whole commands."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

from ddde.api.inputs import whole_chunk
from ddde.arrays import Array
from ddde.benchmarks import broad, command_timing, corruption
from ddde.benchmarks.bench import Bench, timed
from ddde.benchmarks.table_peers import is_numeric, miss_forest, ordinal_codes, sequential_cart
from ddde.constraints.rules.audit import Audit
from ddde.constraints.rules.file import Rules
from ddde.io.arrow import from_frame
from ddde.io.tables import Table, open_table
from ddde.schema.columns import UNMODELLED
from ddde.schema.inference import Hints, ParsedTable
from ddde.tasks.errors.result import CONFIDENT, LIKELY

REMOVED_SHARE = 0.1
COVERAGE = 0.9
# A text column with more values than this holds names or ids.
MAX_CATEGORIES = 60
MEASURES = {
    "untouched: cells repaired": broad.LOWER,
    "untouched: cells at 0.5, in 10,000": broad.LOWER,
    "untouched: cells at 0.9, in 10,000": broad.LOWER,
    "untouched: lists over one cell in 20 rows": broad.LOWER,
    "planted: average precision": broad.HIGHER,
    "planted: share of the cells at 0.9": broad.HIGHER,
    "missing: absolute error": broad.LOWER,
    "missing: error": broad.LOWER,
    "missing: columns a tenth worse than their median": broad.LOWER,
    "missing: inside the 90% interval": broad.HIGHER,
    "drawn: AUROC against real rows": broad.LOWER,
    "drawn: copies, %": broad.LOWER,
    "rules: other rows that pass, %": broad.HIGHER,
    "rules: planted errors caught, %": broad.HIGHER,
    "check: seconds": broad.LOWER,
    "fill: seconds": broad.LOWER,
    "fit: seconds": broad.LOWER,
}


def _ddde(*arguments: object) -> float:
    """Run a command, and return its wall time."""
    return command_timing.python("-m", "ddde", *arguments).seconds


def _read(path: Path, **options: Any) -> pd.DataFrame:
    table = pd.read_csv(path, encoding_errors="replace", **options)
    return table.drop(columns="rownames", errors="ignore")


def read_text(path: Path) -> pd.DataFrame:
    return _read(path, dtype="str", keep_default_na=False)


def _cells(path: Path) -> pd.DataFrame:
    """Read a file in any dialect as the commands do, with each number in one form."""
    cells = whole_chunk(open_table(path)).cells.to_pandas().astype("str").fillna("")
    return cells.apply(lambda column: column.str.replace(r"\.0$", "", regex=True))


def _without_names(path: Path) -> pd.DataFrame:
    """The table without constants, names and ids, which no peer could fill or draw."""
    table = _read(path)
    distinct = table.nunique()
    numeric = table.apply(is_numeric)
    table = table.loc[:, (distinct > 1) & (numeric | (distinct <= MAX_CATEGORIES))]
    return table.astype({name: "str" for name in table if not numeric[name]})


def _read_like(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """A command's output with the columns and types of ``table``. An unreadable number is missing."""
    written = pd.read_csv(path, dtype="str").reindex(columns=table.columns)
    for name, column in table.items():
        if is_numeric(column):
            written[name] = pd.to_numeric(written[name], errors="coerce")
        else:
            # The apostrophe keeps a spreadsheet from taking the text for a formula.
            written[name] = written[name].astype("str").str.replace(r"^'(?=[=+@-])", "", regex=True)
    return written


def untouched(path: Path, method: str, seed: int, scratch: Path) -> dict[str, Any]:
    """Count what is listed and repaired in a file that holds few errors or none."""
    if path.parent.name == "wild":
        read_text(path).to_csv(path := scratch / "table.csv", index=False)
    listed = scratch / "cells.csv"
    repaired = scratch / "repaired.csv"
    seconds = _ddde("check", path, "-o", listed, "--repaired", repaired, "--seed", seed)
    before = _cells(path)
    after = _cells(repaired)
    probabilities = pd.read_csv(listed)["probability"]
    likely, confident = ((probabilities >= least).sum() for least in (LIKELY, CONFIDENT))
    repairs = [
        f"row {row + 1} of {before.columns[column]}: {before.iat[row, column]} to {after.iat[row, column]}"
        for row, column in np.argwhere(before != after)
    ]
    return {
        "repairs": repairs,
        "untouched: cells repaired": len(repairs),
        "untouched: cells at 0.5, in 10,000": 10_000 * likely / before.size,
        "untouched: cells at 0.9, in 10,000": 10_000 * confident / before.size,
        "untouched: lists over one cell in 20 rows": int(20 * len(probabilities) > len(before)),
        "check: seconds": seconds,
    }


def planted(path: Path, method: str, seed: int, scratch: Path) -> dict[str, Any]:
    dirty, wrong = corruption.plant(read_text(path), np.random.default_rng(seed))
    # With this line ending, a cell that holds a carriage return is quoted.
    dirty.to_csv(scratch / "dirty.csv", index=False, lineterminator="\r\n")
    seconds = _ddde("check", scratch / "dirty.csv", "-o", scratch / "cells.csv", "--seed", seed)
    listed = pd.read_csv(scratch / "cells.csv", dtype={"column": "str"})
    probability = corruption.chances(dirty, listed.assign(row=listed["row"] - 1))
    confident = wrong[probability >= CONFIDENT]
    return {
        "planted: average precision": average_precision_score(wrong.ravel(), probability.ravel()),
        "planted: share of the cells at 0.9": confident.mean() if len(confident) else np.nan,
        "check: seconds": seconds,
    }


def fill_errors(truth: pd.DataFrame, filled: pd.DataFrame, removed: Array) -> dict[str, float]:
    """Return the mean over columns of the error in standard deviations, or of the share of wrong categories.

    A cell that is left empty counts as the column's median, or as wrong. The plain "error" is the RMSE.
    """
    absolute = []
    squared = []
    worse = 0
    for (name, column), rows in zip(truth.items(), removed.T, strict=True):
        if not rows.any():
            continue
        guesses = filled.loc[rows, name]
        if is_numeric(column):
            median = column[~rows].median()
            misses = (guesses.fillna(median) - column[rows]).abs()
            absolute.append(misses.mean() / column.std())
            squared.append(np.sqrt((misses**2).mean()) / column.std())
            worse += misses.mean() > 1.1 * (median - column[rows]).abs().mean()
        else:
            absolute.append((guesses != column[rows]).mean())
            squared.append(absolute[-1])
    return {
        "missing: absolute error": float(np.mean(absolute)),
        "missing: error": float(np.mean(squared)),
        "missing: columns a tenth worse than their median": int(worse),
    }


def covered_share(truth: pd.DataFrame, written: pd.DataFrame, removed: Array) -> float:
    """Return the share of the removed numbers that lie between their written bounds."""
    covered = []
    for (name, column), rows in zip(truth.items(), removed.T, strict=True):
        if is_numeric(column) and f"{name}_low" in written:
            low, high = (written.loc[rows, f"{name}_{side}"] for side in ("low", "high"))
            # A sum of numbers that were stored in float32 is no more exact than they are.
            slack = 1e-6 * column.std()
            covered += column[rows].between(low - slack, high + slack).tolist()
    return float(np.mean(covered)) if covered else np.nan


def missing(path: Path, method: str, seed: int, scratch: Path) -> dict[str, Any]:
    # A row without any cell would be an empty line of the file, so there must be none.
    truth = _without_names(path).dropna(how="all").reset_index(drop=True)
    chosen = np.random.default_rng(seed).random(truth.shape) < REMOVED_SHARE
    removed = chosen & truth.notna().to_numpy()
    removed[truth.mask(removed).isna().all(axis=1)] = False
    holed = truth.mask(removed)
    if method != "DDDE":
        filled, seconds = timed(miss_forest, holed, seed)
        return fill_errors(truth, filled, removed) | {"fill: seconds": seconds}
    holed.to_csv(scratch / "holed.csv", index=False, float_format="%.15g")
    out = scratch / "filled.csv"
    seconds = _ddde(
        "fill", scratch / "holed.csv", "-o", out, "--interval", COVERAGE, "--seed", seed
    )
    return fill_errors(truth, _read_like(out, truth), removed) | {
        "missing: inside the 90% interval": covered_share(truth, pd.read_csv(out), removed),
        "fill: seconds": seconds,
    }


def detection_auroc(real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    """How well boosted trees tell drawn rows from real ones, in three folds; 0.5 is not at all."""
    codes = ordinal_codes(pd.concat([real, drawn], ignore_index=True))
    is_drawn = np.arange(len(codes)) >= len(real)
    trees = HistGradientBoostingClassifier(random_state=0)
    # Drawn rows may be sorted, and folds in their order would then score under 0.5.
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return float(cross_val_score(trees, codes, is_drawn, cv=folds, scoring="roc_auc").mean())


def copied_share(rows: pd.DataFrame, train: pd.DataFrame) -> float:
    codes = ordinal_codes(pd.concat([train, rows], ignore_index=True))
    identity = pd.util.hash_pandas_object(codes, index=False)
    return float(identity[len(train) :].isin(identity[: len(train)]).mean())


def drawn(path: Path, method: str, seed: int, scratch: Path) -> dict[str, Any]:
    # Both halves have the digits that the fitted file is written with.
    table = _without_names(path).map(lambda x: float(f"{x:.15g}") if isinstance(x, float) else x)
    order = np.random.default_rng(seed).permutation(len(table))
    train = table.iloc[np.sort(order[: len(table) // 2])]
    test = table.iloc[order[len(table) // 2 :]]
    # Ids are made up, and would give every drawn row away.
    columns = ParsedTable.infer(next(Table.of(from_frame(train)).chunks()), Hints()).columns
    kept = [column.name for column in columns if column.kind not in UNMODELLED]
    if method == "the other half":
        return {"drawn: copies, %": 100 * copied_share(test[kept], train[kept])}
    if method == "DDDE":
        train.to_csv(scratch / "train.csv", index=False, float_format="%.15g")
        model = scratch / "model"
        out = scratch / "drawn.csv"
        seconds = _ddde("fit", scratch / "train.csv", "-o", model, "--seed_everything", seed)
        _ddde("sample", model, "-n", len(test), "-o", out, "--seed", seed)
        rows = _read_like(out, table)
    else:
        rows, seconds = timed(sequential_cart, train, len(test), seed)
    return {
        "drawn: AUROC against real rows": detection_auroc(test[kept], rows[kept]),
        "drawn: copies, %": 100 * copied_share(rows[kept], train[kept]),
        "fit: seconds": seconds,
    }


def _breaking(rules: Rules, table: pd.DataFrame, scratch: Path) -> Array:
    """Say which rows break a rule, (n,)."""
    table.to_csv(scratch / "other.csv", index=False)
    opened = open_table(scratch / "other.csv")
    breaches = Audit(rules, next(opened.chunks()), Hints()).of(opened.chunks())
    return np.isin(np.arange(len(table)), [row for _, rows in breaches for row in rows])


def written_rules(path: Path, method: str, seed: int, scratch: Path) -> dict[str, Any]:
    """Write rules from a random half, and judge the other half by them: as it is, and with planted errors."""
    table = read_text(path)
    rng = np.random.default_rng(seed)
    is_first = rng.permutation(len(table)) < len(table) // 2
    table[is_first].to_csv(scratch / "half.csv", index=False)
    _ddde("rules", scratch / "half.csv", "-o", scratch / "rules.yaml")
    rules = Rules.of(scratch / "rules.yaml")
    other = table[~is_first].reset_index(drop=True)
    dirty, wrong = corruption.plant(other, rng)
    before = _breaking(rules, other, scratch)
    caught = _breaking(rules, dirty, scratch) & ~before
    return {
        "rules: other rows that pass, %": 100 * np.mean(~before),
        "rules: planted errors caught, %": 100 * caught[wrong.any(1)].mean(),
    }


Job = Callable[[Path, str, int, Path], dict[str, Any]]
JOBS: dict[str, tuple[Job, tuple[str, ...]]] = {
    "untouched": (untouched, ("DDDE",)),
    "planted": (planted, ("DDDE",)),
    "missing": (missing, ("DDDE", "missForest")),
    "drawn": (drawn, ("DDDE", "sequential CART", "the other half")),
    "rules": (written_rules, ("DDDE",)),
}


def run_jobs(bench: Bench, folder: str, jobs: Sequence[str], others: dict[str, Path]) -> None:
    """Run the jobs on each table of a folder, and only check the ``others``."""
    tables = broad.collection(bench.data_root, folder, ".csv")
    files = tables | others

    def measure(set: str, job: str, method: str, seed: int) -> dict[str, Any]:
        with TemporaryDirectory() as scratch:
            return JOBS[job][0](files[set], method, seed, Path(scratch))

    cells = [
        bench.attempt(measure, set=name, job=job, method=method, seed=seed)
        for seed in bench.seeds(1)
        for name in bench.sets(list(files))
        for job in (jobs if name in tables else ["untouched"])
        for method in bench.methods(JOBS[job][1])
    ]
    for cell in cells:
        for repair in cell.pop("repairs", ()):
            print(f"Repaired in {cell['set']}, {repair}")
    if apart := [cell for cell in cells if cell["set"] in others]:
        table = pd.DataFrame(apart).drop(columns=["job", "method"])
        bench.show("Untouched files", table.set_index("set"), 1)
    broad.report(bench, [cell for cell in cells if cell not in apart], list(tables)[::2], MEASURES)


def run(bench: Bench) -> None:
    others = sorted((bench.data_root / "untouched").glob("*.*"))
    run_jobs(bench, "wild", list(JOBS), {path.stem: path for path in others})
