"""``ddde fit``."""

import atexit
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import wandb
import yaml
from lightning.pytorch import Trainer

from ddde import devices
from ddde.api import fitting
from ddde.cli import fit_classifier, fit_results, ranks, slurm
from ddde.cli.lightning_cli import Experiment, as_literal, data_settings
from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError
from ddde.io.files import locked, replacing
from ddde.io.images.image_files import holds_images
from ddde.io.tables import STANDARD_INPUT
from ddde.training import tracking
from ddde.training.callbacks import AurocCallback, ContourCallback
from ddde.training.checkpoints import Interrupted, Resumable
from ddde.training.configs import config_paths
from ddde.training.table_data import TableDataModule
from ddde.training.trainer import lightning_hushed, train

DATA_OPTIONS = (
    "ignore", "missing", "decimal", "date_order", "label", "contamination", "time_split", "backbone",
    "weights", "encoding", "sheet", "entity", "rows", "query",
)  # fmt: skip


def _name(options: Namespace) -> str:
    source = options.data or Path(options.config[0] if options.config else "")
    return source.stem.lstrip("-") or "piped"


def _experiment(options: Namespace) -> Experiment:
    names = options.config or []
    data = options.data
    if options.out is None and slurm.was_requeued():
        options.out = RunFolder.left_by(slurm.job_id(), _name(options))
    folder = options.out and RunFolder(options.out)
    if slurm.was_requeued() and folder and folder.is_run_of(slurm.job_id()):
        options.resume = True
        options.overwrite = False
    if options.resume:
        if folder is None:
            raise InputError("--resume needs the run's folder: -o DIR.")
        folder.require_run()
        if not names and not data:
            names = [str(folder.config)]
    if not names:
        names = ["images" if holds_images(data) else "table"]
    given = {name: getattr(options, name) for name in DATA_OPTIONS}
    given |= {"path": data and str(data), "kinds": options.kind and dict(options.kind)}
    given |= {"table": options.table_name, "rules": options.rules_path}
    given = {name: value for name, value in given.items() if value is not None}
    settings = [data_settings(given)] if given else []
    settings += options.settings
    if options.print_config:
        settings.append("--print_config")
    experiment = Experiment(config_paths(names), settings, options.out or Path("runs"))
    if experiment.config.ckpt_path:
        raise InputError("To carry on from a checkpoint, use -o DIR --resume.")
    return experiment


def _as_yaml(experiment: Experiment) -> str:
    return as_literal(yaml.safe_dump(experiment.resolved(), sort_keys=False, allow_unicode=True))


def _agrees(before: Any, now: Any) -> bool:
    """A run of an earlier version does not list the settings that came later."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return bool(before == now)
    before, now = (each | each.get("init_args", {}) | {"init_args": None} for each in (before, now))
    return all(now.get(key) == value for key, value in before.items())


def _refuse_changes(experiment: Experiment, folder: RunFolder) -> None:
    """A checkpoint's state belongs to its settings. Only the trainer's and W&B's may change."""
    before = yaml.safe_load(folder.config.read_bytes())
    now = yaml.safe_load(_as_yaml(experiment))
    for section in ("seed_everything", "model", "data", "weights"):
        if not _agrees(before.get(section), now.get(section)):
            raise InputError(
                f"The {section} settings differ from those in {folder.config}. Resume with "
                f"ddde fit -o {folder.root} --resume, or start again with --overwrite."
            )


def _claim(experiment: Experiment, options: Namespace, held: ExitStack) -> RunFolder:
    """Lock the run's folder until ``held`` closes, and check that this run may write in it."""
    folder = RunFolder(options.out) if options.out else RunFolder.fresh(_name(options))
    held.enter_context(locked(folder.root))
    if options.resume:
        _refuse_changes(experiment, folder)
    else:
        path = getattr(experiment.datamodule, "path", None)
        folder.refuse_if_used(
            experiment.classifies, options.overwrite, Path(path) if path else None
        )
    return folder


def _read(experiment: Experiment, options: Namespace) -> None:
    """Load the data: by the checkpoint's schema, if the run goes on from one."""
    data = experiment.datamodule
    if getattr(data, "path", None) == STANDARD_INPUT and experiment.trainer.world_size > 1:
        raise InputError("Several processes cannot share standard input; give a file.")
    if isinstance(data, TableDataModule):
        data.opened = options.table
    # Its cells are not needed once they are read.
    options.table = None
    if data.read_by_one_rank and not ranks.is_first():
        return
    if options.resume and (checkpoint := RunFolder(options.out).checkpoint).exists():
        data.load_state_dict(experiment.data_state(checkpoint))
    data.setup("fit")


