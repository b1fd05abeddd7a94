"""The W&B run: online for a user who is logged in, otherwise offline, and never a prompt."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger

from ddde.errors import InputError
from ddde.io.files import replacing
from ddde.model import manifest

# The only data settings that say nothing about a user's file.
SHAREABLE_DATA_SETTINGS = ("batch_size", "uniform_size", "steps_per_epoch", "contamination", "seed")
TRAINER_PATHS = ("default_root_dir", "logger", "callbacks", "profiler", "plugins")


@dataclass
class Tracking:
    """W&B settings.

    Args:
        enabled: Whether to log to W&B.
        project: The W&B project: WANDB_PROJECT or "ddde" by default.
        group: The run's group.
        share_data: Also log plots, pictures and column names from your own files.
        log_model: Upload the model, which holds column names, category values and missing-value markers.
    """

    enabled: bool = True
    project: str | None = None
    group: str | None = None
    share_data: bool = False
    log_model: bool = False


def mode() -> str:
    if chosen := os.environ.get("WANDB_MODE"):
        return chosen
    return "online" if wandb.login(prompt=False, verify=False) else "offline"


def run_arguments(tracking: Tracking, folder: Path, private: bool = False) -> dict[str, Any]:
    """Arguments for ``wandb.init``."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    # Console capture and host metadata would upload the printed schema and the command line.
    settings = wandb.Settings(console="off", x_disable_meta=True, disable_git=True, save_code=False)
    if private:
        settings.host = "private"
        settings.x_save_requirements = False
        settings.program = settings.program_abspath = settings.program_relpath = "ddde"
    return {
        "project": tracking.project or os.environ.get("WANDB_PROJECT") or "ddde",
        "group": tracking.group,
        "name": folder.resolve().name,
        # Absolute, because the client's background process keeps the folder that it started in.
        "dir": str(folder.resolve()),
        "mode": mode(),
        "settings": settings,
    }


def logger_for(
    tracking: Tracking, folder: Path, resume: bool, private: bool = False
) -> WandbLogger:
    """A logger whose run id is kept in the folder, so that a resumed run continues it."""
    id_file = folder / "wandb-id"
    # A sweep's agent chooses the id.
    fresh = os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12]
    run_id = id_file.read_text().strip() if resume and id_file.exists() else fresh
    with replacing(id_file) as scratch:
        scratch.write_text(run_id)
    try:
        # A folder is often named after the user's file.
        arguments = run_arguments(tracking, folder, private) | ({"name": None} if private else {})
        run = wandb.init(
            id=run_id,
            resume="allow" if resume else None,
            tags=["resumed"] if resume else None,
            **arguments,
        )
    except (wandb.Error, ValueError) as error:
        raise InputError(
            f"W&B could not start ({str(error)[:200]}). Carry on offline with: "
            f"WANDB_MODE=offline ddde fit -o {folder} --resume"
        ) from error
    run.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(experiment=run, save_dir=folder)


def shareable(config: dict[str, Any], private: bool) -> dict[str, Any]:
    """The config without anything that a user's file put there."""
    if not private:
        return config
    settings = config["data"].get("init_args", {})
    shared = {"data": {key: settings[key] for key in SHAREABLE_DATA_SETTINGS if key in settings}}
    # Folders, and the objects that may be given one.
    for section, keys in (("weights", ("reuse",)), ("trainer", TRAINER_PATHS)):
        if section in config:
            shared[section] = {
                key: value for key, value in config[section].items() if key not in keys
            }
    # The arguments of an own network may name files too.
    shared["model"] = {
        key: value.get("class_path") if isinstance(value, dict) else value
        for key, value in config["model"].items()
    }
    return config | shared


def run_of(trainer: Trainer) -> Any:
    """The trainer's W&B run, on the rank that writes it."""
    loggers = [logger for logger in trainer.loggers if isinstance(logger, WandbLogger)]
    return loggers[0].experiment if loggers and trainer.is_global_zero else None


def log_pictures(trainer: Trainer, pictures: dict[str, Path]) -> None:
    if run := run_of(trainer):
        images = {key: wandb.Image(str(path)) for key, path in pictures.items()}
        run.log(images | {"trainer/global_step": trainer.global_step})


def log_model(run: Any, folder: Path) -> None:
    artifact = wandb.Artifact(f"model-{run.id}", type="model")
    for name in (manifest.MANIFEST, manifest.WEIGHTS):
        artifact.add_file(str(folder / name))
    run.log_artifact(artifact)
