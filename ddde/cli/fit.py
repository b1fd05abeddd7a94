"""``ddde fit``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import wandb
import yaml

from ddde.cli import results
from ddde.cli.lightning_cli import Experiment, as_literal, data_settings, is_first_rank
from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError
from ddde.files import replacing
from ddde.training import tracking
from ddde.training.callbacks import AurocCallback, ContourCallback
from ddde.training.checkpoints import Interrupted, Resumable
from ddde.training.configs import config_path
from ddde.training.quiet import fast_arithmetic, lightning_hushed

DATA_OPTIONS = (
    "ignore", "missing", "decimal", "date_order", "label", "contamination", "time_split", "backbone", "weights",
)  # fmt: skip


def _experiment(options: Namespace) -> Experiment:
    names, data = options.config or [], options.data
    if options.resume:
        if options.out is None:
            raise InputError("--resume needs the run's folder: -o DIR.")
        RunFolder(options.out).require_run()
        if not names and not data:
            names = [str(RunFolder(options.out).config)]
    if not names:
        if data is None:
            raise InputError("Give a file or folder to fit, or a config: ddde fit -c paper/gmm.")
        names = ["images" if data.is_dir() else "table"]
    given = {name: getattr(options, name) for name in DATA_OPTIONS}
    given |= {"path": data and str(data), "kinds": options.kind and dict(options.kind)}
    given = {name: value for name, value in given.items() if value is not None}
    settings = [data_settings(given)] if given else []
    printing = ["--print_config"] if options.print_config else []
    experiment = Experiment(
        [config_path(name) for name in names], [*settings, *options.settings, *printing]
    )
    if experiment.config.ckpt_path:
        raise InputError("To carry on from a checkpoint, use -o DIR --resume.")
    return experiment


def _refuse_changes(experiment: Experiment, folder: RunFolder) -> None:
    """A checkpoint's state belongs to its settings. Only the trainer's and W&B's may change."""
    before, now = Experiment([folder.config], []).resolved(), experiment.resolved()
    for section in ("seed_everything", "model", "data", "weights"):
        if before.get(section) != now.get(section):
            raise InputError(
                f"The {section} settings differ from those in {folder.config}. Resume with "
                f"ddde fit -o {folder.root} --resume, or start again with --overwrite."
            )


def _begin(experiment: Experiment, options: Namespace) -> tuple[RunFolder, Any]:
    """On the first rank: check the folder and the data before anything is written."""
    if options.resume:
        _refuse_changes(experiment, RunFolder(options.out))
    elif options.out and not options.overwrite:
        RunFolder(options.out).refuse_if_used()
    data, settings = experiment.datamodule, experiment.config_init.wandb
    data.setup("fit")
    results.describe(data)
    if not experiment.classifies:
        experiment.model.prepare(data)
    name = (
        options.data.stem
        if options.data
        else Path(options.config[0]).stem
        if options.config
        else ""
    )
    folder = RunFolder(options.out) if options.out else RunFolder.fresh(name)
    if options.overwrite:
        folder.clear()
    config = experiment.resolved()
    with replacing(folder.config) as scratch:
        scratch.write_text(
            as_literal(yaml.safe_dump(config, sort_keys=False, allow_unicode=True)), "utf-8"
        )
    if not settings.enabled or experiment.config.trainer.logger not in (None, True):
        return folder, False
    logger = tracking.logger_for(settings, folder.root, options.resume)
    logger.log_hyperparams(tracking.shareable(config, data.private and not settings.share_data))
    return folder, logger


def _run(options: Namespace) -> None:
    experiment = _experiment(options)
    # Other ranks write nothing, and read only the checkpoint.
    folder, logger = (
        _begin(experiment, options)
        if is_first_rank()
        else (RunFolder(options.out or Path()), False)
    )
    share = experiment.config_init.wandb.share_data
    watchers = (
        []
        if experiment.classifies
        else [ContourCallback(folder.plots, share), AurocCallback(folder.plots, share)]
    )
    trainer = experiment.build_trainer(logger, [*watchers, Resumable(folder.checkpoint)])
    if experiment.classifies and is_first_rank():
        results.weigh(experiment, folder, options.resume)
    resumed = options.resume and folder.checkpoint.exists()
    if options.resume and not resumed and is_first_rank():
        print("The run stopped before its first checkpoint, so it starts again.")
    try:
        trainer.fit(
            experiment.model,
            datamodule=experiment.datamodule,
            ckpt_path=folder.checkpoint if resumed else None,
            weights_only=True,
        )
    except Interrupted:
        if trainer.is_global_zero:
            print(
                f"Stopped and saved. Carry on with: ddde fit -o {folder.root} --resume", flush=True
            )
        raise
    if trainer.is_global_zero:
        if experiment.classifies:
            results.finish_classifier(experiment, folder)
        else:
            results.finish_density(experiment, folder, watchers)
        results.finish_tracking(experiment, folder)


def fit(options: Namespace) -> None:
    exit_code = 1
    try:
        with lightning_hushed(), fast_arithmetic():
            _run(options)
        exit_code = 0
    finally:
        # Lightning leaves the run open.
        wandb.finish(exit_code)
