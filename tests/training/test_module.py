"""The modules under a plain Trainer: the rows that they read, and the model that they give."""

import graphlib
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import grimp
import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.utils.data import DataLoader, TensorDataset

import ddde
from ddde.training import LabelledFilesDataModule, TableDataModule, ToyDataModule
from ddde.training.trainer import quiet_trainer
from tests.samples import shop
from tests.training.loaders import ROWS, fitted, trainer
from tests.training.test_ranks import ENVIRONMENT

pytestmark = [
    pytest.mark.conditionals_steps(10),
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
]


@pytest.mark.parametrize("method", ["auto", "mixture", "paper"])
def test_a_plain_loader_gives_one_model_from_the_module_its_folder_and_its_checkpoint(method):
    module = ddde.DDDEModule(method, hidden=[32, 32], learning_rate=0.005)
    run = fitted(module, 6)
    run.save_checkpoint("last.ckpt")
    ddde.from_module(module).save("model")
    held_out = ROWS[700:].double()
    expected = module(held_out).detach().numpy()
    assert expected.mean() == pytest.approx(
        stats.norm(10, 2).logpdf(held_out).sum(1).mean(), abs=0.15
    )
    tested = run.test(module, DataLoader(held_out, 77), verbose=False)[0]["test/nll"]
    assert tested == pytest.approx(-expected.mean(), abs=1e-4)
    for path in ("model", "last.ckpt"):
        np.testing.assert_allclose(ddde.load(path).score_samples(held_out), expected, atol=1e-4)


def test_a_tables_checkpoint_scores_like_its_model():
    shop().to_csv("shop.csv", index=False)
    module, run = ddde.DDDEModule(), trainer(max_epochs=2)
    run.fit(module, TableDataModule("shop.csv", steps_per_epoch=5))
    run.save_checkpoint("last.ckpt")
    detector = ddde.from_module(module)
    assert isinstance(detector, ddde.AnomalyDetector)
    np.testing.assert_array_equal(
        ddde.load("last.ckpt").score_samples(shop()), detector.score_samples(shop())
    )


@pytest.mark.parametrize("method", ["chain", "mixture", "paper"])
def test_log_prob_has_the_gradient_of_score_samples(method):
    module = ddde.DDDEModule(method, hidden=[16])
    fitted(module, 2)
    model, x = ddde.from_module(module), ROWS[:200].double().requires_grad_()
    (gradient,) = torch.autograd.grad(model.log_prob(x).sum(), x)
    step = np.array([1e-3, 0])
    above, below = (model.score_samples(x.detach().numpy() + side * step) for side in (1, -1))
    assert np.median(abs(gradient[:, 0].numpy() - (above - below) / 2e-3)) < 0.01


def test_a_classifier_gives_probabilities(cli):
    rows = shop(200).assign(heavy=lambda rows: rows["weight"] > 20)
    rows.to_csv("rows.csv", index=False)
    cli(
        "fit",
        "rows.csv",
        "-c",
        "classifier",
        "--label=heavy",
        "--trainer.max_epochs=3",
        "-o",
        "run",
    )
    cli("predict", "run", "rows.csv", "--probabilities", "-o", "out.csv")
    written = pd.read_csv("out.csv")
    assert ((written["probability_True"] > 0.5) == rows["heavy"]).mean() > 0.9
    for path in ("run", "run/checkpoints/last.ckpt"):
        model = ddde.load(path)
        np.testing.assert_allclose(
            model.predict_proba(rows), written[[f"probability_{c}" for c in model.classes_]]
        )


