"""``ddde.Imputer``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ddde import devices
from ddde.api.table_estimator import TableEstimator
from ddde.constraints.collection import ConstraintSet
from ddde.errors import InputError
from ddde.io.arrow import distinct
from ddde.model.table_model import TableModel
from ddde.structure import neighbours
from ddde.tasks.impute.imputation import ImputationModel


class Imputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator[TableModel]):  # type: ignore[misc]
    """Fills blanks with :meth:`impute`. It fits the conditionals alone, so it has no density.

    It keeps the fitted rows, or a sample of a large table, as the neighbours of the rows to fill.

    Args:
        keep: Columns whose blanks mean "does not apply", and stay.

    The other arguments are those of :class:`~ddde.DDDE`.
    """

    def __init__(
        self,
        random_state: Any = None,
        *,
        keep: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        kinds: Mapping[str, str] | None = None,
        missing: Sequence[Any] | None = None,
        rules: Any = None,
        device: str = "auto",
    ) -> None:
        self.random_state = random_state
        self.keep = keep
        self.ignore = ignore
        self.kinds = kinds
        self.missing = missing
        self.rules = rules
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        from ddde.api.conditional_fitting import fit_for_filling

        prepared, from_array = self._prepared(X, "cells")
        with devices.using(self.device):
            self._adopt(replace(fit_for_filling(prepared), from_array=from_array))
        model = ImputationModel(self.model_.conditional_model, ConstraintSet(), seed=prepared.seed)
        records = self._imputation(X, model, self.keep)[1].records
        rows = np.arange(len(records))
        self.model_.constraints = ConstraintSet.fit(records, rows).under(
            prepared.constraints.rules, self.model_.schema
        )
        model = replace(super()._imputation_model(), seed=prepared.seed, trained=prepared.train)
        imputation = self._imputation(X, model, None)[1]
        self._pool = imputation.pool(rows[:: len(neighbours.blocks(*imputation.solved.shape))])
        return self

    def _imputation_model(self) -> ImputationModel:
        return replace(super()._imputation_model(), pool=self._pool)

    def transform(self, X: Any) -> Any:
        """X with its blanks filled. It must have the columns that ``fit`` had."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        given = distinct([*map(str, getattr(X, "column_names", getattr(X, "columns", ())))])
        if names is not None and given and given != names.tolist():
            raise InputError(
                "The feature names should match those that were passed during fit, in the same order: "
                f"{', '.join(names[:20])}. Use impute for other columns."
            )
        return self.impute(X, keep=self.keep)
