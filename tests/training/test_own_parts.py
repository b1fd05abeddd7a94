"""What a Lightning user hands over is used, or refused by name."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

import ddde
from ddde.training import ToyDataModule
from ddde.training.objectives import Objective
from tests.networks import Critic, Normal
from tests.samples import BRIEF, shop
from tests.training.loaders import ROWS, fitted, trainer

pytestmark = [
    pytest.mark.conditionals_steps(10),
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
]
TOY = ("-c", "paper/gmm", *BRIEF)


@pytest.mark.parametrize(("name", "make"), [("critic", Critic), ("density", Normal)])
def test_an_own_network_is_trained_and_loads_only_with_its_like(name, make):
    network = make()
    before = next(network.parameters()).clone()
    module = ddde.DDDEModule("paper", **{name: network})
    fitted(module).save_checkpoint("last.ckpt")
    assert module.critic is network
    assert not torch.equal(next(network.parameters()), before)
    model = ddde.from_module(module)
    model.save("model")
    for path in ("model", "last.ckpt"):
        with pytest.raises(ddde.InputError, match=f"own {name}"):
            ddde.load(path)
        blank = make()
        assert ddde.load(path, **{name: blank}).score(ROWS) == pytest.approx(model.score(ROWS))
        assert not torch.equal(next(blank.parameters()), next(network.parameters()))


def test_an_own_objective_optimiser_and_scheduler_are_used():
    class Flat(Objective):
        def __call__(self, module, density, rows, uniform):
            return {"flatness": -density.log_f(rows).square().mean()}

    halving = partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    run = fitted(
        ddde.DDDEModule(
            "paper",
            Flat(),
            hidden=[8],
            optimizer=partial(torch.optim.SGD, lr=0.08),
            scheduler=halving,
        )
    )
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.01)
    assert -0.01 < run.callback_metrics["train/flatness"] < 0


def test_an_own_early_stopping_has_the_last_word():
    def epochs(*callbacks):
        frozen = ddde.DDDEModule("chain", hidden=[4], optimizer=partial(torch.optim.SGD, lr=0.0))
        return fitted(frozen, 9, callbacks=list(callbacks), limit_train_batches=2).current_epoch

    assert (epochs(), epochs(EarlyStopping("val/nll", patience=5))) == (3, 6)
    assert epochs(EarlyStopping("train/standardised_likelihood", mode="max", patience=20)) == 9


@pytest.mark.parametrize(
    ("attempt", "named"),
    [
        (lambda: ddde.DDDEModule(objective="DV"), "objective"),
        (lambda: ddde.DDDEModule("chain", critic=Critic()), "critic"),
        (lambda: ddde.DDDEModule(critic=Critic(), hidden=[3]), "hidden"),
        (lambda: ddde.DDDEModule(optimizer=torch.optim.SGD, learning_rate=0.1), "learning_rate"),
        (lambda: fitted(ddde.DDDEModule("paper", critic=torch.nn.Linear(2, 3))), "critic"),
        (lambda: fitted(ddde.DDDEModule(), callbacks=[WeightAveraging()]), "WeightAveraging"),
        (lambda: trainer().fit(ddde.DDDEModule(), DataLoader([{"x": 1.0}] * 9)), "batch"),
        (lambda: fitted(ddde.WeightedClassifierModule()), "classifier"),
        (lambda: fitted(ddde.DDDEModule(), precision="bf16-true"), "precision"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(attempt, named):
    with pytest.raises(ddde.InputError, match=named):
        attempt()


def test_two_batches_give_no_density():
    module = ddde.DDDEModule("paper", critic=Critic(), separate_batches=True)
    trainer(max_epochs=1).fit(module, ToyDataModule(rows=64))
    with pytest.raises(ddde.InputError, match="separate batches"):
        ddde.from_module(module).score_samples(ROWS)


def test_own_parts_by_class_path(cli):
    Path("own.yaml").write_text(
        "model:\n  hidden: null\n  learning_rate: null\n"
        "  critic: {class_path: tests.networks.Critic, init_args: {width: 5}}\n"
        "  optimizer: {class_path: torch.optim.SGD, init_args: {lr: 0.0123}}\n"
        "trainer:\n  logger: {class_path: CSVLogger, init_args: {save_dir: csv}}\n"
    )
    cli("fit", *TOY, "-c", "own.yaml", "-o", "run", wandb=True)
    cli("fit", "-o", "run", "--resume", "--trainer.max_epochs=3", wandb=True)
    saved = torch.load("run/checkpoints/last.ckpt")
    assert saved["optimizer_states"][0]["param_groups"][0]["lr"] == 0.0123
    assert saved["state_dict"]["network.trained.critic.0.weight"].shape == (5, 2)
    assert "test/nll" in pd.read_csv(next(Path("csv").rglob("metrics.csv")))
    assert list(Path("run").glob("wandb/offline-run-*"))
    assert cli("test", "run").startswith("test/nll")


def test_the_rate_finder_goes_on_past_a_loss_of_zero(tmp_path):
    torch.manual_seed(0)
    tuner = Tuner(trainer(max_epochs=5, default_root_dir=tmp_path))
    module = ddde.DDDEModule("paper", hidden=[32])
    found = tuner.lr_find(module, DataLoader(ROWS, 50), num_training=60)
    assert module.hparams.learning_rate == found.suggestion() > 0
    assert found.results["lr"][-1] > 0.01


def test_lightnings_own_checkpoints_can_be_asked_for(cli):
    best = ("--trainer.callbacks.monitor=val/nll", "--trainer.callbacks.dirpath=best")
    shop().to_csv("shop.csv", index=False)
    cli("fit", "shop.csv", *BRIEF, "--trainer.callbacks+=ModelCheckpoint", *best, "-o", "run")
    [path] = Path("best").glob("*.ckpt")
    np.testing.assert_allclose(
        ddde.load(path).score_samples(shop()), ddde.load("run").score_samples(shop()), atol=1e-4
    )
    saved, whole = (ddde.load(name) for name in ("run", "run/checkpoints/last.ckpt"))
    np.testing.assert_array_equal(
        saved.conditional(shop(), "price").mean(), whole.conditional(shop(), "price").mean()
    )


def test_a_run_that_an_own_callback_stopped_is_not_trained_again_on_resuming(cli):
    shop().to_csv("shop.csv", index=False)
    stop = ("--trainer.callbacks.monitor=val/nll", "--trainer.callbacks.min_delta=99")
    epochs = ("--data.steps_per_epoch=3", "--trainer.max_epochs=9")
    cli("fit", "shop.csv", *epochs, "--trainer.callbacks+=EarlyStopping", *stop, "-o", "run")
    weights = Path("run/weights.safetensors").read_bytes()
    cli("fit", "-o", "run", "--resume")
    assert Path("run/weights.safetensors").read_bytes() == weights


def test_an_own_convolutional_critic_trains_under_soap():
    layers = torch.nn.Conv2d(1, 2, 3), torch.nn.Flatten(), torch.nn.Linear(8, 1)
    before = layers[0].weight.clone()
    images = torch.randn(90, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    module = ddde.DDDEModule(critic=torch.nn.Sequential(*layers))
    trainer(max_epochs=1).fit(module, DataLoader(images, 15))
    assert not torch.equal(layers[0].weight, before)
