import numpy as np

from ddde.model.sample_critic import SampleCritic
from ddde.tasks.sampling.resampling import resampled


def parity(rng, count, kept):
    """A level and a number, whose parities agree in this share of the rows."""
    level = rng.integers(4, size=count)
    return (
        np.column_stack(
            [level, 2 * rng.integers(3, size=count) + (level + (rng.random(count) > kept)) % 2]
        )
        * 1.0
    )


def test_the_critic_estimates_the_log_ratio_and_resampling_follows_it():
    rng = np.random.default_rng(0)
    real, drawn = parity(rng, 4000, 0.9), parity(rng, 4000, 0.5)
    log_ratio = SampleCritic.fit(real, np.arange(4000), drawn, [True, False]).log_ratio(drawn)
    agree = drawn.sum(1) % 2 == 0
    np.testing.assert_allclose(
        [log_ratio[agree].mean(), log_ratio[~agree].mean()], np.log([1.8, 0.2]), atol=0.12
    )
    assert abs(agree[resampled(log_ratio, 400, rng)].mean() - 0.9) < 0.04


def test_one_individuals_many_rows_are_neither_stored_nor_favoured():
    rng = np.random.default_rng(0)
    real, drawn = rng.normal(size=(600, 2)), rng.normal(size=(4000, 2))
    real[:40] = 2.5123
    critic = SampleCritic.fit(real, np.arange(600).clip(39), drawn, [False, False])
    near = critic.log_ratio(np.array([[2.5123, 2.5123], [2.6, 2.4], [2.4, 2.6]]))
    assert 2.5123 not in np.ravel(critic.cuts) and np.ptp(near) == 0
