import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddde
from ddde.schema.quantiles import Quantiles, exposed
from tests.samples import shop

ROWS = 1200


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


def test_common_values_grids_bounds_and_sentinels_survive():
    rng = np.random.default_rng(0)
    rows = shop(ROWS).assign(
        hours=np.where(rng.random(ROWS) < 0.5, 40, rng.integers(10, 70, ROWS)),
        fare=np.where(
            rng.random(ROWS) < 0.9,
            rng.integers(6, 2000, ROWS) / 2,
            rng.uniform(3, 1000, ROWS).round(2),
        ),
        percent=(100 * rng.beta(2, 0.8, ROWS)).round(3),
        level=np.where(rng.random(ROWS) < 0.15, -200, rng.normal(110, 20, ROWS).round()),
    )
    drawn = fitted(rows).sample(5000)
    assert (drawn["hours"] == 40).mean() == pytest.approx((rows["hours"] == 40).mean(), abs=0.025)
    assert (drawn["fare"] % 0.5 == 0).mean() == pytest.approx(0.9, abs=0.03)
    assert drawn["percent"].between(0, 100).all()
    assert set(drawn["level"][drawn["level"] < 30]) == {-200}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 30)), min_size=3, max_size=40))
def test_quantiles_give_common_values_their_exact_share(pairs):
    values = np.repeat(*np.array(pairs).T).astype(float)
    drawn = Quantiles.of(values)((np.arange(len(values)) + 0.5) / len(values))
    assert (np.diff(drawn) >= 0).all()
    if not exposed(np.sort(values)).all():
        assert values.min() <= drawn.min() <= drawn.max() <= values.max()
    distinct, counts = np.unique(values, return_counts=True)
    common = distinct[counts >= 5]
    # An uncommon value that no others can hide is drawn as the common one beside it.
    outside = (values < common.min(initial=99)) | (values > common.max(initial=-99))
    given_up = exposed(np.sort(values)).sum() + outside.sum()
    for value, count in zip(common, counts[counts >= 5], strict=True):
        assert count <= (drawn == value).sum() <= count + 2 + given_up
