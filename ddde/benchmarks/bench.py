"""What every benchmark shares: its settings, its finished cells and its tables."""

import gc
import hashlib
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import ddde
from ddde.benchmarks import command_timing
from ddde.errors import InputError
from ddde.io.files import replacing
from ddde.training.configs import config_path


@cache
def code_digest() -> str:
    """Return a hash of the package's source and its shipped configs."""
    paths = [
        *Path(ddde.__file__).parent.rglob("*.py"),
        *config_path("table").parent.rglob("*.yaml"),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def _listed(values: Iterable[object]) -> str:
    return ",".join(map(str, values))


@dataclass
class Bench:
    """One run of a benchmark.

    Attributes:
        folder: Where cells, tables and figures go. It belongs to one benchmark and one budget.
        only: The data sets to run; empty for all.
        chosen_seeds: Seeds in place of the budget's own.
        peers: Whether the methods that DDDE is set beside are run too.
        records: The key and the result of every cell so far.
    """

    folder: Path
    data_root: Path = Path("data")
    budget: str = "quick"
    only: Sequence[str] = ()
    chosen_seeds: Sequence[int] = ()
    peers: bool = True
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    records: list[tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=list)

    @property
    def quick(self) -> bool:
        return self.budget == "quick"

    def sets(self, names: Sequence[str]) -> list[str]:
        if unknown := set(self.only) - set(names):
            raise InputError(f"No set named {min(unknown)!r}; choose from {', '.join(names)}.")
        return [name for name in names if not self.only or name in self.only]

    def seeds(self, count: int) -> Sequence[int]:
        return self.chosen_seeds or range(count)

    def methods(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.peers or name == "DDDE"]

    def cell(self, compute: Callable[..., dict[str, Any]], **key: Any) -> dict[str, Any]:
        """``compute(**key)``, kept on disk so that a stopped benchmark goes on where it was.

        A cell is measured again once the code has changed.
        """
        name = "_".join(map(str, key.values())).replace(" ", "-")
        path = self.folder / "cells" / f"{name}.json"
        if not path.exists() or json.loads(path.read_text()).get("code") != code_digest():
            print(f"running {name}", file=sys.stderr, flush=True)
            result = compute(**key)
            # A trainer and its data refer to each other, and would pile up between collections.
            gc.collect()
            with replacing(path) as scratch:
                scratch.write_text(
                    json.dumps({"code": code_digest(), "result": result}, default=float)
                )
        result = dict(json.loads(path.read_text())["result"])
        self.records.append((key, result))
        return key | result

    def grid(self, compute: Callable[..., dict[str, Any]], **axes: Iterable[Any]) -> pd.DataFrame:
        """Return a :meth:`cell` for each combination of the axes' values, which are the index."""
        keys = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
        return pd.DataFrame(self.cell(compute, **key) for key in keys).set_index(list(axes))

    def attempt(self, compute: Callable[..., dict[str, Any]], **key: Any) -> dict[str, Any]:
        """A :meth:`cell` whose error is kept as its ``failure``, so that the other sets still run."""

        def surviving(**key: Any) -> dict[str, Any]:
            try:
                return compute(**key)
            except Exception as error:
                traceback.print_exc()
                return {"failure": f"{type(error).__name__}: {error}"}

        return self.cell(surviving, **key)

    def sweep(
        self,
        name: str,
        arguments: Sequence[object],
        settings: Mapping[str, object],
        varied: Mapping[str, Sequence[object]],
        seeds: Sequence[int],
    ) -> pd.DataFrame:
        """Run ``ddde sweep``, and return each fit's varied values, seed, folder and metrics."""
        out = self.folder / "fits" / code_digest()[:8] / name
        command = ["sweep", *arguments, "-o", out, "--seeds", _listed(seeds) + ","]
        command += [f"--{key}={value}" for key, value in settings.items()]
        command += [f"--vary={key}={_listed(values)}" for key, values in varied.items()]
        print(f"running {name}", file=sys.stderr, flush=True)
        command_timing.python("-m", "ddde", *command, "--wandb.enabled=false")
        fits = pd.read_csv(out / "fits.csv")
        for fit in fits.to_dict("records"):
            key = {"set": name} | {key: fit.pop(key) for key in [*varied, "seed"]}
            self.records.append((key, fit))
        return fits.assign(folder=[out / folder for folder in fits["folder"]])

    def show(self, title: str, table: pd.DataFrame, digits: int = 2) -> None:
        """Print a table as Markdown, and keep it for the report file and W&B."""
        self.tables[title] = table
        text = table.to_markdown(floatfmt=f".{digits}f")
        print(f"\n{title} (budget {self.budget})\n\n{text}")
        name = "-".join(title.lower().split(",")[0].split())
        with replacing(self.folder / f"{name}.csv") as scratch:
            table.to_csv(scratch)


def recipe(name: str) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A shipped config's arguments for the module, the DataModule and the trainer."""
    config = yaml.safe_load(config_path(name).read_bytes())
    return config["model"], config["data"]["init_args"], config["trainer"]


def with_error(
    cells: Sequence[dict[str, Any]] | pd.DataFrame, by: str | list[str], value: str, digits: int = 2
) -> pd.Series:
    """The mean ± standard error over seeds, as text."""
    summary = pd.DataFrame(cells).groupby(by, sort=False)[value].agg(["mean", "sem"])
    texts = [
        f"{mean:.{digits}f}" + (f" ± {sem:.{digits}f}" if sem >= 0 else "")
        for mean, sem in summary.to_numpy()
    ]
    return pd.Series(texts, summary.index)


def by_method(cells: pd.DataFrame, rows: str, value: str, digits: int = 2) -> pd.DataFrame:
    """Return :func:`with_error` for each of ``rows``, with a column for each method."""
    return with_error(cells, [rows, "method"], value, digits).unstack(sort=False)


def with_mean_of_sets(cells: pd.DataFrame) -> pd.DataFrame:
    """Return a grid with its keys as columns, and with one more set, the "mean" of the others."""
    overall = cells.groupby(cells.index.names.difference(["set"])).mean()
    return pd.concat([cells.reset_index(), overall.reset_index().assign(set="mean")])


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """A call's result and its wall time in seconds."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def median_seconds(jobs: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """Each job's median time. The jobs take turns, so that a slow spell falls on all of them."""
    times = [[timed(job)[1] for job in jobs] for _ in range(repeats)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def means(cells: pd.DataFrame, value: str) -> pd.DataFrame:
    """The mean of ``value`` for each set and each method, with a last row of means."""
    table = cells.pivot_table(value, "set", "method", sort=False)
    table.loc["mean"] = table.mean()
    return table


def margins(table: pd.DataFrame) -> pd.DataFrame:
    """DDDE's mean lead over each other column and over the best in each row, paired by row. Higher is better."""
    peers = table.drop(columns="DDDE")
    leads = peers.assign(**{"the best on each set": peers.max(axis=1)}).rsub(table["DDDE"], axis=0)
    found = {
        "lead": leads.mean(),
        "standard error": leads.sem(),
        "wins": (leads > 0).sum(),
        "losses": (leads < 0).sum(),
    }
    return pd.DataFrame(found)
