import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout
from ddde.training.data.batches import BUILT_TOGETHER
from ddde.training.data.masked import MaskedDataModule
from ddde.training.trainer import quiet_trainer


def test_a_masked_batch_follows_from_its_number_and_rows_take_equal_turns():
    rows = torch.stack([torch.arange(64.0), torch.arange(64.0) % 2], 1)
    network = Conditionals(Layout([Feature(), Feature(levels=2)]), [-1, -1], bins=8)
    network.initialise(rows, torch.Generator().manual_seed(0))

    def loader(seed):
        data = MaskedDataModule(SimpleNamespace(train=rows, seed=seed), network, 10)
        data.trainer = quiet_trainer(1)
        return data.train_dataloader()

    unbroken, resumed, other_seed = map(loader, (7, 7, 8))
    batches = [unbroken.batch(number) for number in range(BUILT_TOGETHER + 4)]
    torch.testing.assert_close(resumed.batch(len(batches) - 1), batches[-1], rtol=0, atol=0)
    assert not torch.equal(other_seed.batch(0).targets.ends.x, batches[0].targets.ends.x)
    drawn = torch.cat([batch.targets.ends.x.flatten() for batch in batches[:BUILT_TOGETHER]])
    assert set(drawn.long().bincount().tolist()) == {len(drawn) // 64}


FOLDS = """
import os, numpy as np, torch
from ddde.api.conditional_fitting import fit_folds
from ddde.density.sizing import ConditionalsRecipe
from ddde.schema.schema import Schema
from ddde.training.parallel_fits import in_processes

values, found = np.random.default_rng(0).normal(size=(120, 3)), []
for threads in (2, 1):
    torch.set_num_threads(threads)
    # The threads must exist already, since that is when a fork can hang.
    torch.ones(10**6).exp().sum()
    assert (os.getpid() in in_processes([os.getpid] * 2)) == (threads == 1)
    _, models = fit_folds(Schema.plain(3), values, 3, seed=0, recipe=ConditionalsRecipe(0.1))
    assert torch.get_num_threads() == threads
    found.append([model.network.state_dict() for model in models])
torch.testing.assert_close(*found, rtol=0, atol=0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems fit the folds in turn")
def test_folds_side_by_side_equal_folds_in_turn():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", FOLDS], env=environment, check=True, timeout=120)