def _begin(experiment: Experiment, options: Namespace, held: ExitStack) -> RunFolder:
    """Check the folder and the data on the first rank, and only then write anything."""
    folder = _claim(experiment, options, held) if options.out and options.out.exists() else None
    _read(experiment, options)
    folder = folder or _claim(experiment, options, held)
    if options.resume and not folder.checkpoint.exists():
        print("The run stopped before its first checkpoint, so training starts again.")
    data = experiment.datamodule
    settings = experiment.config_init.wandb
    fit_results.describe(data)
    if experiment.trainer.strategy.root_device.type == "cpu":
        print("Using the CPU.", file=sys.stderr)
    if not experiment.classifies:
        experiment.model.prepare(data)
    if options.overwrite:
        reused = experiment.config_init.weights.reuse if experiment.classifies else None
        keep_density = reused is not None and Path(reused).resolve() == folder.root.resolve()
        folder.clear(keep_density)
    folder.metrics.unlink(missing_ok=True)
    with replacing(folder.config) as scratch:
        scratch.write_text(_as_yaml(experiment), "utf-8")
    if job := slurm.job_id():
        folder.job.write_text(job)
    trainer = experiment.trainer
    logs = experiment.config.trainer.logger is not False and tracking.run_of(trainer) is None
    if settings.enabled and logs:
        private = data.private and not settings.share_data
        logger = tracking.logger_for(settings, folder.root, options.resume, private)
        trainer.loggers = [*trainer.loggers, logger]
        logger.log_hyperparams(tracking.shareable(experiment.resolved(), private))
    if experiment.classifies:
        fit_classifier.weigh(experiment, folder, options.resume)
    return folder


@contextmanager
def _stopping_cleanly(trainer: Trainer, folder: RunFolder) -> Iterator[None]:
    launcher = trainer.strategy.launcher
    try:
        yield
    except Interrupted as stop:
        if trainer.is_global_zero:
            print(
                f"Stopped and saved. Carry on with: ddde fit -o {folder.root} --resume", flush=True
            )
            if stop.code == 128 + getattr(signal, "SIGUSR1", 0):
                slurm.requeue()
        elif trainer.local_rank and not ranks.launched_shape():
            # Lightning kills the first rank, perhaps mid-upload, if a rank that it started fails.
            raise SystemExit(0) from None
        raise
    except Exception:
        if launcher and trainer.local_rank == 0:
            # The other ranks would hold their GPUs while they waited for this one.
            atexit.register(launcher.kill, signal.SIGKILL)
        raise


def _run(options: Namespace, held: ExitStack) -> None:
    experiment = _experiment(options)
    trainer = experiment.trainer
    first = ranks.is_first()
    if slurm.launches():
        slurm.check_tasks(trainer.num_devices, trainer.num_nodes)
    if trainer.is_global_zero and not first:
        raise InputError(
            "This process is not its job's first rank, but --trainer.devices and num_nodes are 1."
        )
    # All else that this rank computes, such as photos' features, goes where it trains.
    device = trainer.strategy.root_device
    held.enter_context(devices.using(device if device.type == "cuda" else "cpu"))
    if first:
        folder = _begin(experiment, options, held)
    else:
        # Other ranks write nothing, and read only the checkpoint.
        folder = RunFolder(options.out or Path())
        _read(experiment, options)
    share = experiment.config_init.wandb.share_data
    kinds = () if experiment.classifies else (ContourCallback, AurocCallback)
    watchers = [kind(folder.plots, share) for kind in kinds]
    warning = [signal.SIGUSR1] if slurm.job_id() else []
    trainer.callbacks += [*watchers, Resumable(folder.checkpoint, warning)]  # type: ignore[attr-defined]
    checkpoint = folder.checkpoint if options.resume else None
    model = None
    with _stopping_cleanly(trainer, folder):
        if experiment.classifies:
            train(trainer, experiment.model, experiment.datamodule, checkpoint)
        else:
            model = fitting.fit(experiment.model, experiment.datamodule, trainer, checkpoint)
    if trainer.is_global_zero:
        if experiment.model.step_note:
            print(experiment.model.step_note, file=sys.stderr)
        if model is None:
            fit_classifier.finish(experiment, folder)
        else:
            fit_results.finish_density(experiment, model, folder, watchers)
        fit_results.write_metrics(experiment, folder)
        fit_results.finish_tracking(experiment, folder)


def fit(options: Namespace) -> None:
    exit_code = 1
    try:
        with lightning_hushed(), ExitStack() as held:
            _run(options, held)
        exit_code = 0
    finally:
        # Lightning leaves the run open.
        wandb.finish(exit_code)
