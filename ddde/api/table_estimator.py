"""What every estimator shares: reading rows, and questions about their cells."""

import html
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ddde import devices
from ddde.api import frames
from ddde.api.inputs import array_cells, checked_array, plain_array, seed_from, whole_chunk
from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.rules import check_columns
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.model.distributions import Distribution, LevelDistribution
from ddde.model.table_model import TableModel
from ddde.preparation.prepared import PreparedTable
from ddde.preparation.table import Purpose, TableOptions, prepare_table
from ddde.schema.cells import find_column, listed
from ddde.schema.inference import Hints
from ddde.schema.reader import Reader, padded
from ddde.structure.splits import MIN_ROWS
from ddde.tasks.conditional import conditional
from ddde.tasks.impute.imputation import FillPolicy, Imputation, ImputationModel
from ddde.tasks.impute.job import rules_audit, with_cells

if TYPE_CHECKING:
    from ddde.constraints.rules.file import Rules

SHOWN_COLUMNS = 60
Model = TypeVar("Model", bound=TableModel)


class TableEstimator(BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """After ``fit``, ``model_`` is the fitted model."""

    random_state: Any
    ignore: Any
    kinds: Any
    missing: Any
    rules: Any
    device: str
    model_: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _array(self, X: Any, reset: bool) -> Array:
        rows = checked_array(
            X,
            ensure_all_finite=False,
            ensure_min_samples=MIN_ROWS if reset else 1,
            estimator=self,
            input_name="X",
        )
        if not reset and rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return rows

    def _prepared(self, X: Any, purpose: Purpose, **options: Any) -> tuple[PreparedTable, bool]:
        """Return the rows to fit, and whether they were an array.

        Outside a detector, an array's columns are all continuous.
        """
        hints = Hints.given(self.ignore, self.kinds, self.missing, None, None)
        cells = from_frame(X)
        from_array = cells is None
        if cells is None:
            cells = array_cells(self._array(X, reset=True))
        if from_array and purpose != "detector":
            hints = replace(hints, otherwise="continuous")
        seed = seed_from(self.random_state)
        chosen = TableOptions(purpose, hints, rules=self.rules, seed=seed, **options)
        return prepare_table(Table.of(cells), chosen), from_array

    def _adopt(self, model: Model) -> Self:
        # A program's model moves to a GPU only if it asks for one.
        self.model_ = (
            model if self.device == devices.AUTO else model.to(devices.resolve(self.device))
        )
        self.n_features_in_ = len(model.schema.kinds)
        self.__dict__.pop("feature_names_in_", None)
        if not model.from_array:
            self.feature_names_in_ = np.array(list(model.schema.kinds), dtype=object)
        return self

    def _table(self, X: Any, partial: bool = False) -> Table:
        """Turn a user's rows into a table. With ``partial``, a frame may have no columns at all."""
        names = list(self.model_.schema.by_name)
        if isinstance(X, pd.DataFrame) and not self.model_.from_array:
            levels = [name for name in X.index.names if name is not None and name not in X]
            X = X.assign(**{str(name): X.index.get_level_values(name) for name in levels})
            X = X.reindex(columns=names[:1]) if partial and not X.shape[1] else X
        cells = None if self.model_.from_array else from_frame(X)
        if cells is None:
            cells = array_cells(self._array(X, reset=False), names)
        return Table.of(cells)

    def _reader(self, X: Any) -> Reader:
        check_is_fitted(self)
        return Reader(self.model_.schema, self._table(X))

    def _under(self, rules: Any) -> Model:
        """Return the model with any rules that one call gives, which must name its own columns."""
        check_is_fitted(self)
        check_columns(rules, self.model_.schema)
        return self.model_.under(rules)

    def _values(self, X: Any) -> Array:
        return self._reader(X).values()

    @property
    def schema_(self) -> pd.DataFrame:
        """Each column's kind, and what is modelled of it."""
        return self.model_.schema.summary()

    @property
    def notes_(self) -> list[str]:
        """What the fit has to say, such as that its critic was dropped."""
        return self.model_.notes

    @property
    def rules_(self) -> "Rules":
        """The rules that were stated for the fit, or else those that it found and that later rows should keep."""
        from ddde.constraints.rules.export import rules_of

        model = self.model_
        return rules_of(model.schema, model.constraints, model.fingerprint.get("rows", 0))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted estimator also shows its columns and its rules."""
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if hasattr(self, "model_") and "text/html" in bundle:
            columns = self.schema_.to_html(index=False, max_rows=SHOWN_COLUMNS)
            bundle["text/html"] += f"{columns}<pre>{html.escape(self.rules_.text)}</pre>"
        return bundle

    def conditional(self, X: Any, column: Any) -> Distribution:
        """The distribution of ``column`` in each row of X, given that row's other cells.

        X's own ``column`` is ignored. Blank cells, and columns that X lacks, count as unknown.
        """
        check_is_fitted(self)
        conditional_model = self.model_.conditional_model
        names = list(self.model_.schema.by_name)
        by_position = isinstance(column, Integral) and str(column) not in names
        name = names[column] if by_position and abs(column + 0.5) < len(names) else str(column)
        name = find_column(name, names)
        if from_frame(X) is None and np.ndim(X) == 2 and np.shape(X)[1] == len(names) - 1:
            X = np.insert(np.array(plain_array(X), float), names.index(name), np.nan, axis=1)
        reader = Reader(
            conditional_model.schema,
            padded(self._table(X, partial=True), conditional_model.schema, name),
        )
        if not reader.count:
            raise InputError("X has no rows.")
        found = conditional(conditional_model, reader.whole(), name)
        if isinstance(found, LevelDistribution) and isinstance(X, pd.DataFrame):
            found.index = X.index
        return found

    def _imputation_model(self) -> ImputationModel:
        """Each row is filled by itself, whatever rows come with it."""
        constraints = [each for each in self.model_.constraints if not each.spans_rows]
        return ImputationModel(
            self.model_.conditional_model,
            ConstraintSet(constraints),
            rules=self.model_.constraints.rules,
        )

    def _imputation(self, X: Any, model: ImputationModel, keep: Any) -> tuple[Reader, Imputation]:
        schema = self.model_.schema
        reader = Reader(schema, padded(self._table(X, partial=True), schema))
        policy = FillPolicy([find_column(name, schema.by_name) for name in listed(keep)])
        return reader, Imputation(model, whole_chunk(reader.table), reader.whole(), policy)

    def impute(self, X: Any, *, keep: Sequence[str] | None = None, rules: Any = None) -> Any:
        """A copy of X with each blank's best guess, and with any modelled column that X lacks.

        Args:
            keep: Columns whose blanks stay.
            rules: Stated rules, in place of the estimator's. A guess that would break one is left out.
        """
        stated = self._under(rules).constraints.rules
        model = replace(self._imputation_model(), rules=stated)
        reader, imputation = self._imputation(X, model, keep)
        new = imputation.cells(imputation.guessed)
        new = {name: values for name, values in new.items() if len(values)}
        written = partial(with_cells, reader, imputation.chunk.cells)
        if audit := rules_audit(model, reader):
            new = audit.allowed(new, written)
        cells = written(new)
        if from_frame(X) is None:
            return frames.as_array(cells)
        changed = {find_column(name, cells.column_names): new[name].index for name in new}
        return frames.like_input(
            X, cells, {name: rows for name, rows in changed.items() if len(rows)}
        )
