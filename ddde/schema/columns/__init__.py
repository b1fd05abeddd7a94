"""One class for each kind of column, which both parses its cells and formats new ones."""

from ddde.schema.columns.base import MEASURED, UNMODELLED, Column, Kind
from ddde.schema.columns.categorical import BooleanColumn, CategoricalColumn
from ddde.schema.columns.datetime import DatetimeColumn, as_modelled
from ddde.schema.columns.numeric import NumericColumn

__all__ = [
    "MEASURED",
    "UNMODELLED",
    "BooleanColumn",
    "CategoricalColumn",
    "Column",
    "DatetimeColumn",
    "Kind",
    "NumericColumn",
    "as_modelled",
]
