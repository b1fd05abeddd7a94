"""What each command can refuse before it imports torch and Lightning, which take seconds.

A command that fits a table also opens it here, and finds it in ``options.table``.
"""

from argparse import Namespace
from pathlib import Path

from ddde.cli import ranks, slurm
from ddde.cli.options import check_has_rules, check_picture, check_report, hints_of, table_of
from ddde.cli.run_folder import RunFolder
from ddde.constraints.rules import audit_of
from ddde.errors import InputError, check_positive
from ddde.io import output
from ddde.io.files import check_destination, check_writable
from ddde.io.images.image_files import SUFFIXES, holds_images
from ddde.io.tables import STANDARD_INPUT, check_exists
from ddde.model import manifest
from ddde.model.calibration import check_rate
from ddde.schema.cells import find_column
from ddde.schema.reader import SURVEYED_CELLS
from ddde.tasks.errors.decisions import holds_verdicts, read_decisions
from ddde.training.configs import config_paths


def _check_table_output(path: Path | None, *others: Path | None, rows: int = 0) -> None:
    check_destination(path, *others)
    output.check_format(path, rows)


def _open(options: Namespace, *columns: str | None) -> None:
    """Open DATA, which must have these columns and those of ``--ignore`` and ``--kind``."""
    options.table = table_of(options)
    names = next(iter(options.table.batches())).column_names
    if "kind" in options:
        hints_of(options).stated(names)
    for column in filter(None, columns):
        find_column(column, names)
    # A saved model may have columns that DATA lacks, so its command checks the rules itself.
    if getattr(options, "rules", None) and not getattr(options, "model", None):
        audit_of(options.rules, options.table.sample(SURVEYED_CELLS, 0)[0], hints_of(options))


def _read_rules(options: Namespace) -> None:
    """Put the rules of ``--rules`` in the place of their path."""
    if options.rules is not None:
        from ddde.constraints.rules.file import Rules

        options.rules = Rules.of(options.rules)


def _check_summary(options: Namespace, *others: Path | None) -> None:
    if summary := options.summary:
        check_destination(summary, options.data, *others)
        if summary.suffix.lower() != ".json":
            raise InputError(f"{summary}: the summary is JSON; name it with .json.")
        if summary.name == manifest.MANIFEST and manifest.holds_model(summary.parent):
            raise InputError(f"{summary} belongs to a model; choose another name.")


def _check_saved_model(options: Namespace, folder: Path | None) -> None:
    if folder is None:
        return
    if options.ignore or options.kind:
        raise InputError("--ignore and --kind cannot change a saved model; give them to ddde fit.")
    manifest.require_model(folder)


def fit(options: Namespace) -> None:
    options.rules_path = options.rules and str(options.rules)
    _read_rules(options)
    config_paths(options.config)
    if not (options.data or options.config or options.resume):
        raise InputError("Give a file or folder to fit, or a config: ddde fit -c paper/gmm.")
    if options.print_config:
        return
    folder = RunFolder(options.out or Path("runs", "new"))
    if ranks.is_first():
        check_writable(folder.config)
    goes_on = options.resume or slurm.was_requeued() or not ranks.is_first()
    if not goes_on:
        folder.refuse_if_holds_run(options.overwrite)
    if options.data is None:
        return
    check_exists(options.data)
    if options.config:
        return
    if options.data.is_file() and options.data.suffix.lower() in SUFFIXES:
        raise InputError(f"{options.data} is one image; give a folder of them to fit.")
    # A config key may say how the file is to be read.
    configured = any(setting.startswith("--data") for setting in options.settings)
    if not (goes_on or configured or holds_images(options.data)):
        _open(options, options.label, options.time_split, options.entity)


def sweep(options: Namespace) -> None:
    if options.out is None:
        raise InputError("A sweep needs a folder: -o DIR.")
    check_positive(jobs=options.jobs)
    config_paths(options.config)
    if not (options.data or options.config):
        raise InputError("Give a file or folder to fit, or a config: ddde sweep -c paper/gmm.")
    if str(options.data) == STANDARD_INPUT:
        raise InputError("Several fits cannot share standard input; give a file.")
    if options.data:
        check_exists(options.data)
    varied = [f"--{key}={value}" for key, values in options.vary or () for value in values]
    for setting in (*options.settings, *varied):
        if setting.startswith(("--seed_everything", "--data.seed")):
            raise InputError(f"{setting} cannot be used, since --seeds decides the seeds.")
        if setting.startswith(("--trainer.devices", "--trainer.num_nodes")):
            raise InputError(f"{setting} cannot be used, since each fit of a sweep has one device.")
    check_writable(options.out / "summary.csv")


