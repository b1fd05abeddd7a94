import numpy as np
import pandas as pd

import ddde
from ddde.model.calibration import Calibration, discovery_threshold
from tests.samples import claims, expenses


def test_errors_in_the_history_do_not_hide_their_like():
    history, new = claims(1500)[["kind", "amount", "tax"]], claims(400)[["kind", "amount", "tax"]]
    history.iloc[::33, 1] *= 100
    detector = ddde.AnomalyDetector(0).fit(history)
    wrong = new.assign(amount=100 * new["amount"])
    assert np.mean(detector.predict(wrong) == -1) > 0.97
    assert np.mean(detector.predict(new) == -1) < 0.03
    both = pd.concat([new, wrong])
    np.testing.assert_array_equal(
        detector.decision_function(both) < 0, detector.predict(both) == -1
    )


def test_false_alarms_stay_at_the_rate_with_ties_and_blanks():
    def table(rows, rng):
        level = np.where(rng.random(rows) < 0.15, np.nan, rng.poisson(3, rows))
        return pd.DataFrame(
            {
                "level": level,
                "kind": rng.choice(list("abc"), rows),
                "x": rng.normal(size=rows).round(1),
            }
        )

    p_values = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        model = ddde.AnomalyDetector(seed, method="mixture", critic=False).fit(table(500, rng))
        p_values.append(model._calibration.p_values(model.anomaly_score(table(1500, rng))))
    for rate in (0.01, 0.05):
        each = np.mean(np.array(p_values) <= rate, axis=1)
        assert rate / 3 < each.mean() <= rate + 2.5 * each.std() / np.sqrt(len(each))


def test_p_values_and_discoveries_by_hand():
    np.testing.assert_allclose(
        Calibration.of(np.array([3, 1, 2, 2])).p_values(np.array([0, 2, 2.5, 9])),
        [1, 0.8, 0.4, 0.2],
    )
    assert discovery_threshold(np.array([0.9, 0.01, 0.07, 0.06]), 0.1) == 0.07
    assert discovery_threshold(np.array([0.9, 0.2]), 0.1) == 0


def test_false_discovery_rate(detector):
    rows = expenses(1000, seed=3)
    rows.loc[:99, "amount"] *= 30
    flagged = detector.detect(rows, false_discovery_rate=0.1)["is_anomaly"]
    assert flagged[:100].mean() > 0.95
    assert flagged[100:].sum() / flagged.sum() < 0.2


def test_a_stated_share_of_anomalies_restores_recall():
    rng = np.random.default_rng(0)

    def odd(rows):
        return rng.normal(size=(rows, 4)) * 0.7 + [4, -4, 0, 3]

    history = np.concatenate([rng.normal(size=(4850, 4)), odd(150)])
    naive, told = (
        ddde.AnomalyDetector(0, method="mixture", critic=False, contamination=share).fit(history)
        for share in (0, 0.03)
    )
    assert np.mean(naive.predict(odd(300)) == -1) < 0.5
    assert np.mean(told.predict(odd(300)) == -1) > 0.9
    assert np.mean(told.predict(rng.normal(size=(3000, 4))) == -1) < 0.03


def test_a_tiny_table_scores_but_refuses_a_rate(cli):
    expenses(30, seed=0).to_csv("tiny.csv", index=False)
    cli("fit", "tiny.csv", "-o", "model")
    assert "is_anomaly is blank" in cli("score", "model", "tiny.csv", "-o", "out.csv")
    scored = pd.read_csv("out.csv")
    assert scored["is_anomaly"].isna().all()
    assert np.isfinite(scored["score"]).all()
    assert "needs 99 calibration rows" in cli(
        "score", "model", "tiny.csv", "--false-alarm-rate", 0.01, fails=True
    )
