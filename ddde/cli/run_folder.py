"""A run's folder: where things go, and when they may be replaced."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ddde.errors import InputError
from ddde.model import store


@dataclass(frozen=True)
class RunFolder:
    root: Path

    def __post_init__(self) -> None:
        if self.root.is_file():
            raise InputError(f"{self.root} is a file, where a run's folder is expected.")

    @classmethod
    def fresh(cls, name: str) -> "RunFolder":
        """A new folder under ``runs``, made here so that two runs started together cannot share it."""
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for number in count(1):
            root = Path("runs") / (stem if number == 1 else f"{stem}-{number}")
            with suppress(FileExistsError):
                root.mkdir(parents=True)
                break
        return cls(root)

    @property
    def config(self) -> Path:
        return self.root / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoints" / "last.ckpt"

    @property
    def density_checkpoint(self) -> Path:
        return self.root / "checkpoints" / "density.ckpt"

    @property
    def plots(self) -> Path:
        return self.root / "plots"

    @property
    def density(self) -> Path:
        return self.root / "density"

    @property
    def suspects(self) -> Path:
        return self.root / "suspects.csv"

    def refuse_if_used(self) -> None:
        if any(
            path.exists()
            for path in (self.config, self.root / store.MANIFEST, self.root / store.WEIGHTS)
        ):
            raise InputError(
                f"{self.root} already holds a run; add --resume or --overwrite, or choose another -o."
            )

    def require_run(self) -> None:
        if not self.config.is_file():
            raise InputError(f"{self.root} holds no run: there is no config.yaml.")

    def clear(self) -> None:
        """Remove what an earlier run left, except its model, which stays until a new one is whole."""
        stale = [
            self.checkpoint,
            self.density_checkpoint,
            self.suspects,
            self.density / store.MANIFEST,
            *self.plots.glob("contour-*.png"),
        ]
        for path in stale:
            path.unlink(missing_ok=True)
