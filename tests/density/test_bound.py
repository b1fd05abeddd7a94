import math

import pytest
import torch

from ddde.density import bound, normaliser
from ddde.training.module import DDDEModule
from ddde.training.paired import ToyDataModule
from ddde.training.trainer import train_quietly


def logs(*values):
    return torch.tensor(values, dtype=torch.float64).log()


def test_equation_6_by_hand():
    # Data f = 2, 8; uniform f = 1, 3; a = 4: (ln 2 + ln 8) / 2 - 2 / 4 - ln 4 + 1 = 0.5.
    value = bound.linearised_bound(logs(2, 8), bound.log_mean(logs(1, 3)), logs(4))
    assert value.item() == pytest.approx(0.5)


def test_equation_7_by_hand():
    assert bound.moving_average(logs(4), logs(2), 0.9).exp().item() == pytest.approx(3.8)
    assert bound.moving_average(logs(0), logs(2), 0.9).exp().item() == pytest.approx(2)


def test_the_bound_is_tight_only_at_the_true_mean():
    data, mean = logs(2, 8), logs(2)
    values = [bound.linearised_bound(data, mean, logs(a)).item() for a in (1, 2, 4)]
    assert values[1] == pytest.approx(math.log(2))
    assert max(values[0], values[2]) < values[1]


def test_the_critic_keeps_its_gradient_far_below_zero():
    y = torch.tensor([-30.0, -18.0, 0.0, 3.0, -200.0], requires_grad=True)
    log_f = bound.log_elu_plus_one(y, 1e-20)
    assert log_f.tolist() == pytest.approx([-30, -18, 0, math.log(4), math.log(1e-20)], abs=1e-4)
    log_f.sum().backward()
    assert y.grad[:4].tolist() == pytest.approx([1, 1, 1, 0.25], abs=1e-4)


@pytest.mark.parametrize("objective", ["dv", "nwj"])
def test_a_training_step_is_algorithm_1(objective):
    data, module = (
        ToyDataModule(batch_size=8, steps_per_epoch=1),
        DDDEModule("paper", objective, hidden=[8], beta=0.5),
    )
    train_quietly(module, data, 1, limit_val_batches=0)
    rows, uniform = data.train_dataloader().batch(5)
    centre, scale = module.density.input_centre, module.density.input_scale
    critic, before = module.density.critic, module.log_ema.exp()
    f_data, f_uniform = (
        torch.nn.functional.elu(critic((x - centre) / scale)) + 1 for x in (rows, uniform[:, :2])
    )
    average = 0.5 * before + 0.5 * f_uniform.mean()
    a = average if objective == "dv" else torch.ones(1)
    expected = f_data.log().mean() - f_uniform.mean() / a - a.log() + 1
    assert -module.training_step((rows, uniform), 0).item() == pytest.approx(
        expected.item(), abs=1e-5
    )
    assert module.log_ema.exp().item() == pytest.approx(average.item())


def bump(dimension, floor=-math.inf):
    """A normal density of deviation 0.05 in the unit cube, whose mean there is 1."""
    normal = torch.distributions.Normal(0.5, 0.05)

    def log_f(u):
        return normal.log_prob(u).sum(1).double().clamp_min(floor)

    return normaliser.estimate(log_f, dimension, log_f(torch.full((9, dimension), 0.55)), 2**16)


def test_the_normaliser_finds_a_known_mean():
    estimate = bump(2)
    assert estimate.caveat is None
    assert abs(estimate.log_value) < 4 * estimate.stderr + 1e-4 < 0.02


def test_points_that_all_miss_the_data_are_not_trusted_however_well_they_agree():
    estimate = bump(32, floor=-46)
    assert estimate.effective_size > 0.99 * estimate.points
    assert "can resolve" in estimate.caveat
