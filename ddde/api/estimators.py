"""``DDDE`` and ``AnomalyDetector``: the scikit-learn face of a fitted model."""

import json
import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin, OutlierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ddde import devices
from ddde.api.inputs import seed_from
from ddde.api.table_estimator import TableEstimator
from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.files import locked
from ddde.model import calibration, folder
from ddde.model.fitted import FittedModel
from ddde.model.log_density import FittedDistribution, LogDensity
from ddde.preparation.table import Purpose
from ddde.schema.cells import ParseOptions
from ddde.schema.columns import NumericColumn
from ddde.structure.discovery import Rows, StructureOptions
from ddde.tasks.sampling.completion import completions
from ddde.tasks.sampling.sampler import Sampler
from ddde.tasks.score import flags
from ddde.tasks.score.row_scorer import RowScorer


class DensityEstimator(TableEstimator[FittedModel]):
    """What the two estimators with a density share."""

    method: Any
    critic: bool
    logger: Any
    _sampler: Sampler | None = None

    def _fit(self, X: Any, purpose: Purpose, **options: Any) -> Self:
        # Imported here, so that loading and scoring never load Lightning.
        from ddde.api.fitting import fit_quietly
        from ddde.training.module import DDDEModule

        module = DDDEModule(self.method, critic="mlp" if self.critic else "none")
        prepared, from_array = self._prepared(X, purpose, **options)
        with devices.using(self.device):
            model = fit_quietly(module, prepared, logger=self.logger or False)
        model.from_array = from_array
        parameters = self.get_params(deep=False) | {
            "logger": None,
            "rules": None,
            "device": devices.AUTO,
        }
        model.parameters = json.loads(json.dumps(parameters, default=lambda _: None))
        return self._adopt(model)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take in later rows, without the earlier ones. An estimator that is not fitted yet is fitted."""
        from ddde.api.updating import update

        if not hasattr(self, "model_"):
            return self.fit(X)  # type: ignore[no-any-return]
        seed = seed_from(self.random_state)
        logger = self.logger or False
        with devices.using(self.device):
            model = update(
                self.model_.to(devices.CPU), self._table(X), ParseOptions(), seed, logger=logger
            )
        return self._adopt(model)

    def score_samples(self, X: Any) -> Array:
        """The normalised log-density of each row, in the data's own units, (n,)."""
        values = self._values(X)
        return self.model_.log_density(values)

    def log_prob(self, x: Tensor) -> Tensor:
        """:meth:`score_samples` for a tensor (n, columns), differentiable in x."""
        check_is_fitted(self)
        self.model_.require_normalised()
        if not all(isinstance(column, NumericColumn) for column in self.model_.schema.columns):
            raise InputError(
                "log_prob needs a model of numbers alone; use score_samples for a table."
            )
        return self.model_.log_prob_up_to_constant(x.flatten(1) if x.ndim > 2 else x)

    def to_module(self) -> LogDensity:
        """Return an ``nn.Module`` from rows (..., columns) in the data's units to log p (...).

        The model must be of numbers alone. The module has its own weights, so it can be moved and exported.
        """
        check_is_fitted(self)
        return LogDensity(self.model_)

    def distribution(self) -> FittedDistribution:
        """Return a ``torch.distributions.Distribution`` over rows, for a model of numbers alone."""
        check_is_fitted(self)
        return FittedDistribution(self.model_)

    def unnormalised_log_score(self, X: Any) -> Array:
        """The log-density up to a constant, for a ``paper`` model that could not be normalised."""
        values = self._values(X)
        return self.model_.log_density_up_to_constant(values)

    def sample(
        self,
        n: int = 1,
        random_state: Any = None,
        *,
        where: Mapping[Any, Any] | None = None,
        given: Any = None,
        rules: Any = None,
    ) -> Any:
        """Draw n rows: a DataFrame if ``fit`` was given a frame, otherwise an array.

        Args:
            where: By column: a value, a range (low, high) in which None is open, or a list of levels.
            given: Partial rows, each of which is completed n times.
            rules: Stated rules, in place of the estimator's.
        """
        model = self._under(rules)
        seed = seed_from(self.random_state if random_state is None else random_state)
        rng = np.random.default_rng([seed, 1])
        if self._sampler is None or self._sampler.model is not model:
            self._sampler = Sampler(model)
        if given is None:
            frame = pd.concat(self._sampler.frames(n, rng, where), ignore_index=True)
        elif where:
            raise InputError("Give where or given, not both; a condition can be a column of given.")
        else:
            parts = completions(
                self._sampler, self._table(given, partial=True), ParseOptions(), n, rng
            )
            frame = pd.concat((part.to_pandas() for part in parts), ignore_index=True)
        if self.model_.from_array:
            return frame.apply(pd.to_numeric).to_numpy(float, na_value=np.nan)
        return frame

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model's files into a folder, for :func:`ddde.load`."""
        check_is_fitted(self)
        with locked(Path(path)):
            folder.save(self.model_, Path(path))


