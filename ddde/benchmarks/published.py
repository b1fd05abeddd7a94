"""``ddde benchmark published``: check, fill and sample on files exactly as newsrooms and agencies published them."""

from ddde.benchmarks import wild
from ddde.benchmarks.bench import Bench


def run(bench: Bench) -> None:
    wild.run_jobs(bench, "published", ["untouched", "planted", "missing", "drawn"], {})
