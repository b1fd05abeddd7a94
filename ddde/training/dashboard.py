"""The project's W&B workspace."""

from typing import Any

from wandb_workspaces import workspaces
from wandb_workspaces.reports import v2 as panels

# Each section's curves, then its pictures.
SECTIONS = {
    "Density": (
        ["train/bound", "train/log_ema", "train/standardised_likelihood", "val/nll"],
        ["contour"],
    ),
    "Optimiser": (["train/learning_rate", "train/gradient_norm"], []),
    "Normaliser": (["normaliser/log_value", "normaliser/stderr", "normaliser/effective_size"], []),
    "Anomalies": (["test/density_auroc", "test/auroc"], ["roc", "scores", "extremes"]),
    "Classifier": (
        ["train/risk", "val/error", "weights/effective_size"],
        ["weights/lowest_images"],
    ),
}


def workspace(entity: str, project: str) -> Any:
    sections = [
        workspaces.Section(
            name=name,
            is_open=True,
            panels=[panels.LinePlot(title=key, x="trainer/global_step", y=[key]) for key in curves]
            + [panels.MediaBrowser(media_keys=[key]) for key in pictures],
        )
        for name, (curves, pictures) in SECTIONS.items()
    ]
    return workspaces.Workspace(entity=entity, project=project, name="DDDE", sections=sections)


def saved(entity: str, project: str, url: str | None) -> str:
    """Update the view at this URL, or else make a new one, and return its URL."""
    fresh = workspace(entity, project)
    if url is None:
        return str(fresh.save().url)
    view = workspaces.Workspace.from_url(url)
    view.sections = fresh.sections
    return str(view.save().url)
