"""PyOD's detectors, kernel contraction matching (KCM) and a Gaussian mixture, as peers."""

import warnings

import numpy as np
from karkcm import KCM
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
    train = scaler.transform(train)
    test = scaler.transform(test)
    if peer == "Gaussian mixture":
        return -GaussianMixture(seed).fit(train).score_samples(test)
    if peer == "KCM":
        detector = KCM(assume_scaled=True, random_state=seed).fit(train)
        return np.asarray(detector.anomaly_score(test))
    detectors = {"kNN": KNN(method="mean"), "IForest": IForest(random_state=seed), "ECOD": ECOD()}
    # ECOD's skewness warns on constant columns.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return detectors[peer].fit(train).decision_function(test)  # type: ignore[no-any-return]
