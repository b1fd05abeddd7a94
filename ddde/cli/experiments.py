"""``ddde benchmark`` and ``ddde dashboard``."""

from argparse import Namespace
from importlib import import_module
from types import ModuleType

import wandb

from ddde.benchmarks import baseline
from ddde.benchmarks.bench import Bench
from ddde.errors import InputError
from ddde.training import tracking


def _needing(extra: str, name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}; in a checkout, run pip install '.[{extra}]'."
        ) from error


def benchmark(options: Namespace) -> None:
    module = _needing("bench", f"ddde.benchmarks.{options.name.replace('-', '_')}")
    folder = options.out / f"{options.name}-{options.budget}"
    peers = not options.no_peers
    bench = Bench(folder, options.data_root, options.budget, options.sets, options.seeds, peers)
    earlier = baseline.read(options.baseline) if options.baseline else None
    module.run(bench)
    measures = baseline.record(bench)
    if earlier is not None:
        bench.show("Change from the baseline", baseline.changes(measures, earlier), 3)
    settings = tracking.Tracking(group=options.name)
    with wandb.init(
        job_type="benchmark",
        config={"budget": options.budget},
        **tracking.run_arguments(settings, folder),
    ) as run:
        tables = {
            title: table.reset_index().rename(columns=str) for title, table in bench.tables.items()
        }
        run.log(
            {
                title: wandb.Table(dataframe=table.astype({table.columns[0]: str}))
                for title, table in tables.items()
            }
        )
        run.log({path.stem: wandb.Image(str(path)) for path in folder.glob("*.png")})
    print(f"\nResults: {folder}")


def dashboard(options: Namespace) -> None:
    workspace = _needing("dashboard", "ddde.training.dashboard").workspace(
        options.entity, options.project
    )
    if tracking.mode() != "online":
        raise InputError(
            "Saving a dashboard needs W&B online: run wandb login, and unset WANDB_MODE."
        )
    print(workspace.save().url)
