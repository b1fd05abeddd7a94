"""Every command's arguments. Nothing heavy is imported here, so that ``--help`` is instant."""

import argparse
import difflib
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ddde import __version__
from ddde.errors import InputError
from ddde.io.locations import location

BENCHMARKS = (
    "toys", "density", "dimension", "anomaly", "planted", "rotation", "one-class", "images",
    "classifier", "label-noise", "regression", "imputation", "conditionals", "cleaning",
    "wild", "published", "weekly", "people", "oddbench", "series", "skab", "synthetic", "defects",
    "information", "calibration", "scale", "speed",
)  # fmt: skip
LIGHTNING_COMMANDS = ("fit", "sweep", "validate", "test", "predict")
WITHOUT_DEVICE = ("rules", "export", "example", "dashboard")
USAGES = {
    "fit": "%(prog)s [DATA] [-c CONFIG] [-o DIR] [options]",
    "sweep": "%(prog)s [DATA] [-c CONFIG] --seeds N [--vary KEY=A,B] -o DIR",
    "score": "%(prog)s DIR DATA [-o OUT] [options]",
    "sample": "%(prog)s DIR [DATA] [-n N] [-o OUT] [options]",
    "check": "%(prog)s DATA [--model DIR] [-o CELLS] [options]",
    "fill": "%(prog)s DATA [--model DIR] [-o OUT] [options]",
    "rules": "%(prog)s DATA|DIR [-o rules.yaml] [options]",
    "predict": "%(prog)s [DIR] [DATA] [-o OUT] [options]",
}
ROWS = ("auto", "independent", "ordered", "series")
PLAIN_SETTINGS = ("--seed_everything", "--ckpt_path", "--data", "--model")


class Parser(argparse.ArgumentParser):
    """``shared`` has the options that a parser which ``is_brief`` does not describe."""

    def __init__(self, is_brief: bool = False, **settings: Any) -> None:
        super().__init__(**settings)
        self.is_brief = is_brief
        self.shared: list[str] = []

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _spelling(parser: argparse.ArgumentParser) -> None:
    """Add the options for reading DATA, which most commands share. The brief help only names them."""
    assert isinstance(parser, Parser)
    group = parser.add_argument_group("how DATA is read")

    def add(flag: str, **settings: Any) -> None:
        parser.shared.append(flag)
        settings["help"] = argparse.SUPPRESS if parser.is_brief else settings["help"]
        group.add_argument(flag, **settings)

    add("--missing", action="append", metavar="TEXT", help="one more marker of a blank cell")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if ambiguous")
    add("--date-order", choices=("dmy", "mdy"), help="day or month first, if ambiguous")
    add("--encoding", metavar="NAME", help="of a text file, such as cp1250")
    add("--sheet", metavar="NAME", help="of a workbook")
    add("--table", dest="table_name", metavar="NAME", help="of a database")
    add("--query", metavar="SQL", help="a SELECT, in place of --table")


def _stated_rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rules", type=Path, metavar="FILE", help="stated rules, in YAML")


def _columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", action="append", metavar="COLUMN", help="do not model this column"
    )
    parser.add_argument(
        "--kind",
        action="append",
        type=_kind,
        metavar="COLUMN=KIND",
        help="such as zip=category or age=continuous",
    )
    _spelling(parser)


