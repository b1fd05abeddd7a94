"""``ddde update``."""

from argparse import Namespace

from ddde.api import updating
from ddde.cli.options import parse_options_of
from ddde.cli.run_folder import RunFolder
from ddde.io.files import locked
from ddde.model import folder
from ddde.training.progress import Progress


def update(options: Namespace) -> None:
    earlier = folder.load(options.folder)
    bar = Progress("Updating", metrics=False)
    model = updating.update(
        earlier, options.table, parse_options_of(options), options.seed, callbacks=[bar]
    )
    with locked(options.out):
        # Another process may have written there during the fit.
        RunFolder(options.out).refuse_for_update(options.folder, options.overwrite)
        folder.save(model, options.out)
    print(*model.notes, f"Model: {options.out}", sep="\n")
