"""A classifier's example weights, in W&B."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import wandb
from lightning.pytorch import Trainer

from ddde.io.arrow import as_text
from ddde.reports import detection_plots, figures
from ddde.training import tracking

SHOWN = 20


def log(
    trainer: Trainer, data: Any, effective_size: float, suspects: pa.Table | None, plots: Path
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
        shown = pa.table([*map(as_text, suspects[:SHOWN].columns)], suspects.column_names)
        logged["weights/lowest"] = wandb.Table(dataframe=shown.to_pandas().fillna(""))
    run.log(logged | {"trainer/global_step": 0})
    if suspects is not None and data.prepared.image_shape:
        lowest = suspects[:SHOWN].to_pandas()
        title = "lowest weights, labelled " + " ".join(map(str, lowest["given_label"]))
        images = {title: data.prepared.values[lowest["row"] - 1]}
        path = plots / "lowest.png"
        figures.save(detection_plots.image_rows(images, data.prepared.image_shape), path)
        tracking.log_pictures(trainer, {"weights/lowest_images": path})
