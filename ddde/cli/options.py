"""What the commands that read a file make of their shared options."""

import sys
from argparse import Namespace
from pathlib import Path

from ddde.errors import InputError
from ddde.io import output
from ddde.io.files import check_destination
from ddde.io.tables import Table, open_table
from ddde.schema.cells import Spelling

PICTURES = (".png", ".jpg", ".svg", ".pdf")


def spelling_of(options: Namespace) -> Spelling:
    return Spelling(tuple(options.missing or ()), options.decimal, options.date_order)


def table_of(options: Namespace) -> Table:
    check_destination(options.out, options.data)
    return open_table(options.data, options.encoding, options.sheet)


def say(lines: list[str], options: Namespace) -> None:
    # The table itself may be going to standard output.
    print("\n".join(lines), file=sys.stdout if options.out else sys.stderr)


def check_report(report: Path, options: Namespace) -> None:
    check_destination(report, options.data, options.out)
    name = report.name.lower()
    # A file of another kind, such as the model's, was not meant to be replaced by a page.
    if name.endswith((*PICTURES, *output.SUFFIXES)) or (
        report.exists() and not name.endswith((".html", ".htm"))
    ):
        raise InputError(f"{report}: the report is a web page; name it with .html.")
