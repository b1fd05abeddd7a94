import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy

import ddde
from ddde import devices
from ddde.api import diagnosis
from ddde.cli.lightning_cli import Experiment
from ddde.training.configs import config_path
from tests.samples import BRIEF, shop


@pytest.fixture
def old_card(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "fault_of", lambda index: "no kernel image is available")


def test_an_unusable_card_is_passed_over_with_a_note_unless_it_was_asked_for(cli, old_card):
    shop().to_csv("shop.csv", index=False)
    cli("fit", "shop.csv", "-o", "model", *BRIEF)
    with pytest.warns(UserWarning, match="Using the CPU, since cuda:0 cannot be used: no kernel"):
        assert devices.current() == devices.CPU
    assert "no kernel image" in cli("score", "model", "shop.csv", "--device", "cuda", fails=True)
    assert "no kernel image" in cli("fit", "shop.csv", "--trainer.accelerator", "gpu", fails=True)
    assert "shows 1 GPU" in cli("check", "shop.csv", "--device", "cuda:3", fails=True)
    with pytest.raises(ddde.InputError, match="use auto, cpu"):
        ddde.DDDE(device="tpu").fit(shop())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_card_that_is_only_counted_fails_the_probe():
    assert devices.fault_of(0)


@pytest.mark.parametrize("strategy", ["auto", "ddp", "ddp_find_unused_parameters_true"])
def test_ranks_wait_hours_for_the_first(strategy, monkeypatch):
    made = []
    start = DDPStrategy.__init__
    monkeypatch.setattr(
        DDPStrategy,
        "__init__",
        lambda self, **options: made.append(options) or start(self, **options),
    )
    settings = [
        "--trainer.accelerator=cpu",
        "--trainer.devices=2",
        f"--trainer.strategy={strategy}",
    ]
    Experiment([config_path("paper/gmm")], settings)
    assert made[-1]["timeout"].total_seconds() >= 6 * 3600
    assert made[-1].get("find_unused_parameters", False) == strategy.endswith("true")


def test_the_doctor_reports_a_job_that_fails_or_strays_and_goes_on(cli, monkeypatch):
    def jobs(self):
        yield diagnosis.Job("fit", "NLL", self.table, 1.0)
        yield diagnosis.Job("broken", "error", lambda: 1 / 0, 1.0)
        yield diagnosis.Job("poor", "error", lambda: 0.5, 1.0, (0, 0.1))

    monkeypatch.setattr(diagnosis.Jobs, "__iter__", jobs)
    monkeypatch.setattr(diagnosis.Jobs, "table", lambda self: 3.0)
    monkeypatch.setattr(diagnosis.Jobs, "two_ranks", lambda self, accelerator: 9.0)
    said = cli("doctor", "--device", "cpu", status=3)
    assert "ZeroDivisionError" in said and "outside 0 to 0.1" in said and "from the CPU's 3" in said


@pytest.mark.slow
def test_this_host_passes_the_doctor(cli):
    assert "passes every check" in cli("doctor")
