"""What the commands that read a file make of their shared options."""

import sys
from argparse import Namespace

from ddde.errors import InputError
from ddde.io import output
from ddde.io.files import check_destination
from ddde.schema.cells import ParseOptions
from ddde.schema.inference import Hints

PICTURES = (".png", ".jpg", ".svg", ".pdf")


def parse_options_of(options: Namespace) -> ParseOptions:
    return ParseOptions(tuple(options.missing or ()), options.decimal, options.date_order)


def hints_of(options: Namespace) -> Hints:
    return Hints(dict(options.kind or ()), parse_options_of(options)).ignoring(options.ignore)


def say(lines: list[str], options: Namespace) -> None:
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