NOTEBOOK = """
import lightning as L, torch, ddde
from torch.utils.data import DataLoader, TensorDataset

def trainer(epochs=2):
    return L.Trainer(accelerator="cpu", devices=2, strategy="ddp_notebook", max_epochs=epochs, logger=False,
                     enable_checkpointing=False, enable_progress_bar=False)

torch.manual_seed(0)
# Always class 0, on 7 rows of which the second rank's three are all class 1.
network = torch.nn.Linear(1, 2)
network.weight.data.zero_(), network.bias.data.copy_(torch.tensor([9.0, 0.0]))
loader, run = DataLoader(TensorDataset(torch.zeros(7, 1), torch.arange(7) % 2), 2), trainer()
run.fit(ddde.WeightedClassifierModule(network), loader, loader)
assert abs(run.callback_metrics["val/error"] - 3 / 7) < 1e-6, run.callback_metrics

# One epoch, so that the last weights are the best ones.
rows, module, run = torch.randn(301, 2), ddde.DDDEModule("chain", hidden=[8]), trainer(1)
run.fit(module, DataLoader(rows[:200], 20), DataLoader(rows[200:], 20))
ddde.from_module(module).save("model")
assert abs(ddde.load("model").score(rows[200:]) + run.callback_metrics["val/nll"]) < 1e-4
"""


def test_ddp_notebook_counts_each_row_once_and_returns_the_model():
    subprocess.run([sys.executable, "-c", NOTEBOOK], env=ENVIRONMENT, check=True, timeout=240)


def test_other_rows_are_read_by_the_schema_that_the_density_was_built_on():
    shop().to_csv("shop.csv", index=False)
    shop().assign(price=lambda rows: rows["price"] + 100).to_csv("dear.csv", index=False)
    module, run = ddde.DDDEModule("chain", hidden=[4]), trainer(max_epochs=1)
    run.fit(module, TableDataModule("shop.csv", steps_per_epoch=3))
    usual, dear = (
        run.test(module, TableDataModule(name), verbose=False)[0]["test/nll"]
        for name in ("shop.csv", "dear.csv")
    )
    assert dear > usual + 5


@pytest.mark.parametrize("limit", [{"max_epochs": 1}, {"max_steps": 9}])
def test_sizing_takes_no_batch_from_training(limit):
    run = trainer(**limit)
    run.fit(
        ddde.DDDEModule("paper", hidden=[4]),
        DataLoader(ROWS, 100, num_workers=1, persistent_workers=True),
    )
    assert run.global_step == 9


def test_an_own_loader_after_a_datamodule_is_not_taken_for_standardised_rows():
    module, run, x = ddde.DDDEModule("paper", hidden=[4]), trainer(max_epochs=1), torch.rand(50, 2)
    run.fit(module, ToyDataModule(rows=64))
    tested = run.test(module, DataLoader(TensorDataset(x, torch.full((50,), 7)), 25), verbose=False)
    assert tested[0]["test/nll"] == pytest.approx(-module(x).mean().item(), abs=1e-4)


def test_a_validation_row_outside_the_box_is_counted_apart():
    run = trainer(max_epochs=1)
    run.fit(
        ddde.DDDEModule("paper", hidden=[4]),
        DataLoader(ROWS, 99),
        DataLoader(torch.cat([ROWS[:9], 99 * ROWS[:1]])),
    )
    assert run.callback_metrics["val/nll"].isfinite()
    assert run.callback_metrics["val/share_outside_box"] == pytest.approx(0.1)


def test_a_fit_that_fails_leaves_a_normalised_model():
    class Stop(L.Callback):
        def on_train_epoch_end(self, *_):
            raise RuntimeError("stop")

    module = ddde.DDDEModule("paper", hidden=[4])
    with pytest.raises(RuntimeError, match="stop"):
        trainer(callbacks=[Stop()]).fit(module, DataLoader(ROWS, 32))
    torch.testing.assert_close(module(ROWS), ddde.from_module(module).log_prob(ROWS))


def test_a_classifier_reads_another_file_by_its_own_schema():
    rows = shop().assign(heavy=lambda rows: rows["weight"] > 20)
    rows.to_csv("all.csv", index=False)
    rows.query("weight > 19").to_csv("some.csv", index=False)
    module, run = (
        ddde.WeightedClassifierModule(hidden=(32,), learning_rate=0.01),
        trainer(max_epochs=4),
    )
    run.fit(module, LabelledFilesDataModule("all.csv", "heavy"))
    assert (
        run.test(module, LabelledFilesDataModule("some.csv", "heavy"), verbose=False)[0][
            "test/error"
        ]
        < 0.15
    )
    assert (ddde.from_module(module).predict(rows) == rows["heavy"].astype(str)).mean() > 0.9


