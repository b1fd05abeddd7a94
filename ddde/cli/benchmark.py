"""``ddde benchmark``."""

from argparse import Namespace

import wandb

from ddde.benchmarks import version_comparison
from ddde.benchmarks.bench import Bench
from ddde.extras import with_extra
from ddde.training import tracking


def benchmark(options: Namespace) -> None:
    with_extra("bench", "tabulate")
    module = with_extra("bench", f"ddde.benchmarks.{options.name.replace('-', '_')}")
    folder = options.out / f"{options.name}-{options.budget}"
    peers = not options.no_peers
    bench = Bench(folder, options.data_root, options.budget, options.sets, options.seeds, peers)
    earlier = version_comparison.read(options.baseline) if options.baseline else None
    module.run(bench)
    measures = version_comparison.record(bench)
    if earlier is not None:
        bench.show("Change from the baseline", version_comparison.changes(measures, earlier), 3)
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
