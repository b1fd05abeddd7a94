"""What ``ddde fit`` prints and saves around the training itself."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ddde.api import weighting
from ddde.api.fitting import assemble
from ddde.cli.lightning_cli import Experiment
from ddde.cli.run_folder import RunFolder
from ddde.density.joint import JointDensity
from ddde.model import folder as model_folder
from ddde.model import store
from ddde.model.calibration import DEFAULT_RATE
from ddde.model.classifier import FittedClassifier
from ddde.model.fitted import FittedModel
from ddde.reports import table_files
from ddde.training import tracking, weight_log
from ddde.training.callbacks import Periodic
from ddde.training.classifier import error_rate

SHOWN_COLUMNS = 60


def describe(data: Any) -> None:
    """Print the schema inferred from a user's table."""
    if getattr(data, "path", None) is None or data.image_source:
        return
    summary = data.schema.summary()
    lines = [summary.columns.tolist(), *summary.head(SHOWN_COLUMNS).to_numpy().tolist()]
    width = max(len(line[0]) for line in lines)
    print("\n".join(f"{name:{width}}  {kind:10}  {note}".rstrip() for name, kind, note in lines))
    if len(summary) > SHOWN_COLUMNS:
        print(f"... and {len(summary) - SHOWN_COLUMNS} more columns")
    print("Change these with --ignore COLUMN or --kind COLUMN=KIND.", flush=True)


def _test_metrics(model: FittedModel, data: Any) -> dict[str, float]:
    scores = model.log_score(data.test_values)
    inside = scores[np.isfinite(scores)]
    if len(inside) < len(scores):
        print(
            f"{len(scores) - len(inside)} test rows lie outside the box and have zero density; they are left out below."
        )
    if len(inside) < 2:
        return {}
    mean, stderr = -inside.mean(), inside.std() / math.sqrt(len(inside))
    if model.density.caveat:
        print(f"Test unnormalised score: {mean:.3f} ± {stderr:.3f} on {len(inside):,} rows")
        return {"test/unnormalised_score": mean}
    if isinstance(model.density, JointDensity) and (estimate := model.density.normaliser):
        stderr = math.hypot(stderr, estimate.stderr)
        print(
            f"Normaliser: log E[f] = {estimate.log_value:.4f} ± {estimate.stderr:.4f}, "
            f"from an effective {estimate.effective_size:,.0f} of {estimate.points:,} points"
        )
    print(f"Test NLL: {mean:.3f} ± {stderr:.3f} nats on {len(inside):,} rows")
    return {"test/nll": mean, "test/nll_stderr": stderr}


def _log(experiment: Experiment, metrics: dict[str, float]) -> None:
    for logger in experiment.trainer.loggers:
        logger.log_metrics(metrics, experiment.trainer.global_step)


def finish_density(experiment: Experiment, folder: RunFolder, watchers: Sequence[Periodic]) -> None:
    data: Any = experiment.datamodule
    model = assemble(experiment.model, data)
    model.parameters = {"method": experiment.model.settings.method}
    model_folder.save(model, folder.root)
    for note in model.notes:
        print(note)
    _log(experiment, _test_metrics(model, data))
    for watcher in watchers:
        watcher.report(experiment.trainer, model, data, "final")
        if (value := getattr(watcher, "value", None)) is not None:
            print(
                "There is no AUROC: the test rows have only one kind of label."
                if math.isnan(value)
                else f"Test AUROC: {value:.3f}"
            )
    if model.calibration and (shortfall := model.calibration.shortfall(DEFAULT_RATE)):
        print(f"Scoring will give p-values but no flags by default: {shortfall}.")


def weigh(experiment: Experiment, folder: RunFolder, resume: bool) -> None:
    """Fit or reuse the frozen density, give the rows their weights, and list the suspect labels."""
    data: Any = experiment.datamodule
    settings = experiment.config_init.weights
    saved = RunFolder(Path(settings.reuse)).density if settings.reuse else None
    if resume and (folder.density / store.MANIFEST).exists():
        saved = folder.density
    if settings.kind == "none":
        return
    print(
        f"Reusing the density in {saved}" if saved else f"Fitting the {settings.kind} density",
        flush=True,
    )
    device = experiment.trainer.strategy.root_device
    check = weighting.judge(
        settings,
        data,
        saved,
        folder.density,
        checkpoint=folder.density_checkpoint,
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
    )
    weighting.apply(settings, check, data)
    suspects = weighting.suspects(settings, check, data)
    table_files.write([suspects], folder.suspects)
    size = weighting.effective_size(data.weights)
    print(f"The weights leave an effective {size:,.0f} of {len(data.weights):,} rows.")
    shared = experiment.config_init.wandb.share_data or not data.private
    weight_log.log(experiment.trainer, data, size, suspects if shared else None, folder.plots)


def finish_classifier(experiment: Experiment, folder: RunFolder) -> None:
    data: Any = experiment.datamodule
    module = experiment.model.cpu()
    FittedClassifier(
        data.schema, data.classes, module.networks["averaged"], module.sizes, data.image_source
    ).save(folder.root)
    for note in data.notes:
        print(note)
    inputs, labels = data.test
    if len(labels):
        with torch.no_grad():
            error = error_rate(torch.cat([module(block) for block in inputs.split(2048)]), labels)
        stderr = math.sqrt(error * (1 - error) / len(labels))
        print(
            f"Test error: {error:.2%} ± {stderr:.2%} on {len(labels):,} rows, against their given labels"
        )
        _log(experiment, {"test/error": error})
    if folder.suspects.exists():
        print(f"Suspect labels: {folder.suspects}")


def finish_tracking(experiment: Experiment, folder: RunFolder) -> None:
    print(f"Model: {folder.root}")
    if folder.plots.exists():
        print(f"Plots: {folder.plots}")
    if run := tracking.run_of(experiment.trainer):
        if experiment.config_init.wandb.log_model:
            tracking.log_model(run, folder.root)
        if not run.disabled:
            print(f"W&B:   {f'offline, in {folder.root}/wandb' if run.offline else run.url}")
