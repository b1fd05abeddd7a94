"""What the commands that read a file make of their shared options."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ddde.errors import InputError
from ddde.io import output
from ddde.io.files import check_destination, replacing
from ddde.io.tables import Table, open_table
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import Hints

# The exit status of --fail-on. An error's is 1, and 2 is the shell's for misuse.
FOUND = 3
PICTURES = (".png", ".jpg", ".svg", ".pdf")


def parse_options_of(options: Namespace) -> ParseOptions:
    return ParseOptions(tuple(options.missing or ()), options.decimal, options.date_order)


def hints_of(options: Namespace) -> Hints:
    return Hints(dict(options.kind or ()), parse_options_of(options)).ignoring(options.ignore)


def table_of(options: Namespace) -> Table:
    return open_table(
        options.data, options.encoding, options.sheet, options.table_name, options.query
    )


def prepared_of(options: Namespace, purpose: Any) -> Any:
    """Prepare the open table for a fit of its own."""
    from ddde.preparation.table import TableOptions, prepare_table

    rules = getattr(options, "rules", None)
    seed = getattr(options, "seed", None) or 0
    return prepare_table(
        options.table, TableOptions(purpose, hints_of(options), rules=rules, seed=seed)
    )


def check_has_rules(options: Namespace, model: Any) -> None:
    """A gate on rules must not pass for want of any."""
    if "rule" in (options.fail_on or ()) and not (options.rules or (model and model.rules)):
        raise InputError("--fail-on rule needs stated rules: give --rules FILE, with at least one.")


def write_summary(record: Callable[[], dict[str, Any]], options: Namespace) -> None:
    if options.summary:
        with replacing(options.summary) as scratch:
            scratch.write_text(json.dumps(record(), indent=2) + "\n")


def status_of(options: Namespace, **found: Any) -> int:
    """Return the exit status, from what was found of each kind that ``--fail-on`` can name."""
    return FOUND * any(found[name] for name in options.fail_on or ())


def say(lines: list[str], options: Namespace, *written: Path | None) -> None:
    """Print the lines, and then name each file that was written."""
    lines = [*lines, *(f"Wrote {path}" for path in written if path)]
    # The table itself may be going to standard output.
    print("\n".join(lines), file=sys.stdout if options.out else sys.stderr)


def check_picture(options: Namespace) -> None:
    check_destination(options.out, options.data)
    if options.out and options.out.suffix.lower() not in PICTURES:
        raise InputError(f"{options.out}: name the plot with one of {', '.join(PICTURES)}.")


def check_report(options: Namespace) -> None:
    if (report := options.report) is None:
        return
    check_destination(report, options.data, options.out)
    name = report.name.lower()
    # A file of another kind, such as the model's, was not meant to be replaced by a page.
    if name.endswith((*PICTURES, *output.SUFFIXES)) or (
        report.exists() and not name.endswith((".html", ".htm"))
    ):
        raise InputError(f"{report}: the report is a web page; name it with .html.")
