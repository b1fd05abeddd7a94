"""Every command's arguments. Nothing heavy is imported here, so that ``--help`` is instant."""

import argparse
from argparse import SUPPRESS
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from ddde.cli.argument_types import kind, seeds, share, varied
from ddde.errors import InputError
from ddde.io.locations import location

BENCHMARKS = (
    "toys", "density", "dimension", "anomaly", "planted", "rotation", "one-class", "images",
    "classifier", "label-noise", "regression", "imputation", "conditionals", "cleaning",
    "wild", "published", "weekly", "people", "oddbench", "series", "skab", "synthetic", "defects",
    "information", "calibration", "scale", "speed", "timings",
)  # fmt: skip
ROWS = ("auto", "independent", "ordered", "series")


class Parser(argparse.ArgumentParser):
    """A command's parser. ``shared`` has the options that its brief help only names."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.shared: list[argparse.Action] = []

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _spelling(parser: Parser) -> None:
    """Add the options for reading DATA, which most commands share."""
    group = parser.add_argument_group("how DATA is read")

    def add(flag: str, **settings: Any) -> None:
        parser.shared.append(group.add_argument(flag, **settings))

    add("--missing", action="append", metavar="TEXT", help="one more marker of a blank cell")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if ambiguous")
    add("--date-order", choices=("dmy", "mdy"), help="day or month first, if ambiguous")
    add("--encoding", metavar="NAME", help="of a text file, such as cp1250")
    add("--sheet", metavar="NAME", help="of a workbook")
    add("--table", dest="table_name", metavar="NAME", help="of a database")
    add("--query", metavar="SQL", help="a SELECT, in place of --table")


def _stated_rules(parser: Parser) -> None:
    parser.add_argument("--rules", type=Path, metavar="FILE", help="stated rules, in YAML")


def _table_out(parser: Parser) -> None:
    parser.add_argument(
        "-o", "--out", type=Path, help="a table to write (default: standard output)"
    )


def _fail_on(parser: Parser, choices: tuple[str, ...], in_words: str) -> None:
    text = f"exit with 3 on {in_words}"
    parser.add_argument("--fail-on", action="append", choices=choices, metavar="WHAT", help=text)


def _columns(parser: Parser) -> None:
    add = parser.add_argument
    add("--ignore", action="append", metavar="COLUMN", help="do not model this column")
    add(
        "--kind",
        action="append",
        type=kind,
        metavar="COLUMN=KIND",
        help="such as zip=category or age=continuous",
    )
    _spelling(parser)


def _fit(parser: Parser, describes_all: bool = True) -> None:
    parser.usage = "%(prog)s [DATA] [-c CONFIG] [-o DIR] [options]"
    add = parser.add_argument
    add("data", nargs="?", type=location, metavar="DATA", help=SUPPRESS)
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
        settings["help"] = settings["help"] if describes_all else SUPPRESS
        add(flag, **settings)

    add("--label", metavar="COLUMN", help="logs AUROC, or is -c classifier's target")
    detail("--contamination", type=share, metavar="SHARE", help="the share of anomalies in DATA")
    detail("--time-split", metavar="COLUMN", help="the column that orders the rows")
    detail("--entity", metavar="COLUMN", help="the column that says whose row it is")
    detail("--rows", choices=ROWS, metavar="HOW", help=", ".join(ROWS))
    detail("--backbone", metavar="NAME", help="for images: a timm model, or pixels")
    detail("--weights", metavar="FILE", help="a local weights file for the backbone")
    add("--print_config", "--print-config", action="store_true", help=SUPPRESS)
    parser.description = None
    parser.epilog = "DATA is a table or images. Keys of --print_config work: --trainer.devices 2."


def _sweep(parser: Parser) -> None:
    _fit(parser, describes_all=False)
    parser.usage = "%(prog)s [DATA] [-c CONFIG] --seeds N [--vary KEY=A,B] -o DIR"
    add = parser.add_argument
    add(
        "--seeds",
        type=seeds,
        required=True,
        metavar="N",
        help="use seeds 0 to N - 1, or a list such as 7,8",
    )
    add(
        "--vary",
        action="extend",
        nargs="+",
        type=varied,
        metavar="KEY=A,B",
        help="a config key's values",
    )
    add("--jobs", type=int, metavar="N", help="fits at once (default: one for each GPU or core)")
    parser.epilog = "The other options are those of ddde fit. Run it again to carry on."


def _export(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the folder of a model of numbers")
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="a .pt2 or an .onnx file")


def _evaluate(parser: Parser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="a run's folder")
    parser.add_argument("-c", "--config", action="append", help="a config, in place of DIR")
    parser.epilog = "With -c, name the checkpoint too: --ckpt_path FILE."


def _predict(parser: Parser) -> None:
    _evaluate(parser)
    parser.usage = "%(prog)s [DIR] [DATA] [-o OUT] [options]"
    add = parser.add_argument
    add("data", nargs="?", type=location, metavar="DATA", help="default: the run's test rows")
    _table_out(parser)
    add("--probabilities", action="store_true", help="of every class, for DATA")
    _spelling(parser)


def _score(parser: Parser) -> None:
    parser.usage = "%(prog)s DIR DATA [-o OUT] [options]"
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help=SUPPRESS)
    add("data", type=location, metavar="DATA", help=SUPPRESS)
    parser.epilog = "DIR is a model's folder. DATA is a table, - for standard input, or images."
    add("-o", "--out", type=Path, help=".csv, .tsv, .parquet or .xlsx (default: standard output)")
    add(
        "--false-alarm-rate",
        type=share,
        metavar="RATE",
        help="of normal rows flagged (default: 0.01)",
    )
    add(
        "--false-discovery-rate",
        type=share,
        metavar="RATE",
        help="of flagged rows that are normal",
    )
    add("--report", type=Path, metavar="FILE", help="also write an HTML report")
    add("--heatmaps", type=Path, metavar="DIR", help="also write where each image is strange")
    add("--events", type=Path, metavar="FILE", help="also write runs of flags, as a table")
    add("--summary", type=Path, metavar="JSON", help="also write totals and drift")
    _fail_on(parser, ("anomaly", "drift", "rule"), "anomaly, drift or rule")
    _stated_rules(parser)
    _spelling(parser)


def _update(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a model's folder, which is left as it is")
    add("data", type=location, metavar="DATA", help="a table of later, normal rows")
    add("-o", "--out", type=Path, required=True, metavar="NEW_DIR", help="the new model's folder")
    add("--overwrite", action="store_true", help="replace the model in NEW_DIR")
    add("--seed", type=int, default=0, help="decides the fit (default: 0)")
    _spelling(parser)


def _own_fit(parser: Parser) -> None:
    add = parser.add_argument
    add("data", type=location, metavar="DATA", help="a table, or - for standard input")
    add("--model", type=Path, metavar="DIR", help="a model's folder (default: fit DATA itself)")
    _table_out(parser)
    add("--seed", type=int, default=0, help="decides the fit and any draws (default: 0)")
    _stated_rules(parser)


def _check(parser: Parser) -> None:
    _own_fit(parser)
    parser.usage = "%(prog)s DATA [--model DIR] [-o CELLS] [options]"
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
    _fail_on(parser, ("rule", "finding"), "a rule or a finding")
    _columns(parser)


def _rules(parser: Parser) -> None:
    parser.usage = "%(prog)s DATA|DIR [-o rules.yaml] [options]"
    add = parser.add_argument
    add("data", type=location, metavar="DATA|DIR", help="a table, or a model's folder")
    add("-o", "--out", type=Path, help="a YAML file (default: standard output)")
    add("--overwrite", action="store_true", help="replace that file, with any edits")
    _columns(parser)


def _fill(parser: Parser) -> None:
    _own_fit(parser)
    parser.usage = "%(prog)s DATA [--model DIR] [-o OUT] [options]"
    add = parser.add_argument
    add("--interval", type=share, metavar="SHARE", help="add bounds, such as 0.9")
    add("--draws", type=int, metavar="N", help="write N copies, with joint draws")
    add(
        "--min-probability",
        type=share,
        default=0.2,
        metavar="SHARE",
        help="leave a category blank unless a value is this likely (default: 0.2)",
    )
    add("--keep", action="append", metavar="COLUMN", help="leave this column's blanks")
    _columns(parser)


def _sample(parser: Parser) -> None:
    parser.usage = "%(prog)s DIR [DATA] [-n N] [-o OUT] [options]"
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a model's folder")
    add("data", nargs="?", type=location, metavar="DATA", help="the real table, for --report")
    add("-n", type=int, help="rows (default: 1000, or 1 for each given)")
    _table_out(parser)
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


def _plot(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a model's folder")
    add("data", nargs="?", type=location, metavar="DATA", help="rows to draw over it")
    add("-o", "--out", type=Path, help="default: under DIR/plots")
    add("--column", help="draw this column's quantiles or levels")
    add("--given", metavar="COLUMN", help="against this one")
    _spelling(parser)


def _compare(parser: Parser) -> None:
    parser.add_argument("data", type=location, metavar="DATA", help="a table")
    parser.add_argument("-o", "--out", type=Path, help="the plot, for one or two columns")
    parser.add_argument("--seed", type=int, default=0, help="decides the held-out rows")
    _columns(parser)


def _benchmark(parser: Parser) -> None:
    parser.usage = "%(prog)s NAME [options]"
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


def _example(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default="example", metavar="DIR", help="default: example")


def _dashboard(parser: Parser) -> None:
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="ddde", help="default: ddde")
    parser.add_argument("--url", help="the view to update, if it was made on another machine")


COMMANDS: dict[str, tuple[str, Callable[[Parser], None], str]] = {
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
    "predict": ("score:predict", _predict, "predict classes or log-densities"),
    "benchmark": ("benchmark:benchmark", _benchmark, "reproduce a published table or figure"),
    "example": ("example:example", _example, "write made-up files to try the commands on"),
    "doctor": ("doctor:doctor", lambda parser: None, "try every job on this host's devices"),
    "dashboard": ("dashboard:dashboard", _dashboard, "build the project's W&B dashboard"),
}