def _kind(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write COLUMN=KIND, such as zip=category")
    return column, kind


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError("write auto, cpu, cuda or cuda:N")
    return text


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write a share, such as 0.01 or 1%") from None


def _fit(parser: argparse.ArgumentParser, describes_all: bool = True) -> None:
    add = parser.add_argument
    add("data", nargs="?", type=location, metavar="DATA", help=argparse.SUPPRESS)
    add("-c", "--config", action="append", help="a shipped config's name, or a YAML file")
    add(
        "-o", "--out", type=Path, metavar="DIR", help="the run's folder (default: new, under runs/)"
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--resume", action="store_true", help="carry on the run in DIR")
    either.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    _columns(parser)
    _stated_rules(parser)

    def detail(flag: str, **settings: Any) -> None:
        settings["help"] = settings["help"] if describes_all else argparse.SUPPRESS
        add(flag, **settings)

    add("--label", metavar="COLUMN", help="logs AUROC, or is -c classifier's target")
    detail("--contamination", type=_share, metavar="SHARE", help="the share of anomalies in DATA")
    detail("--time-split", metavar="COLUMN", help="the column that orders the rows")
    detail("--entity", metavar="COLUMN", help="the column that says whose row it is")
    detail("--rows", choices=ROWS, metavar="HOW", help=", ".join(ROWS))
    detail("--backbone", metavar="NAME", help="for images: a timm model, or pixels")
    detail("--weights", metavar="FILE", help="a local weights file for the backbone")
    add("--print_config", action="store_true", help=argparse.SUPPRESS)
    add("--print-config", action="store_true", help=argparse.SUPPRESS)
    parser.description = None
    parser.epilog = "DATA is a table or images. Keys of --print_config work: --trainer.devices 2."


def _varied(text: str) -> tuple[str, list[str]]:
    key, _, listed = text.partition("=")
    # It is slow to import, and only this option needs it.
    import yaml

    # As items of a YAML list, values may hold commas of their own: model.hidden=[64,64],[128].
    try:
        items = yaml.compose(whole := f"[{listed}]").value
    except yaml.YAMLError:
        items = []
    values = [whole[item.start_mark.index : item.end_mark.index] for item in items]
    if not values or "." not in key:
        raise argparse.ArgumentTypeError("write KEY=A,B, such as model.objective=dv,nwj")
    return key.lstrip("-"), [*dict.fromkeys(values)]


def _seeds(text: str) -> list[int]:
    numbers = [part.strip() for part in text.removesuffix(",").split(",")]
    seeds = []
    if all(part.isdecimal() for part in numbers):
        seeds = list(dict.fromkeys(map(int, numbers)) if "," in text else range(int(text)))
    if not seeds:
        raise argparse.ArgumentTypeError("give a number of at least 1, or a list such as 7,8")
    return seeds


def _sweep(parser: argparse.ArgumentParser) -> None:
    _fit(parser, describes_all=False)
    add = parser.add_argument
    add(
        "--seeds",
        type=_seeds,
        required=True,
        metavar="N",
        help="use seeds 0 to N - 1, or a list such as 7,8",
    )
    add(
        "--vary",
        action="extend",
        nargs="+",
        type=_varied,
        metavar="KEY=A,B",
        help="a config key's values",
    )
    add("--jobs", type=int, metavar="N", help="fits at once (default: one for each GPU or core)")
    parser.epilog = "The other options are those of ddde fit. Run it again to carry on."


def _export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the folder of a model of numbers")
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="a .pt2 or an .onnx file")


def _evaluate(parser: argparse.ArgumentParser, predicts: bool = False) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="a run's folder")
    parser.add_argument("-c", "--config", action="append", help="a config, in place of DIR")
    parser.epilog = "With -c, name the checkpoint too: --ckpt_path FILE."
    if predicts:
        parser.add_argument(
            "data", nargs="?", type=location, metavar="DATA", help="default: the run's test rows"
        )
        parser.add_argument(
            "-o", "--out", type=Path, help="a table to write (default: standard output)"
        )
        parser.add_argument("--probabilities", action="store_true", help="of every class, for DATA")
        _spelling(parser)


def _score(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help=argparse.SUPPRESS)
    add("data", type=location, metavar="DATA", help=argparse.SUPPRESS)
    parser.epilog = "DIR is a model's folder. DATA is a table, - for standard input, or images."
    add("-o", "--out", type=Path, help=".csv, .tsv, .parquet or .xlsx (default: standard output)")
    add(
        "--false-alarm-rate",
        type=_share,
        metavar="RATE",
        help="of normal rows flagged (default: 0.01)",
    )
    add(
        "--false-discovery-rate",
        type=_share,
        metavar="RATE",
        help="of flagged rows that are normal",
    )
    add("--report", type=Path, metavar="FILE", help="also write an HTML report")
    add("--heatmaps", type=Path, metavar="DIR", help="also write where each image is strange")
    add("--events", type=Path, metavar="FILE", help="also write runs of flags, as a table")
    add("--summary", type=Path, metavar="JSON", help="also write totals and drift")
    add(
        "--fail-on",
        action="append",
        choices=("anomaly", "drift", "rule"),
        metavar="WHAT",
        help="exit with 3 on anomaly, drift or rule",
    )
    _stated_rules(parser)
    _spelling(parser)


