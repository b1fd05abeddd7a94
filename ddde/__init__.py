"""Deep Data Density Estimation: densities, calibrated anomalies and density-weighted classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.8.0"

# Public names load on first use, so that ``ddde --help`` needs no torch and scoring no Lightning.
_HOMES = {
    "AnomalyDetector": "api.estimators",
    "DDDE": "api.estimators",
    "DDDEModule": "training.module",
    "Imputer": "api.imputer",
    "InputError": "errors",
    "WeightedClassifierModule": "training.classifier",
    "check": "api.checking",
    "density_weights": "api.density_weights",
    "entropy": "api.information",
    "kl_divergence": "api.information",
    "from_module": "api.loading",
    "load": "api.loading",
    "mutual_information": "api.information",
}
__all__ = [*_HOMES, "baselines", "spark"]

if TYPE_CHECKING:
    from ddde import baselines as baselines
    from ddde import spark as spark
    from ddde.api.checking import check as check
    from ddde.api.density_weights import density_weights as density_weights
    from ddde.api.estimators import DDDE as DDDE
    from ddde.api.estimators import AnomalyDetector as AnomalyDetector
    from ddde.api.imputer import Imputer as Imputer
    from ddde.api.information import entropy as entropy
    from ddde.api.information import kl_divergence as kl_divergence
    from ddde.api.information import mutual_information as mutual_information
    from ddde.api.loading import from_module as from_module
    from ddde.api.loading import load as load
    from ddde.errors import InputError as InputError
    from ddde.training.classifier import WeightedClassifierModule as WeightedClassifierModule
    from ddde.training.module import DDDEModule as DDDEModule
else:

    def __getattr__(name: str) -> Any:
        if name in ("baselines", "spark"):
            return import_module(f"ddde.{name}")
        if name in _HOMES:
            return getattr(import_module(f"ddde.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'ddde' has no attribute {name!r}")
