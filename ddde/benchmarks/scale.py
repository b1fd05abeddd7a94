"""``ddde benchmark scale``: time and peak memory of the two commands on large files."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from ddde.api.inputs import array_cells
from ddde.benchmarks import commands
from ddde.benchmarks.bench import Bench
from ddde.io import output
from ddde.training.toys import Bananas

COLUMNS, CHUNK = 20, 100_000
SETS = {"1m-csv": 10**6, "1m-parquet": 10**6, "10m-parquet": 10**7}
QUIET = ("--wandb.enabled=false", "--trainer.enable_progress_bar=false")


def run(bench: Bench) -> None:
    def measure(set: str) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        bench.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=bench.folder) as scratch:
            file = set.replace("-", ".")
            data, model, out = (Path(scratch, name) for name in (file, "model", f"scored-{file}"))
            chunks = (
                Bananas(COLUMNS).sample(CHUNK, rng).round(6) for _ in range(SETS[set] // CHUNK)
            )
            output.write(
                (array_cells(chunk, [f"x{i}" for i in range(COLUMNS)]) for chunk in chunks), data
            )
            costs = {
                "fit": commands.python("-m", "ddde", "fit", data, "-o", model, *QUIET),
                "score": commands.python("-m", "ddde", "score", model, data, "-o", out),
            }
        return {
            f"{job}, {unit}": value
            for job, cost in costs.items()
            for unit, value in zip(("s", "GB"), cost, strict=True)
        }

    cells = [bench.cell(measure, set=name) for name in bench.sets(list(SETS))]
    bench.show("Wall time and peak memory", pd.DataFrame(cells).set_index("set"), 1)