class DDDE(DensityMixin, DensityEstimator):  # type: ignore[misc]
    """A density estimator. An array's columns are continuous; a frame's kinds are inferred.

    Args:
        method: "auto", "chain", "mixture" or "paper".
        random_state: Makes fitting and sampling repeatable.
        critic: False fits the reference alone.
        ignore, kinds, missing: Columns to leave out, columns' kinds, and markers of a blank.
        rules: Stated rules: a file's path, a mapping, or another estimator's ``rules_``.
        device: "cpu", "cuda" or "cuda:N". "auto" trains on a GPU if one works, and answers on the CPU.
        logger: A Lightning logger for the training curves.
    """

    def __init__(
        self,
        method: str = "auto",
        random_state: Any = None,
        *,
        critic: bool = True,
        ignore: Sequence[str] | None = None,
        kinds: Mapping[str, str] | None = None,
        missing: Sequence[Any] | None = None,
        rules: Any = None,
        device: str = "auto",
        logger: Any = None,
    ) -> None:
        self.method = method
        self.critic = critic
        self.random_state = random_state
        self.logger = logger
        self.ignore = ignore
        self.kinds = kinds
        self.missing = missing
        self.rules = rules
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit(X, "density")

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density."""
        return float(self.score_samples(X).mean())


class AnomalyDetector(OutlierMixin, DensityEstimator):  # type: ignore[misc]
    """A density, an anomaly score, and p-values from rows that are held out of the fit.

    Args:
        contamination: The share of anomalies among the rows given to ``fit``.
        time_split, entity: The columns that order the rows and say whose they are, if not those found.
        rows: "independent", "ordered" or "series", in place of what the rows show.

    The other arguments are those of :class:`DDDE`.
    """

    def __init__(
        self,
        random_state: Any = None,
        *,
        method: str = "auto",
        critic: bool = True,
        contamination: float = 0.0,
        time_split: str | None = None,
        entity: str | None = None,
        rows: Rows = "auto",
        ignore: Sequence[str] | None = None,
        kinds: Mapping[str, str] | None = None,
        missing: Sequence[Any] | None = None,
        rules: Any = None,
        device: str = "auto",
        logger: Any = None,
    ) -> None:
        self.method = method
        self.critic = critic
        self.random_state = random_state
        self.logger = logger
        self.ignore = ignore
        self.kinds = kinds
        self.missing = missing
        self.rules = rules
        self.device = device
        self.contamination = contamination
        self.time_split = time_split
        self.entity = entity
        self.rows = rows

    def fit(self, X: Any, y: Any = None) -> Self:
        stated = StructureOptions(self.rows, self.time_split, self.entity)
        return self._fit(X, "detector", stated=stated, contamination=self.contamination)

    def anomaly_score(self, X: Any) -> Array:
        """Higher for stranger rows, (n,)."""
        reader = self._reader(X)
        return RowScorer(self.model_, reader).scores()

    @property
    def _calibration(self) -> calibration.Calibration:
        assert self.model_.calibration is not None
        return self.model_.calibration

    def detect(
        self,
        X: Any,
        false_alarm_rate: float | None = None,
        *,
        false_discovery_rate: float | None = None,
        rules: Any = None,
    ) -> pd.DataFrame:
        """``log_density``, ``score``, ``p_value``, ``is_anomaly``, ``column`` and ``expected``.

        With neither rate given, 1% false alarms if the calibration rows support that; otherwise
        ``is_anomaly`` is blank. ``attrs["notes"]`` says so, and says what in X has drifted.
        Under stated ``rules``, or the estimator's own, a row that breaks one is flagged, and ``broken_rules`` names it.
        """
        reader = self._reader(X)
        scorer = RowScorer(self.model_, reader, rules)
        threshold = flags.threshold(
            self.model_, false_alarm_rate, false_discovery_rate, scorer.scores
        )
        parts = [flags.detect(scorer, scored, threshold) for scored in scorer]
        result = pd.concat(parts, ignore_index=True) if parts[1:] else parts[0]
        result.attrs["notes"] = reader.notes + flags.notes(scorer, threshold)
        return result.set_axis(X.index) if isinstance(X, pd.DataFrame) else result

    def decision_function(self, X: Any) -> Array:
        """Negative for the rows that :meth:`predict` flags at 1%, and lower for stranger ones, (n,)."""
        return -self.anomaly_score(X) - self.offset_

    @property
    def offset_(self) -> float:
        """:meth:`decision_function` is minus :meth:`anomaly_score`, less this."""
        return -float(self._calibration.cut(calibration.DEFAULT_RATE))

    def predict(self, X: Any, false_alarm_rate: float | None = None) -> Array:
        """Return -1 for an anomaly and 1 otherwise, by default at 1% false alarms.

        A model with too few calibration rows for that flags, with a warning, what is stranger than all of them.
        """
        scores = self.anomaly_score(X)
        known = self._calibration
        threshold = known.threshold(false_alarm_rate)
        if threshold is None:
            warnings.warn(
                f"More than 1% are false alarms: {known.shortfall(calibration.DEFAULT_RATE)}.",
                stacklevel=2,
            )
            return np.where(scores > -self.offset_, -1, 1)
        return np.where(known.p_values(scores) <= threshold, -1, 1)


def estimator_of(model: FittedModel, device: str = devices.AUTO) -> DDDE | AnomalyDetector:
    cls = AnomalyDetector if model.calibration else DDDE
    parameters: dict[str, Any] = model.parameters | {"rules": model.rules, "device": device}
    return cls(**parameters)._adopt(model)
