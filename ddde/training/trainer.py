"""Running Lightning without its chatter, and from Python without a trace."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from ddde import devices
from ddde.density.row_blocks import fast_arithmetic
from ddde.errors import InputError
from ddde.training.checkpoints import Interrupted, Resumable

TRAINER_DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}


@contextmanager
def lightning_hushed() -> Iterator[None]:
    """Silence Lightning's banners and advice, none of which a user of this package can act on."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\..*|jsonargparse\..*")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _without_gpu_search() -> Iterator[None]:
    """Lightning has torch look for GPUs through NVML. Without a driver, Adam then searches the disk
    for that library at every step, which is a fifteenth of a small one.
    """
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    setting = None if torch.cuda.is_available() else os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.update({} if setting is None else {name: setting})


def on_device(device: torch.device) -> dict[str, Any]:
    """Return the Trainer's arguments for one device."""
    return {"accelerator": device.type, "devices": [device.index] if device.type == "cuda" else 1}


def has_checkpointer(callbacks: Sequence[Any]) -> bool:
    """Lightning refuses such a callback with checkpointing off, and adds its own if there is none."""
    return any(isinstance(each, Checkpoint) for each in callbacks)


def quiet_trainer(
    epochs: int, checkpoint: Path | None = None, callbacks: Sequence[Any] = (), **options: Any
) -> Trainer:
    """Make a Trainer for the current device, that writes no file but the ``checkpoint``."""
    callbacks = [*callbacks, Resumable(checkpoint)] if checkpoint else [*callbacks]
    defaults: dict[str, Any] = TRAINER_DEFAULTS | {
        **on_device(devices.current()),
        "logger": False,
        "callbacks": callbacks,
        "enable_checkpointing": has_checkpointer(callbacks),
        "enable_progress_bar": False,
        # Otherwise a surrounding SLURM or torchrun job would be taken for this fit's cluster.
        "plugins": [LightningEnvironment()],
        "default_root_dir": Path(gettempdir(), f"ddde-{uuid4().hex}"),
    }
    with lightning_hushed():
        return Trainer(max_epochs=epochs, **defaults | options)


def train(
    trainer: Trainer,
    module: LightningModule,
    data: LightningDataModule,
    checkpoint: Path | None = None,
) -> None:
    """Fit with no change to random state, carrying on from the ``checkpoint`` if it exists."""
    saved = checkpoint if checkpoint and checkpoint.exists() else None
    # Under SLURM, Lightning would carry on from any such file, whichever job wrote it.
    stray = next(Path(trainer.default_root_dir).glob("hpc_ckpt_*"), None)
    if stray and SLURMEnvironment.detect() and not saved:
        raise InputError(f"{stray} is another job's checkpoint; move it, or choose another folder.")
    device = trainer.strategy.root_device
    forked = torch.random.fork_rng(devices=[device.index] if device.type == "cuda" else [])
    with lightning_hushed(), fast_arithmetic(), _without_gpu_search(), forked:
        try:
            trainer.fit(module, datamodule=data, ckpt_path=saved, weights_only=True)
        except Interrupted:
            raise
        except SystemExit:
            # Lightning exits with 0 on SIGTERM, and on Ctrl-C would take a notebook's kernel down.
            raise (SystemExit(143) if trainer.received_sigterm else KeyboardInterrupt()) from None


def train_quietly(
    module: LightningModule, data: LightningDataModule, epochs: int, **options: Any
) -> None:
    train(quiet_trainer(epochs, **options), module, data)
