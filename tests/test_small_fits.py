"""What makes a small fit quick must not change what it learns."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from ddde.density import association
from ddde.density.column_head import ColumnHead, Histogram
from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout
from ddde.density.soap import Soap
from ddde.training.conditionals import PREPARED_TOGETHER, MaskedBatches


def test_links_start_strong_between_dependent_columns_alone():
    generator = torch.Generator().manual_seed(0)
    a, b, noise = torch.randn(3, 2000, generator=generator)
    numbers, level = torch.stack([a, b, a * b, noise], 1), (a.abs() > 1).float()[:, None]
    codes = association.discretised(numbers, level, torch.ones(2000, 5, dtype=torch.bool))
    links = association.starting_links(codes, generator)
    assert links[0, 2] > 1.5 and links[0, 4] > 1.5
    # Independent of each other, but not given their product.
    assert links[0, 1] > 0.8
    assert links[3, [0, 1, 2, 4]].max() < 0.6


@pytest.mark.parametrize("knots", [0, 12])
def test_a_heads_likelihood_is_its_density_or_its_mean_over_a_counts_cell(knots):
    generator = torch.Generator().manual_seed(0)
    histogram = Histogram(torch.linspace(-2, 2, 9).double().expand(2, -1))
    outputs = torch.randn(3, 10 + knots, 2, 50, generator=generator).double()
    head = ColumnHead(outputs, torch.zeros(3, 2, 50), torch.ones(3, 2, 1), histogram, 3)
    x = torch.randn(2, 50, generator=generator).double()
    step, whole = torch.tensor([[0.0], [0.5]]), torch.tensor([[False], [True]])
    found = head.likelihood(histogram.cell_ends(x, step, whole), step, whole)
    torch.testing.assert_close(found[:, 0], head.density(x)[:, 0])
    inside = (torch.arange(4000) + 0.5) / 8000 - 0.25
    mean = sum(head.density(x + shift) for shift in inside.tolist()) / len(inside)
    torch.testing.assert_close(found[:, 1], mean[:, 1], rtol=2e-3, atol=1e-6)


def test_a_masked_batch_follows_from_its_number_and_rows_take_equal_turns():
    rows = torch.stack([torch.arange(64.0), torch.arange(64.0) % 2], 1)
    network = Conditionals(Layout([Feature(), Feature(levels=2)]), [-1, -1], bins=8)
    network.initialise(rows, torch.Generator().manual_seed(0))
    unbroken, resumed, other_rank = (MaskedBatches(network, rows, 7, rank) for rank in (0, 0, 1))
    batches = [unbroken[number] for number in range(PREPARED_TOGETHER + 4)]
    torch.testing.assert_close(resumed[len(batches) - 1], batches[-1], rtol=0, atol=0)
    assert not torch.equal(other_rank[0].targets.ends.x, batches[0].targets.ends.x)
    drawn = torch.cat([batch.targets.ends.x.flatten() for batch in batches[:PREPARED_TOGETHER]])
    assert set(drawn.long().bincount().tolist()) == {len(drawn) // 64}


def test_soap_without_eigenbases_is_adamw():
    target = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
    weights = [torch.ones(4, 3, requires_grad=True) for _ in range(2)]
    options = {"lr": 0.1, "weight_decay": 0.2, "betas": (0.8, 0.96)}
    optimisers = Soap(weights[:1], refresh=0, **options), torch.optim.AdamW(weights[1:], **options)
    for weight, optimiser in zip(weights, optimisers, strict=True):
        for _ in range(20):
            optimiser.zero_grad()
            (weight - target).pow(4).sum().backward()
            optimiser.step()
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-4)


def test_a_quantile_does_not_depend_on_how_many_are_asked_for(detector):
    answer = detector.conditional({"kind": ["rent"]}, "amount")
    levels = np.linspace(0.01, 0.99, 2001)
    together = answer.quantile(levels)[::500, 0]
    np.testing.assert_allclose([answer.quantile(q)[0] for q in levels[::500]], together, rtol=1e-9)
    np.testing.assert_allclose(answer.cdf(together[:, None])[:, 0], levels[::500], atol=1e-7)


FOLDS = """
import os, numpy as np, torch
from ddde.api.fitting import fit_folds
from ddde.schema.schema import Schema
from ddde.training.processes import in_processes

values, found = np.random.default_rng(0).normal(size=(120, 3)), []
for threads in (2, 1):
    torch.set_num_threads(threads)
    # The threads must exist already, since that is when a fork can hang.
    torch.ones(10**6).exp().sum()
    assert (os.getpid() in in_processes([os.getpid] * 2)) == (threads == 1)
    _, askings = fit_folds(Schema.plain(3), values, 3, seed=0, effort=0.1)
    assert torch.get_num_threads() == threads
    found.append([asking.network.state_dict() for asking in askings])
torch.testing.assert_close(*found, rtol=0, atol=0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems fit the folds in turn")
def test_folds_side_by_side_equal_folds_in_turn():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", FOLDS], env=environment, check=True, timeout=120)
