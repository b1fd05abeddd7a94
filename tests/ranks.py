"""A callback, named on the command line, that records what each rank saw."""

import time
from pathlib import Path

import torch
from lightning.pytorch import Callback


class Record(Callback):
    def __init__(self, pause: float = 0.0):
        self.batches, self.pause = [], pause

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.batches.append(tuple(batch))
        Path("training").touch()
        time.sleep(self.pause)

    def on_train_end(self, trainer, pl_module):
        seen = {
            "state": pl_module.state_dict(),
            "batches": self.batches[:2],
            "metrics": dict(trainer.callback_metrics),
        }
        torch.save(seen, f"rank-{trainer.global_rank}.pt")