def _update(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a model's folder, which is left as it is")
    add("data", type=location, metavar="DATA", help="a table of later, normal rows")
    add("-o", "--out", type=Path, required=True, metavar="NEW_DIR", help="the new model's folder")
    add("--overwrite", action="store_true", help="replace the model in NEW_DIR")
    add("--seed", type=int, default=0, help="decides the fit (default: 0)")
    _spelling(parser)


def _own_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=location, metavar="DATA", help="a table, or - for standard input")
    add("--model", type=Path, metavar="DIR", help="a model's folder (default: fit DATA itself)")
    add("-o", "--out", type=Path, help="a table to write (default: standard output)")
    add("--seed", type=int, default=0, help="decides the fit and any draws (default: 0)")
    _stated_rules(parser)


def _check(parser: argparse.ArgumentParser) -> None:
    _own_fit(parser)
    add = parser.add_argument
    add("--repaired", type=Path, metavar="FILE", help="write a copy with the confident repairs")
    add("--report", type=Path, metavar="HTML", help="also write a page to work through")
    add(
        "--decisions",
        action="append",
        type=Path,
        metavar="FILE",
        help="earlier findings, with verdicts",
    )
    add("--summary", type=Path, metavar="JSON", help="also write totals")
    add(
        "--fail-on",
        action="append",
        choices=("rule", "finding"),
        metavar="WHAT",
        help="exit with 3 on a rule or a finding",
    )
    _columns(parser)


def _rules(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=location, metavar="DATA|DIR", help="a table, or a model's folder")
    add("-o", "--out", type=Path, help="a YAML file (default: standard output)")
    add("--overwrite", action="store_true", help="replace that file, with any edits")
    _columns(parser)


def _fill(parser: argparse.ArgumentParser) -> None:
    _own_fit(parser)
    add = parser.add_argument
    add("--interval", type=_share, metavar="SHARE", help="add bounds, such as 0.9")
    add("--draws", type=int, metavar="N", help="write N copies, with joint draws")
    add(
        "--min-probability",
        type=_share,
        default=0.2,
        metavar="SHARE",
        help="leave a category blank unless a value is this likely (default: 0.2)",
    )
    add("--keep", action="append", metavar="COLUMN", help="leave this column's blanks")
    _columns(parser)


def _sample(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a model's folder")
    add("data", nargs="?", type=location, metavar="DATA", help="the real table, for --report")
    add("-n", type=int, help="rows (default: 1000, or 1 for each given)")
    add("-o", "--out", type=Path, help="a table to write (default: standard output)")
    add("--seed", type=int, help="makes the draw repeatable")
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--where",
        action="extend",
        nargs="+",
        metavar="COLUMN=VALUE",
        help="such as paid=cash or fare=10..20",
    )
    either.add_argument("--given", type=Path, metavar="FILE", help="partial rows to complete")
    add("--report", type=Path, metavar="HTML", help="set drawn rows beside those of DATA")
    _stated_rules(parser)
    _spelling(parser)


def _plot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a model's folder")
    parser.add_argument(
        "data", nargs="?", type=location, metavar="DATA", help="rows to draw over it"
    )
    parser.add_argument("-o", "--out", type=Path, help="default: under DIR/plots")
    parser.add_argument("--column", help="draw this column's quantiles or levels")
    parser.add_argument("--given", metavar="COLUMN", help="against this one")
    _spelling(parser)


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=location, metavar="DATA", help="a table")
    parser.add_argument("-o", "--out", type=Path, help="the plot, for one or two columns")
    parser.add_argument("--seed", type=int, default=0, help="decides the held-out rows")
    _columns(parser)


