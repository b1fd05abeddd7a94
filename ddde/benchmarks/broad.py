"""What the benchmarks over many data sets share: a tuning half, and paired comparisons.

The files of a collection are sorted by name. Defaults may be tuned on every other one, starting with
the first, so the rest are reported apart.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ddde.benchmarks.bench import Bench
from ddde.errors import InputError

HIGHER = 1
LOWER = -1


def collection(root: Path, folder: str, suffix: str) -> dict[str, Path]:
    """Each set's file by its name, in order."""
    paths = sorted((root / folder).glob(f"*{suffix}"), key=lambda path: path.name)
    if not paths:
        raise InputError(f"There are no {suffix} files in {root / folder}; set --data-root.")
    return {path.name.removesuffix(suffix): path for path in paths}


def real_tables(root: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the files of ``published`` and ``wild`` by name, and the names of their tuning halves."""
    published, wild = (collection(root, folder, ".csv") for folder in ("published", "wild"))
    return published | wild, [*list(published)[::2], *list(wild)[::2]]


def summary(cells: pd.DataFrame, measures: Mapping[str, int]) -> pd.DataFrame:
    """Each method's mean of each measure, and DDDE's lead over it, paired by set.

    Args:
        measures: For each, whether ``HIGHER`` or ``LOWER`` values are better.
    """
    lines = []
    for measure, direction in measures.items():
        if measure not in cells:
            continue
        by_set = cells.pivot_table(measure, "set", "method", sort=False)
        for method, values in by_set.items():
            line = {"measure": measure, "method": method, "sets": values.count()}
            line |= {"mean": values.mean(), "standard error": values.sem()}
            if method != "DDDE" and "DDDE" in by_set:
                lead = direction * (by_set["DDDE"] - values)
                line |= {"DDDE's lead": lead.mean(), "its standard error": lead.sem()}
                line |= {"wins": (lead > 0).sum(), "losses": (lead < 0).sum()}
            lines.append(line)
    return pd.DataFrame(lines or None, columns=None if lines else ["measure"]).set_index("measure")


def report(
    bench: Bench,
    cells: Sequence[dict[str, Any]],
    tuning: Sequence[str],
    measures: Mapping[str, int],
) -> None:
    """Show the summary of the ``tuning`` sets and of the others, and every failure."""
    frame = pd.DataFrame(cells)
    is_tuning = frame["set"].isin(tuning)
    for title, own in (("Tuning half", frame[is_tuning]), ("Held-out half", frame[~is_tuning])):
        if len(table := summary(own, measures)):
            bench.show(title, table, 3)
    failed = [cell for cell in cells if "failure" in cell]
    if failed:
        bench.show("Failures", pd.DataFrame(failed).set_index("set"))
    print(f"\n{len(failed)} of {len(cells)} cells failed.")


def run(
    bench: Bench,
    measure: Callable[..., dict[str, Any]],
    names: Sequence[str],
    methods: Iterable[str],
    measures: Mapping[str, int],
) -> None:
    """Call ``measure(set, method, seed)`` for every chosen set and method, and report the results."""
    chosen = bench.methods(methods)
    cells = [
        bench.attempt(measure, set=name, method=method, seed=seed)
        for seed in bench.seeds(1)
        for name in bench.sets(names)
        for method in chosen
    ]
    report(bench, cells, names[::2], measures)
