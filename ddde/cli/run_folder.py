"""A run's folder: where things go, and when they may be replaced."""

import glob
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from ddde.errors import InputError
from ddde.model import manifest

DETECTION_PLOTS = ("roc.png", "scores.png", "extremes.png", "overlays.png")


def _model_in(folder: Path) -> list[Path]:
    return [folder / name for name in (manifest.MANIFEST, manifest.WEIGHTS, manifest.ENTITIES)]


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

    @classmethod
    def left_by(cls, job: str | None, name: str) -> Path | None:
        """The folder that this SLURM job made under ``runs`` before it was requeued, if it made one."""
        roots = [
            root
            for root in Path("runs").glob(f"{glob.escape(name)}-*")
            if root.is_dir() and cls(root).is_run_of(job)
        ]
        if len(roots) > 1:
            raise InputError(f"This job left several runs named {name}; give each fit its own -o.")
        return roots[0] if roots else None

    def is_run_of(self, job: str | None) -> bool:
        return self.job.is_file() and self.job.read_text() == job

    @property
    def job(self) -> Path:
        return self.root / "slurm-job-id"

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
    def metrics(self) -> Path:
        """It is written last, so a run that has one is finished."""
        return self.root / "metrics.json"

    @property
    def plots(self) -> Path:
        return self.root / "plots"

    @property
    def density(self) -> Path:
        return self.root / "density"

    @property
    def suspects(self) -> Path:
        return self.root / "suspects.csv"

    def _existing(self, classifies: bool) -> set[Path]:
        """The files here of the names that a run of this kind writes."""
        own = (
            [
                self.density_checkpoint,
                self.suspects,
                self.plots / "lowest.png",
                *_model_in(self.density),
            ]
            if classifies
            else [
                *self.plots.glob("contour-*.png"),
                *(self.plots / name for name in DETECTION_PLOTS),
            ]
        )
        common = [
            self.config,
            self.checkpoint,
            self.checkpoint.with_name("conditionals.ckpt"),
            self.metrics,
            self.job,
            self.root / "wandb-id",
            *_model_in(self.root),
        ]
        return {path for path in own + common if path.exists()}

    def _settings(self) -> dict[str, Any] | None:
        """The config, if a run wrote it."""
        with suppress(OSError, yaml.YAMLError):
            config = yaml.safe_load(self.config.read_bytes())
            if isinstance(config, dict) and {"seed_everything", "wandb", "ckpt_path"} <= {*config}:
                return config
        return None

    def _earlier(self) -> set[Path]:
        """The files of the run or the model that is here."""
        files = set()
        model = {*_model_in(self.root)}
        if settings := self._settings():
            files = self._existing("weights" in settings) - model
        return files | model if manifest.holds_model(self.root) else files

    def refuse_if_holds_run(self, overwrite: bool) -> None:
        if self._earlier() and not overwrite:
            raise InputError(
                f"{self.root} already holds a run; add --resume or --overwrite, or choose another -o."
            )

    def refuse_for_update(self, source: Path, overwrite: bool) -> None:
        """Refuse to take the model that ``ddde update`` makes of the one in ``source``."""
        if self.root.exists() and self.root.samefile(source):
            raise InputError(f"An update leaves {source} as it is; choose another -o.")
        if self.config.exists():
            raise InputError(
                f"{self.root} holds a run, whose model belongs to it; choose another -o."
            )
        if manifest.holds_model(self.root) and not overwrite:
            raise InputError(
                f"{self.root} already holds a model; add --overwrite, or choose another -o."
            )

    def refuse_if_used(self, classifies: bool, overwrite: bool, data: Path | None) -> None:
        """``overwrite`` allows replacing an earlier run's files, and never any other, or the data."""
        self.refuse_if_holds_run(overwrite)
        earlier = self._earlier()
        existing = self._existing(classifies)
        for path in sorted(existing | earlier):
            if path not in earlier or (
                data and data.exists() and path.exists() and path.samefile(data)
            ):
                raise InputError(
                    f"This run would replace {path}; move that file, or choose another -o."
                )

    def require_run(self) -> None:
        if self._settings() is None:
            raise InputError(f"{self.root} holds no run: there is no config.yaml that a run wrote.")

    def clear(self, keep_density: bool) -> None:
        """Remove what an earlier run left, except its model, which stays until a new one is whole."""
        kept = {
            self.config,
            *_model_in(self.root),
            *(_model_in(self.density) if keep_density else ()),
        }
        for path in self._earlier() - kept:
            path.unlink()
