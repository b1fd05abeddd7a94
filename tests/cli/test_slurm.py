"""SLURM's environment, imitated: there is no cluster here."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import ddde
from ddde.cli import slurm
from ddde.training.module import DDDEModule
from tests.samples import BRIEF

pytestmark = pytest.mark.conditionals_steps(10)

TOY = ("fit", "-c", "paper/gmm", "--model.hidden=[8]", *BRIEF)


@pytest.fixture(autouse=True)
def _job(monkeypatch):
    for name, value in {
        "NTASKS": 1,
        "JOB_ID": 77,
        "JOB_NAME": "fit",
        "PROCID": 0,
        "LOCALID": 0,
        "NODEID": 0,
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


def test_another_jobs_checkpoint_is_never_picked_up(cli):
    Path("hpc_ckpt_1.ckpt").write_text("would fail to load")
    assert "Test NLL" in cli(*TOY, "-o", "run")
    assert np.isfinite(ddde.DDDE(random_state=0).fit(np.eye(9)).score(np.eye(9)))
    assert "another job's" in cli(*TOY, "-o", ".", fails=True)


@pytest.mark.parametrize("out", [(), ("-o", "runs/named")])
def test_a_warned_job_saves_and_resumes_when_it_is_requeued(cli, monkeypatch, out):
    requeued, steps, step = [], [], DDDEModule.training_step

    def warned(module, batch, batch_idx):
        steps.append(module.global_step)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGUSR1)
        return step(module, batch, batch_idx)

    monkeypatch.setattr(DDDEModule, "training_step", warned)
    monkeypatch.setattr(slurm, "requeue", lambda: requeued.append(True))
    with pytest.raises(SystemExit):
        cli(*TOY, *out)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    cli(*TOY, *out)
    [run] = Path("runs").iterdir()
    assert (requeued, steps) == ([True], list(range(10)))
    assert torch.load(run / "checkpoints/last.ckpt")["global_step"] == 10


def test_a_task_count_that_disagrees_says_what_to_change(cli):
    assert "--ntasks-per-node=2" in cli(*TOY, "--trainer.devices=2", fails=True)
