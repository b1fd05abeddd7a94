"""Returning a module's description from a forked or spawned rank to the user's own process.

Under ``ddp_notebook`` and ``ddp_spawn`` the networks are built in other processes, and Lightning brings
back only their weights. The module that receives those must first be told which networks they belong to.
"""

import os
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import torch
from lightning.pytorch import Trainer


class Handover:
    """A private file, named in the user's process, that the first rank writes and that is read once."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._path = Path(gettempdir(), f"ddde-{uuid4().hex}.pt")

    def is_due(self, trainer: Trainer) -> bool:
        was_launched = trainer.strategy.launcher is not None and os.getpid() != self._process
        return was_launched and trainer.is_global_zero

    def leave(self, description: dict[str, Any]) -> None:
        self._path.touch(0o600)
        torch.save(description, self._path)

    def take(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        description = torch.load(self._path, "cpu", weights_only=True)
        self._path.unlink()
        return dict(description)
