"""A run's folder: where things go, and when they may be replaced."""

import glob
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from ddde.errors import InputError
from ddde.model import manifest

DETECTION_PLOTS = ("roc.png", "scores.png", "extremes.png", "overlays.png")


def _model_in(folder: Path) -> list[Path]:
    return [folder / name for name in (manifest.MANIFEST, manifest.WEIGHTS, manifest.ENTITIES)]


class RunFolder:
    """The paths of a run's files. ``metrics`` is written last, so a run that has it is finished."""

    def __init__(self, root: Path) -> None:
        if root.is_file():
            raise InputError(f"{root} is a file, where a run's folder is expected.")
        self.root = root
        self.job = root / "slurm-job-id"
        self.config = root / "config.yaml"
        self.checkpoint = root / "checkpoints" / "last.ckpt"
        self.density_checkpoint = root / "checkpoints" / "density.ckpt"
        self.metrics = root / "metrics.json"
        self.plots = root / "plots"
        self.density = root / "density"
        self.suspects = root / "suspects.csv"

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

    def _existing(self, classifies: bool) -> set[Path]:
        """The files here of the names that a run of this kind writes."""
        if classifies:
            own = [self.density_checkpoint, self.suspects, self.plots / "lowest.png"]
            own += _model_in(self.density)
        else:
            own = [self.plots / name for name in DETECTION_PLOTS]
            own += self.plots.glob("contour-*.png")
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
            is_data = data and data.exists() and path.exists() and path.samefile(data)
            if path not in earlier or is_data:
                raise InputError(
                    f"This run would replace {path}; move that file, or choose another -o."
                )

    def require_run(self) -> None:
        if self._settings() is None:
            raise InputError(f"{self.root} holds no run: there is no config.yaml that a run wrote.")

    def clear(self, keep_density: bool) -> None:
        """Remove what an earlier run left, except its model, which stays until a new one is whole."""
        kept = {self.config, *_model_in(self.root)}
        if keep_density:
            kept.update(_model_in(self.density))
        for path in self._earlier() - kept:
            path.unlink()
