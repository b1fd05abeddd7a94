"""What the density's and the classifier's DataModules share."""

import hashlib
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor

from ddde.errors import InputError


class RowsDataModule(LightningDataModule):
    """Holds its rows as tensors, loaded once.

    Attributes:
        private: Whether the rows are a user's own, and so stay out of W&B.
    """

    private = True
    train: Tensor

    def __init__(self, seed: int | None = None) -> None:
        super().__init__()
        self.seed, self._loaded = seed or 0, False

    def load(self) -> None:
        raise NotImplementedError

    def setup(self, stage: str = "fit") -> None:
        if not self._loaded:
            self.load()
            self._loaded = True

    def state_dict(self) -> dict[str, Any]:
        probe = self.train[:: 1 + len(self.train) // 1000].contiguous().numpy()
        return {"rows": len(self.train), "digest": hashlib.sha256(probe.tobytes()).hexdigest()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict != self.state_dict():
            raise InputError("The data has changed since the checkpoint was saved.")
