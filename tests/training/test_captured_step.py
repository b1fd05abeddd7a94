"""A captured step takes the steps that an eager one does.

Without a GPU, a graph is imitated by CUDA's rules: recording changes no tensor and may not read one,
Python numbers stay as they were, and a replay works on the recorded tensors.
"""

import signal
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from lightning.pytorch import Callback
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import ddde
from ddde.api import capture_trial, diagnosis
from ddde.training import TableDataModule, ToyDataModule, base_module
from ddde.training.checkpoints import Interrupted
from ddde.training.dependence import DependenceModule, PairsDataModule
from ddde.training.trainer import quiet_trainer, train

aten = torch.ops.aten
READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh}
NETWORKS = ["critic", "chain", "conditionals", "classifier"]


def tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []
        self.overwritten = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.overloadpacket in READING:
            raise RuntimeError(f"{operation} is not permitted while a stream is capturing")
        if operation._schema.is_mutable:
            self.overwritten += [(each, each.clone()) for each in tensors((args, kwargs))]
        result = operation(*args, **kwargs)
        if not operation.is_view:
            outputs = [] if operation._schema.is_mutable else tensors(result)
            # Aliases, so that autograd still takes each gradient for its own.
            self.operations.append((operation, args, kwargs, [each.detach() for each in outputs]))
        return result

    @torch.no_grad()
    def replay(self):
        with _disable_current_modes():
            for operation, args, kwargs, outputs in self.operations:
                for kept, new in zip(outputs, tensors(operation(*args, **kwargs)), strict=False):
                    kept.copy_(new)


@contextmanager
def recording(graph, stream):
    try:
        with torch.random.fork_rng(devices=[]), graph:
            yield
    finally:
        for tensor, before in reversed(graph.overwritten):
            tensor.data.copy_(before)


@pytest.fixture(autouse=True)
def _graphs(monkeypatch):
    if torch.cuda.is_available():
        return
    monkeypatch.setattr(base_module, "GRAPH_DEVICE", "cpu")
    imitated = {"CUDAGraph": Graph, "graph": recording, "stream": nullcontext}
    for name, value in (imitated | {"Stream": Mock, "current_stream": Mock}).items():
        monkeypatch.setattr(torch.cuda, name, value)


@pytest.fixture
def fits():
    diagnosis.orders(600, 0).to_csv("orders.csv", index=False)
    return capture_trial.fits_of(Path("orders.csv"), "kind")


def assert_same_weights(first, second):
    if torch.cuda.is_available():
        # A GPU adds gradients up in no fixed order.
        one, other = (torch.nn.utils.parameters_to_vector(m.trainable()) for m in (first, second))
        assert torch.dist(one, other) < 0.05 * one.norm()
    else:
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


class Stop(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 40:
            signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_captured_fit_ends_like_an_eager_one_even_after_a_stop(fits, network):
    path = Path("last.ckpt")
    eager, data = fits[network](False)
    train(quiet_trainer(2), eager, data)
    with pytest.raises(Interrupted):
        train(quiet_trainer(2, path, [Stop()]), *fits[network](True))
    captured, data = fits[network](True)
    train(quiet_trainer(2, path), captured, data, path)
    assert captured.was_captured and not eager.was_captured
    assert_same_weights(captured, eager)


def test_a_joint_critic_over_a_mixture_of_mixed_columns_is_captured(fits):
    modules = [ddde.DDDEModule("mixture", hidden=[8], capture=each) for each in (True, False)]
    for module in modules:
        train(quiet_trainer(2), module, TableDataModule("orders.csv", steps_per_epoch=8))
    assert modules[0].was_captured
    assert_same_weights(*modules)


def test_the_critic_of_mutual_information_is_captured():
    x, noise = torch.randn(2, 400, 1, generator=torch.Generator().manual_seed(0))
    y = x.square() + noise
    data = PairsDataModule((x[:300], y[:300]), (x[300:], y[300:]), seed=0)
    captured, eager = DependenceModule(data), DependenceModule(data)
    eager.capture = False
    for module in (captured, eager):
        train(quiet_trainer(1), module, data)
    assert captured.was_captured
    assert_same_weights(captured, eager)


class Launches(TorchDispatchMode, Callback):
    """From the tenth step on, counts all that Python launches, and what it reads within a step."""

    count = reads = 0
    is_counting = is_stepping = False

    def on_train_batch_start(self, trainer, *_):
        self.is_counting = trainer.global_step >= 10 and not trainer.is_last_batch
        self.is_stepping = True

    def on_train_batch_end(self, *_):
        self.is_stepping = False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += self.is_counting and not operation.is_view
        is_read = operation.overloadpacket is aten._local_scalar_dense
        self.reads += self.is_counting and self.is_stepping and is_read
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("network", "most"), [("critic", 10), ("chain", 60), ("conditionals", 60), ("classifier", 10)]
)
def test_python_launches_few_operations_and_reads_none(fits, network, most):
    launches = Launches()
    trainer = quiet_trainer(1, callbacks=[launches])
    with launches:
        train(trainer, *fits[network](True))
    assert 0 < launches.count <= most * (trainer.global_step - 11)
    assert launches.reads == 0


def test_a_step_that_cannot_be_captured_runs_eagerly_with_a_note(monkeypatch):
    loss = ddde.DDDEModule.loss

    def reading(self, batch):
        assert batch.rows.sum().item() > 0
        return loss(self, batch)

    monkeypatch.setattr(ddde.DDDEModule, "loss", reading)
    captured, eager = (ddde.DDDEModule("paper", hidden=[8], capture=each) for each in (True, False))
    with pytest.warns(UserWarning, match="goes on eagerly"):
        train(quiet_trainer(1), captured, ToyDataModule(steps_per_epoch=9))
    train(quiet_trainer(1), eager, ToyDataModule(steps_per_epoch=9))
    assert "capture failed" in captured.step_note
    assert_same_weights(captured, eager)


def test_a_subclass_is_never_captured():
    class Own(ddde.DDDEModule):
        pass

    module = Own("paper", hidden=[8])
    train(quiet_trainer(1), module, ToyDataModule(steps_per_epoch=5))
    assert not module.was_captured and "your own parts" in module.step_note


def test_the_doctors_trial_finds_no_difference(fits):
    found = capture_trial.trial(fits["critic"])
    assert found.difference < diagnosis.CAPTURE_TOLERANCE and found.speed > 0
