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
    arguments = tracking.run_arguments(tracking.Tracking(group=options.name), folder)
    with wandb.init(job_type="benchmark", config={"budget": options.budget}, **arguments) as run:
        tables = {}
        for title, table in bench.tables.items():
            flat = table.reset_index().rename(columns=str)
            tables[title] = wandb.Table(dataframe=flat.astype({flat.columns[0]: str}))
        run.log(tables)
        run.log({path.stem: wandb.Image(str(path)) for path in folder.glob("*.png")})
    print(f"\nResults: {folder}")
