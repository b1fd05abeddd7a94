"""The stages of ``ddde fit`` before and after a classifier's training."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ddde.api import example_weights
from ddde.cli.lightning_cli import Experiment
from ddde.cli.run_folder import RunFolder
from ddde.io import output
from ddde.model.manifest import MANIFEST
from ddde.training import example_weight_logging
from ddde.training.classifier import error_rate
from ddde.training.data.batches import EVALUATED_ROWS


def weigh(experiment: Experiment, folder: RunFolder, resume: bool) -> None:
    """Fit or reuse the frozen density, give the rows their weights, and list the suspect labels."""
    data: Any = experiment.datamodule
    settings = experiment.config_init.weights
    saved = RunFolder(Path(settings.reuse)).density if settings.reuse else None
    if resume and (folder.density / MANIFEST).exists():
        saved = folder.density
    if settings.kind == "none":
        return
    stage = f"Reusing the density in {saved}" if saved else f"Fitting the {settings.kind} density"
    print(stage, flush=True)
    check = example_weights.log_weights(
        settings, data.prepared, saved, folder.density, checkpoint=folder.density_checkpoint
    )
    data.weights = example_weights.weights_of(settings, check, data.prepared)
    suspects = example_weights.suspects(settings, check, data.prepared)
    output.write([suspects], folder.suspects)
    size = example_weights.effective_size(data.weights)
    experiment.metrics["weights/effective_share"] = size / len(data.weights)
    print(f"The weights leave an effective {size:,.0f} of {len(data.weights):,} rows.")
    shared = experiment.config_init.wandb.share_data or not data.private
    example_weight_logging.log(
        experiment.trainer, data, size, suspects if shared else None, folder.plots
    )


@torch.no_grad()
def _error(module: torch.nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> float:
    return error_rate(torch.cat([module(block) for block in inputs.split(EVALUATED_ROWS)]), labels)


def finish(experiment: Experiment, folder: RunFolder) -> None:
    data: Any = experiment.datamodule
    module = experiment.model.cpu()
    replace(module.model(), fingerprint=data.prepared.fingerprint).save(folder.root)
    held_out = {"val": data.prepared.validation, "test": data.prepared.test}
    errors = {
        f"{stage}/error": _error(module, *rows) for stage, rows in held_out.items() if len(rows[1])
    }
    experiment.log(errors)
    if (error := errors.get("test/error")) is not None:
        rows = len(data.prepared.test[1])
        stderr = math.sqrt(error * (1 - error) / rows)
        print(
            f"Test error: {error:.2%} ± {stderr:.2%} on {rows:,} rows, against their given labels"
        )
    if folder.suspects.exists():
        print(f"Suspect labels: {folder.suspects}")
