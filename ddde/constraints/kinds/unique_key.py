"""An id that no two rows share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.records import Records


@dataclass
class UniqueKey(Constraint):
    """Of the rows that share an id, all but the first violate it."""

    kind = "unique key"

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        for name in records.varying("key"):
            if records.schema.by_name[name].kind == "id":
                yield from cls([name]).accepted(records)

    @property
    def spans_rows(self) -> bool:
        return True

    def holds(self, records: Records) -> Array:
        return ~np.asarray(pd.Series(records[self.target]).duplicated())

    def chance(self, records: Records) -> float:
        """Shuffling tells nothing here. Names and other loose keys repeat in more than 2% of rows."""
        return 0.2

    def describe(self, records: Records) -> str:
        return f"{self.target} is unique"
