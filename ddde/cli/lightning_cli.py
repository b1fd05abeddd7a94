"""LightningCLI, set up for OmegaConf configs and this project's Trainer defaults."""

import argparse
import json
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import set_parsing_settings
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.strategies import DDPStrategy, StrategyRegistry

from ddde import devices
from ddde.api.example_weights import Weighting
from ddde.api.fitting import default_epochs
from ddde.cli import ranks, slurm
from ddde.errors import InputError
from ddde.io.locations import is_url, location
from ddde.io.tables import STANDARD_INPUT
from ddde.model import migrations
from ddde.training.checkpoints import read_checkpoint
from ddde.training.classifier import WeightedClassifierModule
from ddde.training.labelled_data import LabelledDataModule
from ddde.training.module import DDDEModule
from ddde.training.paired import PairedDataModule
from ddde.training.progress import Progress
from ddde.training.tracking import Tracking
from ddde.training.trainer import TRAINER_DEFAULTS, has_checkpointer, on_device


def as_literal(text: str) -> str:
    """Keep OmegaConf from reading ``${...}`` in a file's or a column's name as a reference."""
    return text.replace("${", "\\${")


def data_settings(settings: dict[str, Any]) -> str:
    """An argument that passes these values to the DataModule exactly as they are."""
    config = json.dumps({"data": {"init_args": settings}}, ensure_ascii=False)
    return "--config=" + config.replace("${", "\\\\${")


def _place(settings: dict[str, Any]) -> None:
    """Settle a Trainer's accelerator by ``--device``, or by whether a GPU works. Apple's lack float64."""
    if settings["accelerator"] == "cpu" and not devices.is_chosen():
        return
    if settings["accelerator"] in ("cuda", "gpu") and not devices.is_chosen():
        devices.resolve("cuda")
    elif settings["accelerator"] == "auto" or devices.is_chosen():
        device = devices.current()
        settings["accelerator"] = device.type
        if devices.is_chosen() and settings["devices"] == 1:
            settings |= on_device(device)


def _patient(name: str) -> DDPStrategy:
    """Make the DDP strategy of this name, with hours for its ranks to wait where it has half of one."""
    options = StrategyRegistry[name]["init_params"] if name in StrategyRegistry else {}
    return DDPStrategy(**options, timeout=timedelta(hours=12))


class Experiment(LightningCLI):
    """A parsed config with its module and DataModule. One with a ``weights`` section is a classifier's."""

    def __init__(
        self, configs: Sequence[Path], settings: Sequence[str], root: Path | None = None
    ) -> None:
        """``root`` is where a fit's files go."""
        self.root = root
        self.metrics: dict[str, float] = {}
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        files = [f"--config={path}" for path in configs]
        try:
            self.classifies = any(
                "weights" in (yaml.safe_load(path.read_bytes()) or {}) for path in configs
            )
            super().__init__(
                WeightedClassifierModule if self.classifies else DDDEModule,
                LabelledDataModule if self.classifies else PairedDataModule,
                save_config_callback=None,
                trainer_defaults=TRAINER_DEFAULTS | ranks.launched_shape(),
                seed_everything_default=0,
                parser_kwargs={"parser_mode": "omegaconf+", "exit_on_error": False},
                subclass_mode_data=True,
                args=[*files, *settings],
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except InputError:
            raise
        except (argparse.ArgumentError, yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"Bad {self._culprit(files, settings)}: {error}") from error

    def _culprit(self, files: list[str], settings: Sequence[str]) -> str:
        """The first of the user's settings at which parsing fails, or else the config."""
        for count in range(len(settings) + 1) if hasattr(self, "parser") else ():
            try:
                self.parser.parse_args([*files, *settings[:count]])
            except (argparse.ArgumentError, yaml.YAMLError, TypeError, ValueError):
                typed = count and not settings[count - 1].startswith("--config")
                return f"setting {settings[count - 1]}" if typed else "config"
        return "config"

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--wandb", type=Tracking, default=Tracking())
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to evaluate.")
        if self.classifies:
            parser.add_argument("--weights", type=Weighting, default=Weighting())

    def before_instantiate_classes(self) -> None:
        data = self.config.data.init_args
        if data.seed is None:
            data.seed = int(self.config.seed_everything)
        for name in ("path", "root", "rules"):
            if data.get(name) and data[name] != STANDARD_INPUT and not is_url(location(data[name])):
                data[name] = str(Path(data[name]).absolute())

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """Make a Trainer without the W&B logger and the callbacks that need a folder; ``ddde fit`` adds those."""
        settings = dict(vars(self.config_init.trainer))
        given = settings["callbacks"] or []
        bar = [Progress()] if settings["enable_progress_bar"] is not False else []
        settings |= {
            "callbacks": [*bar, *(given if isinstance(given, list) else [given])],
            "enable_progress_bar": False,
            "logger": False if settings["logger"] in (None, True) else settings["logger"],
        }
        if has_checkpointer(settings["callbacks"]):
            settings["enable_checkpointing"] = True
        _place(settings)
        if settings["max_epochs"] is None and settings["max_steps"] < 0:
            settings["max_epochs"] = default_epochs(self.model)
        if settings["precision"] not in (None, 32, "32", "32-true", "bf16-mixed"):
            raise InputError("--trainer.precision must be 32-true or bf16-mixed.")
        # Lightning would keep its own files in the working folder, among those of other jobs.
        settings["default_root_dir"] = settings["default_root_dir"] or self.root
        if slurm.launches() and not settings["plugins"]:
            settings["plugins"] = [SLURMEnvironment(auto_requeue=False)]
        try:
            trainer = Trainer(**settings)
            if isinstance(settings["strategy"], str) and type(trainer.strategy) is DDPStrategy:
                # The first rank fits references and densities before it joins the others.
                settings["strategy"] = _patient(settings["strategy"])
                trainer = Trainer(**settings)
            return trainer
        except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
            raise InputError(f"Bad trainer setting: {error}") from error

    def data_state(self, checkpoint: Path) -> dict[str, Any]:
        """What the checkpoint's run learned of its data."""
        return migrations.data_state(
            read_checkpoint(checkpoint), type(self.datamodule).__qualname__
        )

    def log(self, metrics: dict[str, float]) -> None:
        """Send final metrics to the loggers, and keep them for ``metrics.json``."""
        self.metrics |= metrics
        for logger in self.trainer.loggers:
            logger.log_metrics(metrics, self.trainer.global_step)
            logger.save()

    def resolved(self) -> dict[str, Any]:
        """The whole config as plain data."""
        return dict(yaml.safe_load(self.parser.dump(self.config, skip_unset=False)))
