import pickle

from sklearn.utils.estimator_checks import check_estimator

import ddde
from tests.samples import holed


def test_the_imputer_passes_scikit_learns_checks(few_steps):
    results = check_estimator(ddde.Imputer(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_imputer_keeps_frames():
    table = holed(150).drop(columns="order id")
    imputer = pickle.loads(pickle.dumps(ddde.Imputer(0).fit(table)))
    assert imputer.transform(table).dtypes.equals(table.dtypes)
    assert imputer.get_feature_names_out().tolist() == list(table)
