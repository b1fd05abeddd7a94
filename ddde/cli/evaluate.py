"""``ddde validate``, ``test`` and ``predict`` on a run's own held-out rows."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from ddde.cli.lightning_cli import Experiment
from ddde.cli.run_folder import RunFolder
from ddde.errors import InputError
from ddde.io import output
from ddde.io.arrow import from_frame
from ddde.io.files import check_destination
from ddde.model import folder as model_folder
from ddde.model import migrations
from ddde.model.fitted import FittedModel
from ddde.model.fitted_classifier import FittedClassifier
from ddde.preparation.learned import Learned
from ddde.training.configs import config_paths
from ddde.training.density_module import Finished
from ddde.training.trainer import lightning_hushed


def _restore(experiment: Experiment, options: Namespace) -> None:
    """Give the module a checkpoint's weights, or the folder's finished model."""
    module = experiment.model
    data = experiment.datamodule
    if experiment.config.ckpt_path:
        data.load_state_dict(experiment.data_state(Path(experiment.config.ckpt_path)))
        return
    if options.folder is None:
        raise InputError("Give a run's folder, or -c CONFIG with --ckpt_path.")
    model: Any
    if experiment.classifies:
        own = module.network.trained if module.network.is_built else None
        model = FittedClassifier.load(options.folder, own)
        module.adopt(model.network)
        learned = Learned(model.schema, images=model.images, classes=model.classes)
    else:
        model = model_folder.load(options.folder, module.own_network)
        module.finished = Finished(model.density, tuple(model.notes))
        learned = Learned(model.schema, model.constraints, model.images)
    data.load_state_dict(migrations.stamped(learned.to_json() | model.fingerprint))


def evaluate(options: Namespace) -> None:
    configs = [RunFolder(options.folder).config] if options.folder else config_paths(options.config)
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
        if path := getattr(experiment.datamodule, "path", None):
            check_destination(getattr(options, "out", None), Path(path))
        _restore(experiment, options)
        run = getattr(experiment.trainer, options.command)
        arguments: dict[str, Any] = {} if options.command == "predict" else {"verbose": False}
        module = experiment.model
        data = experiment.datamodule
        checkpoint = experiment.config.ckpt_path
        outputs = run(module, datamodule=data, ckpt_path=checkpoint, weights_only=True, **arguments)
    if not outputs:
        raise InputError(f"This run has no rows to {options.command} on.")
    if not experiment.classifies and module.density.caveat:
        print(f"Scores are unnormalised, because {module.density.caveat}.", file=sys.stderr)
    if options.command != "predict":
        print("\n".join(f"{name}: {value:.6g}" for name, value in outputs[0].items()))
    elif experiment.classifies:
        labels = [data.prepared.classes[index] for index in torch.cat(outputs).tolist()]
        output.write([from_frame({"prediction": labels})], options.out)
    else:
        name = FittedModel(data.prepared.schema, module.density).density_column
        output.write([from_frame({name: torch.cat(outputs).numpy()})], options.out)
