"""``ddde benchmark scale``: time and peak memory of the two commands on large files."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from ddde.benchmarks import commands
from ddde.benchmarks.bench import Bench
from ddde.data.toys import Bananas
from ddde.reports import table_files

COLUMNS, CHUNK = 20, 100_000
SETS = {"1m-parquet": (1, ".parquet"), "10m-parquet": (10, ".parquet")}


def run(bench: Bench) -> None:
    def measure(set: str) -> dict[str, Any]:
        (millions, suffix), rng = SETS[set], np.random.default_rng(0)
        bench.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=bench.folder) as scratch:
            data, model, out = (
                Path(scratch, f"data{suffix}"),
                Path(scratch, "model"),
                Path(scratch, f"out{suffix}"),
            )
            chunks = (
                Bananas(COLUMNS).sample(CHUNK, rng).round(6)
                for _ in range(millions * 10**6 // CHUNK)
            )
            table_files.write((pd.DataFrame(chunk).add_prefix("x") for chunk in chunks), data)
            costs = {
                "fit": commands.python(
                    "-m",
                    "ddde",
                    "fit",
                    data,
                    "-o",
                    model,
                    "--wandb.enabled=false",
                    "--trainer.enable_progress_bar=false",
                ),
                "score": commands.python("-m", "ddde", "score", model, data, "-o", out),
            }
        return {
            f"{job}, {unit}": value
            for job, cost in costs.items()
            for unit, value in zip(("s", "GB"), cost, strict=True)
        }

    cells = [bench.cell(measure, set=name) for name in bench.sets(list(SETS))]
    bench.show("Wall time and peak memory", pd.DataFrame(cells).set_index("set"), 1)
