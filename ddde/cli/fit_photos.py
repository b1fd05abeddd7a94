"""What ``ddde fit`` shows of a model of patches: its strangest photos and, for a labelled set, its AUROC."""

from pathlib import Path
from typing import Any

from ddde.cli.lightning_cli import Experiment
from ddde.io.files import replacing
from ddde.io.images import inspection_sets
from ddde.model.fitted import FittedModel
from ddde.reports import heatmaps
from ddde.tasks.score.job import ScoreJob
from ddde.tasks.score.sources import ImageSource
from ddde.training.callbacks import Periodic

SHOWN = 6
SIDE = 256
SURVEYED = 100


def show(experiment: Experiment, model: FittedModel, watcher: Periodic) -> None:
    """A set's test images only watch: the model is already saved."""
    data: Any = experiment.datamodule
    source = ImageSource(Path(data.path), model.images or {})
    if not inspection_sets.is_labelled(source.folder.root):
        fitted = data.prepared.photos.folder
        source.folder = fitted.only(fitted.readable[:: 1 + len(fitted.paths) // SURVEYED])
    scoring = ScoreJob(model, source, None, None, reports=True)
    for _ in scoring:
        pass
    if scoring.agreement:
        print(*scoring.agreement.lines(), sep="\n")
        experiment.log(
            {f"test/{name}_auroc": value for name, value in scoring.agreement.measures().items()}
        )
    rows = [*scoring.maps][:SHOWN]
    overlays = [
        heatmaps.overlay(model, source.folder.paths[row], scoring.maps[row], True, SIDE)
        for row in rows
    ]
    with replacing(path := watcher.folder / "overlays.png") as scratch:
        heatmaps.sheet(overlays).save(scratch, "PNG")
    watcher.publish(experiment.trainer, data, {"overlays": path})