def _benchmark(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=BENCHMARKS, metavar="NAME", help=" ".join(sorted(BENCHMARKS)))
    add("--data-root", type=Path, default=Path("data"), metavar="DIR", help="default: data")
    add("--budget", choices=("quick", "paper"), default="quick", help="paper is for GPU hosts")
    add(
        "-o",
        "--out",
        type=Path,
        default=Path("runs/benchmarks"),
        metavar="DIR",
        help="keeps finished cells",
    )
    add("--sets", nargs="+", default=(), metavar="SET", help="only these data sets")
    add("--seeds", nargs="+", type=int, default=(), metavar="SEED", help="in place of the budget's")
    add("--no-peers", action="store_true", help="run DDDE alone, where the benchmark allows it")
    add("--baseline", type=Path, metavar="CSV", help="compare with another run's measures.csv")


def _example(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("example"),
        metavar="DIR",
        help="default: example",
    )


def _dashboard(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="ddde", help="default: ddde")
    parser.add_argument("--url", help="the view to update, if it was made on another machine")


COMMANDS: dict[str, tuple[str, Any, str]] = {
    "fit": ("fit:fit", _fit, "fit a density, a detector or a classifier"),
    "sweep": ("sweep:sweep", _sweep, "fit a grid of settings over seeds"),
    "score": ("score:score", _score, "add densities, p-values and reasons to a file"),
    "update": ("update:update", _update, "take later rows into a model"),
    "check": ("cells:check", _check, "list a table's wrong cells, and repair them"),
    "rules": ("rules:rules", _rules, "write the rules that a table or a model keeps"),
    "fill": ("cells:fill", _fill, "fill a table's blanks, or predict a column"),
    "sample": ("sample:sample", _sample, "draw rows from a model"),
    "export": ("export:export", _export, "write a density as a .pt2 or .onnx program"),
    "plot": ("plot:plot", _plot, "draw a model's density"),
    "compare": ("plot:compare", _compare, "set DDDE beside classical estimators on a file"),
    "validate": ("evaluate:evaluate", _evaluate, "measure a run on its validation rows"),
    "test": ("evaluate:evaluate", _evaluate, "measure a run on its test rows"),
    "predict": (
        "score:predict",
        partial(_evaluate, predicts=True),
        "predict classes or log-densities",
    ),
    "benchmark": ("benchmark:benchmark", _benchmark, "reproduce a published table or figure"),
    "example": ("example:example", _example, "write made-up files to try the commands on"),
    "doctor": ("doctor:doctor", lambda parser: None, "try every job on this host's devices"),
    "dashboard": ("dashboard:dashboard", _dashboard, "build the project's W&B dashboard"),
}


def _settings(parser: argparse.ArgumentParser, args: Sequence[str]) -> None:
    """Accept the config keys that are named, such as --trainer.devices. LightningCLI checks them."""
    for flag in {argument.partition("=")[0] for argument in args}:
        if flag in PLAIN_SETTINGS or (flag.startswith("--") and "." in flag):
            keyed = partial("{}={}".format, flag)
            parser.add_argument(
                flag, dest="settings", action="append", type=keyed, help=argparse.SUPPRESS
            )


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
            usage=USAGES.get(name),
            formatter_class=layout,
            allow_abbrev=False,
            add_help=False,
            is_brief=is_brief,
        )
        command.add_argument("-h", "--help", "--help-all", action="help", help=argparse.SUPPRESS)
        add_arguments(command)
        if name not in WITHOUT_DEVICE:
            command.add_argument(
                "--device", type=_device, default="auto", help="auto, cpu, cuda or cuda:N"
            )
        if name in LIGHTNING_COMMANDS:
            _settings(command, args)
        if is_brief and command.shared:
            command.epilog = (
                f"{command.epilog or ''} See --help-all for {', '.join(command.shared)}."
            )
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
        known = [*re.findall(r"--[\w-]+", command.format_help()), *command.shared]
        guess = difflib.get_close_matches(unknown[0].split("=")[0], known, 1, cutoff=0.7)
        command.error(
            f"unexpected {unknown[0]!r}" + (f"; did you mean {guess[0]}?" if guess else "")
        )
    return options