@pytest.mark.parametrize("method", ["auto", "mixture", "paper"])
def test_a_density_computes_on_its_own_device(method, monkeypatch):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    shop().to_csv("shop.csv", index=False)
    module, data = ddde.DDDEModule(method, hidden=[4]), TableDataModule("shop.csv")
    data.setup()
    module.prepare(data)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    module.to("meta")
    for part in filter(None, (*module.network.children(), module.reference)):
        assert part.log_prob(data.prepared.validation.to("meta")).is_meta
    assert torch.float64 not in {each.dtype for each in module.state_dict().values()}


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
def test_a_table_trains_at_any_precision(precision):
    shop().to_csv("shop.csv", index=False)
    module, run = ddde.DDDEModule(), quiet_trainer(2, precision=precision)
    run.fit(module, TableDataModule("shop.csv", steps_per_epoch=10))
    price = ddde.from_module(module).conditional({"weight": 22.0}, "price")
    assert price.mean()[0] == pytest.approx(44, abs=1.5)


def test_a_run_that_has_stopped_improving_goes_on_only_if_told_to():
    frozen = partial(ddde.DDDEModule, "chain", hidden=[4], learning_rate=1e-30)
    run = fitted(frozen(), 9)
    run.save_checkpoint("last.ckpt")
    assert run.current_epoch == 3
    for options, epochs in (({}, 3), ({"min_epochs": 6}, 6)):
        again = trainer(max_epochs=9, **options)
        loaders = DataLoader(ROWS[:700], 32), DataLoader(ROWS[700:], 64)
        again.fit(frozen(), *loaders, ckpt_path="last.ckpt")
        assert again.current_epoch == epochs


@pytest.mark.parametrize("method", ["auto", "mixture", "paper"])
def test_a_second_fit_learns_the_new_rows(method):
    module = ddde.DDDEModule(method, hidden=[32, 32], learning_rate=0.005)
    fitted(module)
    moved = ROWS + 6
    trainer(max_epochs=8).fit(module, DataLoader(moved[:700], 32), DataLoader(moved[700:], 64))
    truth = stats.norm(16, 2).logpdf(moved[700:]).sum(1).mean()
    assert module(moved[700:]).mean().item() == pytest.approx(truth, abs=0.25)


def test_no_files_of_the_training_package_import_each_other():
    graph = grimp.build_graph("ddde", cache_dir=None)
    names = graph.find_descendants("ddde.training")
    imports = {name: graph.find_modules_directly_imported_by(name) & names for name in names}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == names


def test_the_logged_bound_is_the_mean_since_the_last_one():
    class Seen(L.Callback):
        def on_train_batch_end(self, trainer, module, outputs, *_):
            bounds.append(-outputs["loss"].item())

    bounds = []
    run = trainer(max_epochs=1, callbacks=[Seen()], log_every_n_steps=5)
    run.fit(ddde.DDDEModule("paper", hidden=[4]), ToyDataModule(steps_per_epoch=10))
    logged = {name: value.item() for name, value in run.callback_metrics.items()}
    assert logged["train/bound"] == pytest.approx(np.mean(bounds[5:]), abs=1e-6)
    assert logged["train/gradient_norm"] > 0
    assert 0 < logged["train/learning_rate"] <= 1.001e-3


def test_a_fit_without_a_limit_of_epochs_ends_by_early_stopping(cli):
    shop().to_csv("shop.csv", index=False)
    frozen = ("--model.learning_rate=1e-30", "--data.steps_per_epoch=3")
    cli("fit", "shop.csv", *frozen, "--trainer.max_epochs=-1", "-o", "run")
    assert Path("run/metrics.json").exists()
