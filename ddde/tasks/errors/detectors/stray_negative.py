"""A negative number in a column that has almost none, and whose lower tail stops short of it.

The conditionals miss these where several occur, since each fold learns them from the others.
"""

from collections.abc import Iterator

import numpy as np

from ddde import priors
from ddde.schema.variable_fitting import negative_below
from ddde.schema.variables import Number
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal

MOST_NEGATIVE = 0.02


class StrayNegativeDetector(ErrorDetector):
    def find(self) -> Iterator[Suspect]:
        inspection = self.inspection
        for variable, values in zip(inspection.schema.variables, inspection.values.T, strict=True):
            if not isinstance(variable, Number) or variable.part != "value":
                continue
            known = values[np.isfinite(values)]
            others = known[known >= 0]
            count = len(known) - len(others)
            if not 0 < count <= MOST_NEGATIVE * len(known):
                continue
            if (limit := negative_below(others)) is None:
                continue
            odds = priors.STRAY_NEGATIVE * len(known) / count
            column = self.table.place[variable.column]
            rarity = f"{variable.column} is negative in only {count:,} of {len(known):,} rows"
            for row in np.flatnonzero(values < limit).tolist():
                reason = f"{rarity}; here it is {self.table.quoted(row, column)}"
                proposal = Proposal("negative", reason)
                if others.min() <= -values[row] <= others.max():
                    value = inspection.plain(variable.column, -values[row], row)
                    proposal = Proposal("flipped sign", reason, value, 0.5)
                yield Suspect(row, column, odds, proposal)
