"""What ``ddde fit`` prints and saves around the training itself."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ddde.cli import fit_photos
from ddde.cli.lightning_cli import Experiment
from ddde.cli.run_folder import RunFolder
from ddde.density.joint import JointDensity
from ddde.io.files import replacing
from ddde.model import folder as model_folder
from ddde.model.calibration import DEFAULT_RATE
from ddde.model.fitted import FittedModel
from ddde.schema.cells import find_column
from ddde.training import tracking
from ddde.training.callbacks import FINAL, Periodic

SHOWN_COLUMNS = 60


def describe(data: Any) -> None:
    """Print what reading had to say, and the schema of a user's table."""
    prepared = data.prepared
    for note in prepared.notes:
        print(note)
    if getattr(data, "path", None) is None or prepared.images:
        return
    summary = prepared.schema.summary()
    if data.label is not None:
        is_label = summary["column"] == find_column(data.label, prepared.schema.kinds)
        summary.loc[is_label, ["kind", "modelled as"]] = "label", ""
    lines = [summary.columns.tolist(), *summary.head(SHOWN_COLUMNS).to_numpy().tolist()]
    width = max(len(line[0]) for line in lines)
    print("\n".join(f"{name:{width}}  {kind:10}  {note}".rstrip() for name, kind, note in lines))
    if len(summary) > SHOWN_COLUMNS:
        print(f"... and {len(summary) - SHOWN_COLUMNS} more columns")
    print("Change these with --ignore COLUMN or --kind COLUMN=KIND.", flush=True)


def _test_metrics(model: FittedModel, data: Any) -> dict[str, float]:
    scores = model.log_density_up_to_constant(data.prepared.test_values)
    inside = scores[np.isfinite(scores)]
    if len(inside) < len(scores):
        print(
            f"{len(scores) - len(inside)} test rows lie outside the box and have zero density; they are left out below."
        )
    if len(inside) < 2:
        return {}
    mean = -inside.mean()
    stderr = inside.std() / math.sqrt(len(inside))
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
    metrics = {"test/nll": mean, "test/nll_stderr": stderr}
    if truth := getattr(data, "truth", None):
        true_nll = -truth.score_samples(data.prepared.test_values).mean()
        print(
            f"True NLL: {true_nll:.3f}, so the KL divergence from the truth is {mean - true_nll:.3f}"
        )
        metrics |= {"test/true_nll": true_nll, "test/kl": mean - true_nll}
    return metrics


def finish_density(
    experiment: Experiment, model: FittedModel, folder: RunFolder, watchers: Sequence[Periodic]
) -> None:
    data: Any = experiment.datamodule
    settings = experiment.model.settings
    model.parameters = {"method": settings.method, "critic": settings.critic != "none"}
    model_folder.save(model, folder.root)
    for note in model.notes[len(data.prepared.notes) :]:
        print(note)
    experiment.log(_test_metrics(model, data))
    for watcher in watchers:
        watcher.report(experiment.trainer, model, data, FINAL)
        if (value := getattr(watcher, "value", None)) is not None:
            experiment.metrics["test/auroc"] = value
            print(
                "There is no AUROC: the test rows have only one kind of label."
                if math.isnan(value)
                else f"Test AUROC: {value:.3f}"
            )
    if model.patches:
        fit_photos.show(experiment, model, watchers[0])
    if model.calibration and (shortfall := model.calibration.shortfall(DEFAULT_RATE)):
        print(f"Scoring will give p-values but no flags by default: {shortfall}.")


def write_metrics(experiment: Experiment, folder: RunFolder) -> None:
    """Save the final metrics. JSON has no NaN, so one that is undefined is null."""
    metrics = {name: float(value) for name, value in experiment.metrics.items()}
    plain = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    with replacing(folder.metrics) as scratch:
        scratch.write_text(json.dumps(plain, indent=2) + "\n")


def finish_tracking(experiment: Experiment, folder: RunFolder) -> None:
    print(f"Model: {folder.root}")
    if folder.plots.exists():
        print(f"Plots: {folder.plots}")
    if run := tracking.run_of(experiment.trainer):
        if experiment.config_init.wandb.log_model:
            tracking.log_model(run, folder.root)
        if not run.disabled:
            print(f"W&B:   {f'offline, in {folder.root}/wandb' if run.offline else run.url}")
