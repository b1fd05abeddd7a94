"""Running Lightning without its chatter, and from Python without a trace."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from ddde.training.checkpoints import Interrupted, Resumable

# Lightning asks torch to look for GPUs through NVML. Without a driver, Adam then searches the disk
# for that library at every step, which is a fifteenth of a small one.
if not torch.cuda.is_available():
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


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
def fast_arithmetic() -> Iterator[None]:
    """Flush denormal floats: Adam's moments for dead units decay into them and slow a CPU severalfold."""
    was_on = float(torch.tensor(1e-40) * 1.0) == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)


def train_quietly(
    module: LightningModule,
    data: LightningDataModule,
    epochs: int,
    checkpoint: Path | None = None,
    **options: Any,
) -> None:
    """Fit on one device, a GPU if there is one, with no change to random state.

    It writes no file unless given a ``checkpoint`` to keep, and to carry on from if it exists.
    """
    defaults: dict[str, Any] = {
        "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
        "devices": 1,
        "logger": False,
        "callbacks": [Resumable(checkpoint)] if checkpoint else [],
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        # Otherwise a surrounding SLURM or torchrun job would be taken for this fit's cluster.
        "plugins": [LightningEnvironment()],
    }
    gpus = [0] if torch.cuda.is_available() else []
    with lightning_hushed(), fast_arithmetic(), torch.random.fork_rng(devices=gpus):
        trainer = Trainer(max_epochs=epochs, **defaults | options)
        try:
            saved = checkpoint if checkpoint and checkpoint.exists() else None
            trainer.fit(module, datamodule=data, ckpt_path=saved, weights_only=True)
        except Interrupted:
            raise
        except SystemExit:
            # Lightning exits with 0 on SIGTERM, and on Ctrl-C would take a notebook's kernel down.
            raise (SystemExit(143) if trainer.received_sigterm else KeyboardInterrupt()) from None