def export(options: Namespace) -> None:
    manifest.require_model(options.folder)
    if options.out.suffix.lower() not in (".pt2", ".onnx"):
        raise InputError(f"{options.out}: name the file with .pt2 or .onnx.")
    check_destination(options.out)


def evaluate(options: Namespace) -> None:
    config_paths(options.config)
    if options.folder:
        RunFolder(options.folder).require_run()
    if options.folder and options.config:
        raise InputError("Give a run's folder or -c CONFIG, not both.")
    if not (options.folder or options.config):
        raise InputError("Give a run's folder, or -c CONFIG with --ckpt_path.")
    if changed := [setting for setting in options.settings if setting.startswith("--model")]:
        raise InputError(f"{changed[0]} cannot change a model that is already fitted.")


def predict(options: Namespace) -> None:
    _check_table_output(options.out, options.data)
    if options.data is None:
        return evaluate(options)
    if options.settings or options.config:
        raise InputError(
            "A config or its settings cannot change a saved model's predictions on DATA."
        )
    manifest.require_model(options.folder)
    return check_exists(options.data)


def score(options: Namespace) -> None:
    manifest.require_model(options.folder)
    check_exists(options.data)
    for rate in (options.false_alarm_rate, options.false_discovery_rate):
        if rate is not None:
            check_rate(rate)
    _check_table_output(options.out, options.data)
    _check_table_output(options.events, options.data, options.out)
    check_report(options)
    if options.heatmaps:
        check_writable(options.heatmaps / "heatmap.png")
    _check_summary(options, options.folder / manifest.MANIFEST, options.rules)
    _read_rules(options)


def update(options: Namespace) -> None:
    manifest.require_model(options.folder)
    RunFolder(options.out).refuse_for_update(options.folder, options.overwrite)
    check_writable(options.out / manifest.MANIFEST)
    _open(options)


def check(options: Namespace) -> None:
    _check_saved_model(options, options.model)
    decisions = options.decisions or []
    _check_table_output(options.out, options.data, *decisions)
    _check_table_output(options.repaired, options.data, options.out, *decisions)
    _check_summary(options, options.rules, *decisions)
    for path in filter(holds_verdicts, filter(None, (options.out, options.repaired))):
        raise InputError(
            f"{path} holds a reviewer's verdicts, which would be lost; choose another name."
        )
    check_report(options)
    _read_rules(options)
    if not options.model:
        check_has_rules(options, None)
    options.verdicts = read_decisions(decisions)
    _open(options)


def rules(options: Namespace) -> None:
    if options.out:
        check_destination(options.out, options.data)
        if options.out.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(f"{options.out}: the rules are YAML; name the file with .yaml.")
        if options.out.exists() and not options.overwrite:
            raise InputError(
                f"{options.out} exists, and may hold your edits; add --overwrite to replace it."
            )
    if manifest.holds_model(options.data):
        _check_saved_model(options, options.data)
    else:
        _open(options)


def fill(options: Namespace) -> None:
    _check_saved_model(options, options.model)
    if not 0 <= options.min_probability <= 1:
        raise InputError(
            f"--min-probability lies between 0 and 1, such as 0.2; got {options.min_probability:g}."
        )
    if options.interval is not None and not 0 < options.interval < 1:
        raise InputError(
            f"An interval covers a share between 0 and 1, such as 0.9; got {options.interval:g}."
        )
    if options.draws is not None and options.draws < 1:
        raise InputError(f"The number of draws must be at least 1, not {options.draws}.")
    _check_table_output(options.out, options.data)
    _read_rules(options)
    # A saved model can predict a column that DATA lacks.
    kept = () if options.model else options.keep or ()
    _open(options, *kept)


def sample(options: Namespace) -> None:
    _check_table_output(options.out, options.data, options.given, rows=options.n or 0)
    if options.n is not None and options.n < 1:
        raise InputError(f"The number of samples must be at least 1, not {options.n}.")
    if (options.report is None) != (options.data is None):
        raise InputError(
            "A report sets drawn rows beside real ones, which a model does not hold: "
            "ddde sample DIR DATA --report HTML."
        )
    if options.report and (options.where or options.given):
        raise InputError("The report is of plain draws; leave out --where and --given.")
    check_report(options)
    manifest.require_model(options.folder)
    _read_rules(options)
    for path in filter(None, (options.data, options.given)):
        check_exists(path)


def plot(options: Namespace) -> None:
    if (options.column is None) != (options.given is None):
        raise InputError("--column and --given go together, as in --column fare --given distance.")
    manifest.require_model(options.folder)
    check_picture(options)
    if options.data:
        _open(options)


def compare(options: Namespace) -> None:
    check_picture(options)
    _open(options)


def benchmark(options: Namespace) -> None:
    check_writable(options.out / "measures.csv")
    if options.baseline:
        check_exists(options.baseline)
