"""``ddde update``."""

from argparse import Namespace

from ddde.api import fitting
from ddde.cli.options import spelling_of
from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError
from ddde.io.files import locked
from ddde.io.tables import open_table
from ddde.model import folder, store
from ddde.training.progress import Progress


def _refuse_if_used(options: Namespace) -> None:
    out = options.out
    if out.exists() and out.samefile(options.folder):
        raise InputError(f"An update leaves {options.folder} as it is; choose another -o.")
    if RunFolder(out).config.exists():
        raise InputError(f"{out} holds a run, whose model belongs to it; choose another -o.")
    if store.holds_model(out) and not options.overwrite:
        raise InputError(f"{out} already holds a model; add --overwrite, or choose another -o.")


def update(options: Namespace) -> None:
    earlier = folder.load(options.folder)
    _refuse_if_used(options)
    table = open_table(options.data, options.encoding, options.sheet)
    bar = Progress("Updating", metrics=False)
    model = fitting.update(earlier, table, spelling_of(options), options.seed, callbacks=[bar])
    with locked(options.out):
        _refuse_if_used(options)
        folder.save(model, options.out)
    print(*model.notes, f"Model: {options.out}", sep="\n")
