import pickle

import numpy as np
from sklearn.utils.estimator_checks import check_estimator

import ddde
from tests.samples import expenses


def holed(rows=60):
    table = expenses(rows, seed=2).astype(
        {"kind": "category", "items": "Int64", "member": "boolean"}
    )
    table["booked"], table["paid"] = (
        table[name].dt.tz_localize("Asia/Tokyo") for name in ("booked", "paid")
    )
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.15).set_axis(
        range(rows, 0, -1)
    )


def test_the_imputer_passes_scikit_learns_checks(few_steps):
    results = check_estimator(ddde.Imputer(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_imputer_keeps_frames():
    table = holed(150).drop(columns="order id")
    imputer = pickle.loads(pickle.dumps(ddde.Imputer(0).fit(table)))
    assert imputer.transform(table).dtypes.equals(table.dtypes)
    assert imputer.get_feature_names_out().tolist() == list(table)
