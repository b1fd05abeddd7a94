"""``ddde fit``."""

import atexit
import signal
from argparse import Namespace
from pathlib import Path

import wandb
import yaml

from ddde.cli import fit_classifier, ranks, results
from ddde.cli.lightning_cli import Experiment, as_literal, data_settings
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
    folder = options.out and RunFolder(options.out)
    if options.resume:
        if folder is None:
            raise InputError("--resume needs the run's folder: -o DIR.")
        folder.require_run()
        if not names and not data:
            names = [str(folder.config)]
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


def _as_yaml(experiment: Experiment) -> str:
    return as_literal(yaml.safe_dump(experiment.resolved(), sort_keys=False, allow_unicode=True))


def _refuse_changes(experiment: Experiment, folder: RunFolder) -> None:
    """A checkpoint's state belongs to its settings. Only the trainer's and W&B's may change."""
    before, now = yaml.safe_load(folder.config.read_bytes()), yaml.safe_load(_as_yaml(experiment))
    for section in ("seed_everything", "model", "data", "weights"):
        if before.get(section) != now.get(section):
            raise InputError(
                f"The {section} settings differ from those in {folder.config}. Resume with "
                f"ddde fit -o {folder.root} --resume, or start again with --overwrite."
            )


def _begin(experiment: Experiment, options: Namespace) -> RunFolder:
    """On the first rank: check the folder and the data, and only then write anything."""
    if options.resume:
        _refuse_changes(experiment, RunFolder(options.out))
        if not RunFolder(options.out).checkpoint.exists():
            print("The run stopped before its first checkpoint, so training starts again.")
    elif options.out and not options.overwrite:
        RunFolder(options.out).refuse_if_used()
    data, settings = experiment.datamodule, experiment.config_init.wandb
    data.setup("fit")
    results.describe(data)
    if not experiment.classifies:
        experiment.model.prepare(data)
    folder = (
        RunFolder(options.out)
        if options.out
        else RunFolder.fresh((options.data or Path(options.config[0])).stem)
    )
    if options.overwrite:
        folder.clear()
    with replacing(folder.config) as scratch:
        scratch.write_text(_as_yaml(experiment), "utf-8")
    if settings.enabled and experiment.config.trainer.logger in (None, True):
        private = data.private and not settings.share_data
        experiment.trainer.logger = logger = tracking.logger_for(
            settings, folder.root, options.resume, private
        )
        logger.log_hyperparams(tracking.shareable(experiment.resolved(), private))
    if experiment.classifies:
        fit_classifier.weigh(experiment, folder, options.resume)
    return folder


def _train(experiment: Experiment, folder: RunFolder, resume: bool) -> None:
    trainer = experiment.trainer
    launcher = trainer.strategy.launcher
    checkpoint = folder.checkpoint if resume and folder.checkpoint.exists() else None
    try:
        trainer.fit(
            experiment.model,
            datamodule=experiment.datamodule,
            ckpt_path=checkpoint,
            weights_only=True,
        )
    except Interrupted:
        if trainer.is_global_zero:
            print(
                f"Stopped and saved. Carry on with: ddde fit -o {folder.root} --resume", flush=True
            )
        elif trainer.local_rank and not ranks.launched_shape():
            # Lightning kills the first rank, perhaps mid-upload, if a rank that it started fails.
            raise SystemExit(0) from None
        raise
    except Exception:
        if launcher and trainer.local_rank == 0:
            # The other ranks would hold their GPUs while they waited for this one.
            atexit.register(launcher.kill, signal.SIGKILL)
        raise


def _run(options: Namespace) -> None:
    experiment = _experiment(options)
    trainer, first = experiment.trainer, ranks.is_first()
    if trainer.is_global_zero and not first:
        raise InputError(
            "This process is not its job's first rank, but --trainer.devices and num_nodes are 1."
        )
    if options.resume and (checkpoint := RunFolder(options.out).checkpoint).exists():
        experiment.follow(checkpoint)
    # Other ranks write nothing, and read only the checkpoint.
    folder = _begin(experiment, options) if first else RunFolder(options.out or Path())
    share = experiment.config_init.wandb.share_data
    watchers = (
        []
        if experiment.classifies
        else [kind(folder.plots, share) for kind in (ContourCallback, AurocCallback)]
    )
    trainer.callbacks += [*watchers, Resumable(folder.checkpoint)]  # type: ignore[attr-defined]
    _train(experiment, folder, options.resume)
    if trainer.is_global_zero:
        if experiment.classifies:
            fit_classifier.finish(experiment, folder)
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
