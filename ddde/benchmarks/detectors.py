"""PyOD's detectors and a Gaussian mixture, as peers."""

import warnings

from pyod.models.ecod import ECOD
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from sklearn.preprocessing import StandardScaler

from ddde.arrays import Array
from ddde.baselines import GaussianMixture

PEERS = ("kNN", "IForest", "ECOD", "Gaussian mixture")


def peer_scores(peer: str, train: Array, test: Array, seed: int) -> Array:
    """Anomaly scores, on features standardised by the training rows."""
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    if peer == "Gaussian mixture":
        return -GaussianMixture(seed).fit(train).score_samples(test)
    detectors = {"kNN": KNN(method="mean"), "IForest": IForest(random_state=seed), "ECOD": ECOD()}
    # ECOD's skewness warns on constant columns.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return detectors[peer].fit(train).decision_function(test)  # type: ignore[no-any-return]
