"""A classifier's example weights, in W&B."""

from pathlib import Path
from typing import Any

import pandas as pd
import wandb
from lightning.pytorch import Trainer

from ddde.reports import detection_plots, figures
from ddde.training import tracking

SHOWN = 20


def log(
    trainer: Trainer, data: Any, effective_size: float, suspects: pd.DataFrame | None, plots: Path
) -> None:
    """The histogram and effective size; the lowest-weighted rows only if ``suspects`` may be shared."""
    run = tracking.run_of(trainer)
    if run is None:
        return
    logged = {
        "weights/histogram": wandb.Histogram(data.weights.numpy()),
        "weights/effective_size": effective_size,
    }
    if suspects is not None:
        logged["weights/lowest"] = wandb.Table(
            dataframe=suspects.head(SHOWN).astype("str").fillna("")
        )
    run.log(logged | {"trainer/global_step": 0})
    if suspects is not None and data.image_shape:
        lowest = suspects.head(SHOWN)
        title = "lowest weights, labelled " + " ".join(map(str, lowest["given_label"]))
        figures.save(
            detection_plots.image_rows({title: data.values[lowest.index]}, data.image_shape),
            plots / "lowest.png",
        )
        tracking.log_pictures(trainer, {"weights/lowest_images": plots / "lowest.png"})
