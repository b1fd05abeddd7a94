"""A checkpoint after every epoch, and a clean stop on SIGTERM or Ctrl-C."""

import pickle
import signal
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from ddde.errors import InputError
from ddde.io.files import replacing
from ddde.model import migrations

# Ranks compare their stop flags this often; each comparison waits for every device.
AGREE_EVERY = 10
STOPPED_EARLY = "stopped_early"
# The checkpoint of a table's second stage, which lies beside the first one's.
CONDITIONALS = "conditionals.ckpt"


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if "state_dict" not in saved:
            raise pickle.UnpicklingError
    except (RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged or is not a checkpoint.") from error
    return dict(saved)


def add_to_description(path: Path, more: dict[str, Any]) -> None:
    """Add to what a checkpoint says of its module, if there is such a checkpoint."""
    if not path.exists():
        return
    saved = read_checkpoint(path)
    migrations.upgrade_checkpoint(saved)
    saved["ddde"] |= more
    with replacing(path) as scratch:
        torch.save(saved, scratch)


class Interrupted(SystemExit):
    """The run saved a checkpoint and stopped; the code is 128 plus the signal."""


class Resumable(Checkpoint):
    """Lightning's own handler talks to other ranks mid-step, which can hang. This one sets a flag.

    As a ``Checkpoint`` it runs last, and so saves what the other callbacks did in the same step.
    """

    def __init__(self, path: Path, also: Sequence[int] = ()) -> None:
        self.path = path
        self.also = also
        self.signal = 0
        self._had_stopped = False

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        checkpoint[STOPPED_EARLY] = bool(trainer.should_stop)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        self._had_stopped = checkpoint.get(STOPPED_EARLY, False)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's EarlyStopping would take one more epoch before it stopped the run again.
        trainer.should_stop |= self._had_stopped

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        def note(number: int, frame: FrameType | None) -> None:
            self.signal = number

        # Lightning puts the earlier handlers back when the fit ends.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT, *self.also):
                signal.signal(number, note)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # An epoch's last step stops after its validation instead, which a resumed run would skip.
        mid_epoch = batch_idx + 1 < trainer.num_training_batches
        whole_step = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        due = trainer.world_size == 1 or trainer.global_step % AGREE_EVERY == 0
        if mid_epoch and whole_step and due and (number := self._agreed(trainer)):
            self._save(trainer)
            raise Interrupted(128 + number)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        number = self._agreed(trainer)
        self._save(trainer)
        if number:
            raise Interrupted(128 + number)

    def _agreed(self, trainer: Trainer) -> int:
        if trainer.world_size == 1:
            return self.signal
        flag = torch.tensor(self.signal, device=trainer.strategy.root_device)
        return int(trainer.strategy.all_gather(flag).max())

    def _save(self, trainer: Trainer) -> None:
        with replacing(self.path) if trainer.is_global_zero else nullcontext(self.path) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
        trainer.strategy.barrier()
