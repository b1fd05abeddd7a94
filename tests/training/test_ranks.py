"""Real processes: two ranks over loopback, signals, kills and resumes."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch

from tests.samples import ROOT, expenses

ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(ROOT),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
RECORD = "--trainer.callbacks=tests.ranks.Record"
CPU = "--trainer.accelerator=cpu"
SHORT = ("--trainer.max_epochs=4", "--data.steps_per_epoch=25")
RUNS = {
    "paper": (
        "-c",
        "paper/gmm",
        "--model.hidden=[32]",
        "--trainer.check_val_every_n_epoch=2",
        *SHORT,
    ),
    "auto": ("table.csv", *SHORT),
    "mixture": ("table.csv", "--model.method=mixture", "--trainer.max_epochs=3"),
    "classifier": (
        "table.csv",
        "-c",
        "classifier",
        "--label=kind",
        "--model.dropout=0.2",
        "--trainer.max_epochs=4",
    ),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def _table():
    expenses(333, seed=0).to_csv("table.csv", index=False)


@contextmanager
def started(*arguments, launcher=()):
    command = [sys.executable, *launcher, "-m", "ddde", "fit", CPU, *map(str, arguments)]
    process = subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def fit(*arguments):
    with started(*arguments) as process:
        assert process.wait(240) == 0


def check_ranks_agree(cli, name):
    first, second = (torch.load(f"rank-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    assert all(first["metrics"][key] == value for key, value in second["metrics"].items())
    (rows, uniform, *_), (other_rows, other_uniform, *_) = first["batches"][0], second["batches"][0]
    assert not (rows[:, None] == other_rows).all(2).any()
    assert name == "auto" or not torch.equal(uniform, other_uniform)
    assert len(list(Path("run").glob("wandb/offline-run-*"))) == 1
    if name in ("paper", "classifier"):
        key, value = re.match(r"(\S+): (\S+)", cli("validate", "run")).groups()
        # During a fit, the normaliser rests on fewer points.
        noise = 4 * float(first["metrics"].get("normaliser/stderr", 0))
        assert first["metrics"][key].item() == pytest.approx(float(value), abs=noise + 1e-6)


@pytest.mark.parametrize("name", ["paper", slow("classifier"), "auto", slow("mixture")])
def test_two_devices(cli, name):
    # 333 rows leave odd numbers of them to validate on.
    table = (
        "table.csv",
        "--model.method=paper",
        "--model.hidden=[32]",
        "--data.batch_size=32",
        *SHORT,
    )
    fit(*(table if name == "paper" else RUNS[name]), "-o", "run", "--trainer.devices=2", RECORD)
    check_ranks_agree(cli, name)


@pytest.mark.slow
def test_two_torchrun_nodes(cli):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def node(rank):
        launcher = (
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            f"--node-rank={rank}",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        )
        return started(*RUNS["paper"], "-o", "run", RECORD, launcher=launcher)

    with node(0) as first, node(1) as second:
        assert (first.wait(240), second.wait(240)) == (0, 0)
    check_ranks_agree(cli, "paper")


@pytest.fixture(scope="session")
def unbroken():
    """The final weights of each run when nothing stops it."""
    return {}


def cases():
    """Twenty of each signal, half of them on two devices."""
    for trial in range(20):
        name, devices = list(RUNS)[trial // 2 % 4], 1 + trial % 2
        for number in (signal.SIGTERM, signal.SIGKILL):
            quick = (trial, number) == (2, signal.SIGTERM)
            yield (pytest.param if quick else slow)(name, devices, number, trial)
    yield slow("auto", 2, signal.SIGINT, 20)


# The unbroken fit must take as many steps in this process as the stopped one does in its own.
@pytest.mark.parametrize(("name", "devices", "number", "trial"), list(cases()))
def test_a_stopped_run_resumes_to_the_same_weights(cli, unbroken, name, devices, number, trial):
    arguments = (*RUNS[name], f"--trainer.devices={devices}")
    if (name, devices) not in unbroken:
        whole = (*arguments, "-o", "whole", "--wandb.enabled=false")
        if devices == 1:
            cli("fit", CPU, *whole)
        else:
            fit(*whole)
        unbroken[name, devices] = Path("whole/weights.safetensors").read_bytes()

    with started(*arguments, "-o", "run", RECORD, "--trainer.callbacks.pause=0.02") as process:
        while not Path("training").exists() and process.poll() is None:
            time.sleep(0.02)
        time.sleep(random.Random(trial + 100 * number).uniform(0, 1.4))
        # A terminal sends Ctrl-C to every rank; a scheduler signals only the first.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        deadline = time.monotonic() + 60
        while _ranks_alive(process.pid):
            assert time.monotonic() < deadline, "a rank hangs"
            time.sleep(0.1)
    assert number == signal.SIGKILL or Path("run/checkpoints/last.ckpt").exists()

    fit("-o", "run", "--resume", "--trainer.callbacks=null")
    assert Path("run/weights.safetensors").read_bytes() == unbroken[name, devices]
    assert len({path.name.split("-")[-1] for path in Path("run").glob("wandb/offline-run-*")}) == 1


def _ranks_alive(group):
    listing = subprocess.run(
        ["ps", "-eo", "pgid=,args="], capture_output=True, text=True, check=True
    ).stdout
    return any(line.split()[0] == str(group) and "-m ddde" in line for line in listing.splitlines())


@pytest.mark.conditionals_steps(10)
def test_resuming_on_changed_data_is_refused(cli):
    cli("fit", *RUNS["auto"], "--trainer.max_epochs=1", "-o", "run")
    weights = Path("run/weights.safetensors").read_bytes()
    expenses(333, seed=1).to_csv("table.csv", index=False)
    assert "data has changed" in cli("fit", "-o", "run", "--resume", fails=True)
    assert Path("run/weights.safetensors").read_bytes() == weights
