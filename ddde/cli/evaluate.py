"""``ddde validate``, ``test`` and ``predict`` on a run's own held-out rows."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ddde.cli.lightning_cli import Experiment
from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError
from ddde.model import folder as model_folder
from ddde.model.classifier import FittedClassifier
from ddde.model.fitted import FittedModel
from ddde.reports import table_files
from ddde.training.configs import config_path
from ddde.training.quiet import lightning_hushed


def _restore(experiment: Experiment, options: Namespace) -> None:
    """Give the module a checkpoint's weights, or the folder's finished model."""
    module, data = experiment.model, experiment.datamodule
    if experiment.config.ckpt_path:
        experiment.follow(Path(experiment.config.ckpt_path))
        data.setup(options.command)
        return
    if options.folder is None:
        raise InputError("Give a run's folder, or -c CONFIG with --ckpt_path.")
    if experiment.classifies:
        classifier = FittedClassifier.load(
            options.folder, module.networks["trained"] if module.networks else None
        )
        module.adopt(classifier.network)
        schema = classifier.schema
    else:
        model = model_folder.load(options.folder)
        module.conclusion, schema = (model.density, model.notes), model.schema
    experiment.keep_units(schema.spelling.units)
    data.setup(options.command)
    if schema.variables != data.schema.variables:
        raise InputError(
            f"This is not the data that {options.folder} was fitted on; use ddde score for new data."
        )


def evaluate(options: Namespace) -> None:
    configs = [config_path(name) for name in options.config or ()]
    if options.folder:
        RunFolder(options.folder).require_run()
        if configs:
            raise InputError("Give a run's folder or -c CONFIG, not both.")
        configs = [RunFolder(options.folder).config]
    if not configs:
        raise InputError("Give a run's folder, or -c CONFIG with --ckpt_path.")
    if changed := [setting for setting in options.settings if setting.startswith("--model")]:
        raise InputError(f"{changed[0]} cannot change a model that is already fitted.")
    # One device gives every row once and in order, however many trained the model.
    single = [
        "--trainer.devices=1",
        "--trainer.num_nodes=1",
        "--trainer.strategy=auto",
        "--trainer.accelerator=auto",
        "--trainer.limit_val_batches=null",
    ]
    with lightning_hushed():
        experiment = Experiment(configs, [*single, *options.settings])
        _restore(experiment, options)
        run = getattr(experiment.trainer, options.command)
        arguments: dict[str, Any] = {} if options.command == "predict" else {"verbose": False}
        module, data = experiment.model, experiment.datamodule
        outputs = run(
            module,
            datamodule=data,
            ckpt_path=experiment.config.ckpt_path,
            weights_only=True,
            **arguments,
        )
    if not outputs:
        raise InputError(f"This run has no rows to {options.command} on.")
    if not experiment.classifies and module.density.caveat:
        print(f"Scores are unnormalised, because {module.density.caveat}.", file=sys.stderr)
    if options.command != "predict":
        print("\n".join(f"{name}: {value:.6g}" for name, value in outputs[0].items()))
    elif experiment.classifies:
        labels = [data.classes[index] for index in torch.cat(outputs).tolist()]
        table_files.write([pd.DataFrame({"prediction": labels})], options.out)
    else:
        name = FittedModel(data.schema, module.density).density_column
        table_files.write([pd.DataFrame({name: torch.cat(outputs).numpy()})], options.out)
