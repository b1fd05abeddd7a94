"""Classical density estimators with DDDE's interface: fit, score_samples, score and sample."""

from ddde.baselines.gaussian import Gaussian
from ddde.baselines.histogram import Histogram
from ddde.baselines.kde import KDE
from ddde.baselines.mixture import GaussianMixture
from ddde.baselines.univariate import Bernoulli, Exponential

__all__ = ["KDE", "Bernoulli", "Exponential", "Gaussian", "GaussianMixture", "Histogram"]
