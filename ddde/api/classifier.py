"""A fitted classifier, as :func:`ddde.load` and :func:`ddde.from_module` give it."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ddde.api.inputs import array_cells, flat_rows
from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.io.files import locked
from ddde.io.tables import Table
from ddde.model.fitted_classifier import FittedClassifier
from ddde.schema.columns import UNMODELLED
from ddde.schema.reader import Reader


class Classifier:
    """Takes frames by column name, and arrays of the modelled columns in order."""

    def __init__(self, model: FittedClassifier) -> None:
        self.model_ = model
        self.classes_ = np.array(model.classes, dtype=object)

    def predict_proba(self, X: Any) -> Array:
        """p(y | x) for each of ``classes_``, (n, classes)."""
        schema = self.model_.schema
        if (cells := from_frame(X)) is None:
            rows = flat_rows(X)
            names = [column.name for column in schema.columns if column.kind not in UNMODELLED]
            if rows.shape[1] != len(names):
                raise InputError(f"X has {rows.shape[1]} columns; the classifier has {len(names)}.")
            cells = array_cells(rows, names)
        return self.model_.probabilities(Reader(schema, Table.of(cells)).values())

    def predict(self, X: Any) -> Array:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(1)])

    def save(self, path: str | PathLike[str]) -> None:
        with locked(Path(path)):
            self.model_.save(Path(path))
