"""``ddde export``."""

from argparse import Namespace

from ddde.model import exporting, folder


def export(options: Namespace) -> None:
    model = folder.load(options.folder)
    difference = exporting.export(model, options.out)
    names = ", ".join(model.schema.by_name)
    print(f"Wrote {options.out}. It maps float64 rows of {names[:400]} to their log-densities.")
    print(f"On rows drawn from the model, the two differ by at most {difference:.1g}.")
