"""``ddde.Imputer``."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ddde.api.table_estimator import TableEstimator
from ddde.errors import InputError
from ddde.io.arrow import distinct
from ddde.tasks.twins import Twins


class Imputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator):  # type: ignore[misc]
    """Fills blanks with :meth:`impute`. It fits the conditionals alone, so it has no density.

    If the fitted table repeats rows, it is kept, to fill a copy from its twin.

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
    ) -> None:
        self.random_state, self.keep = random_state, keep
        self.ignore, self.kinds, self.missing = ignore, kinds, missing

    def fit(self, X: Any, y: Any = None) -> Self:
        from ddde.api.fitting import fit_conditionals

        data = self._data(X, calibrates=False)
        twins = Twins(self._adopt(fit_conditionals(data), data)._values(X))
        self._twins = twins if twins.copied.any() else None
        return self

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
