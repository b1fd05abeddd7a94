"""Parsing the command line. Nothing heavy is imported here, so that ``--help`` is instant."""

import argparse
import difflib
import re
from collections.abc import Sequence
from functools import partial

from ddde import __version__
from ddde.cli.argument_types import device
from ddde.cli.arguments import COMMANDS, Parser
from ddde.io.locations import location

LIGHTNING_COMMANDS = ("fit", "sweep", "validate", "test", "predict")
WITHOUT_DEVICE = ("rules", "export", "example", "dashboard")
PLAIN_SETTINGS = ("--seed_everything", "--ckpt_path", "--data", "--model")


def _settings(parser: argparse.ArgumentParser, args: Sequence[str]) -> None:
    """Accept the config keys that are named, such as --trainer.devices. LightningCLI checks them."""
    for flag in {argument.partition("=")[0] for argument in args}:
        if flag in PLAIN_SETTINGS or (flag.startswith("--") and "." in flag):
            keyed = partial("{}={}".format, flag)
            parser.add_argument(
                flag, dest="settings", action="append", type=keyed, help=argparse.SUPPRESS
            )


def _flags(actions: list[argparse.Action]) -> list[str]:
    return [flag for action in actions for flag in action.option_strings]


def _only_name_shared(command: Parser) -> None:
    for action in command.shared:
        action.help = argparse.SUPPRESS
    flags = ", ".join(_flags(command.shared))
    command.epilog = f"{command.epilog or ''} See --help-all for {flags}."


def parser_of(args: Sequence[str], is_brief: bool) -> tuple[Parser, dict[str, Parser]]:
    """Build the parser for these arguments, and return it with each command's own."""
    parser = Parser(prog="ddde", description="Deep Data Density Estimation.")
    parser.add_argument("--version", action="version", version=f"ddde {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    layout = partial(argparse.HelpFormatter, max_help_position=32)
    for name, (run, add_arguments, summary) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            formatter_class=layout,
            allow_abbrev=False,
            add_help=False,
        )
        command.add_argument("-h", "--help", "--help-all", action="help", help=argparse.SUPPRESS)
        add_arguments(command)
        if name not in WITHOUT_DEVICE:
            command.add_argument(
                "--device", type=device, default="auto", help="auto, cpu, cuda or cuda:N"
            )
        if name in LIGHTNING_COMMANDS:
            _settings(command, args)
        if is_brief and command.shared:
            _only_name_shared(command)
        command.set_defaults(run=run, settings=[], table=None)
    return parser, dict(commands.choices)


def parse(args: Sequence[str]) -> argparse.Namespace:
    """Return the options; ``run`` names the command's function and ``settings`` are for LightningCLI."""
    parser, commands = parser_of(args, "--help-all" not in args)
    options, unknown = parser.parse_known_args(args or ["--help"])
    # argparse gives up on an optional positional once it has passed an option.
    if unknown and not unknown[0].startswith("-") and getattr(options, "data", "") is None:
        options.data = location(unknown.pop(0))
    if unknown:
        command = commands[options.command]
        known = [*re.findall(r"--[\w-]+", command.format_help()), *_flags(command.shared)]
        guess = difflib.get_close_matches(unknown[0].split("=")[0], known, 1, cutoff=0.7)
        command.error(
            f"unexpected {unknown[0]!r}" + (f"; did you mean {guess[0]}?" if guess else "")
        )
    return options
