"""The entry point: parse, check, import only the command that was asked for, and report errors in one line."""

import errno
import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ddde.cli import imports
from ddde.cli.parser import parse
from ddde.errors import InputError
from ddde.io.locations import without_secrets


def _on_device(options: Namespace) -> AbstractContextManager[Any]:
    # A sweep gives each of its fits a device, and uses none itself.
    if "device" not in options or options.run.startswith("sweep"):
        return nullcontext()
    from ddde import devices

    return devices.using(options.device, partial(print, file=sys.stderr))


def _share_cores() -> None:
    """Let idle OpenMP threads sleep soon. Spinning ones make commands that share cores many times slower."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def main(args: Sequence[str] | None = None) -> int:
    _share_cores()
    for stream in (sys.stdout, sys.stderr):
        # A column's name must not stop a command under an ASCII locale.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    return run_command(partial(_parsed, args))


def _parsed(args: Sequence[str] | None) -> Namespace:
    # Lightning starts further ranks from sys.argv, and W&B may record it.
    sys.argv[1:] = [*map(without_secrets, sys.argv[1:])]
    return parse(sys.argv[1:] if args is None else [*map(without_secrets, args)])


def run_command(read_options: Callable[[], Namespace]) -> int:
    """Run the command that the options name, and return its exit status."""
    try:
        options = read_options()
        module, function = options.run.split(":")
        if refuse_early := getattr(imports.load("ddde.cli.preflight"), function, None):
            refuse_early(options)
        run = getattr(imports.load(f"ddde.cli.{module}"), function)
        with _on_device(options):
            status = run(options)
    except (InputError, OSError) as error:
        if getattr(error, "errno", None) != errno.EPIPE:
            print(f"ddde: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0
