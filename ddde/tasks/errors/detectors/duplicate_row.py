"""A row that repeats an earlier one, though its values are too rare to meet by chance."""

from collections.abc import Iterator

import numpy as np

from ddde import priors
from ddde.structure import duplicates
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal


class DuplicateRowDetector(ErrorDetector):
    """The finding stands in the row's first id, or else in its first column."""

    conclusive = True

    def find(self) -> Iterator[Suspect]:
        table = self.table
        columns = list(self.inspection.records.arrays.values())
        # Columns depend on each other, so without an id only the rarest rows cannot meet by chance.
        ids = [index for index, column in enumerate(table.columns) if column.kind == "id"]
        repeats = np.flatnonzero(duplicates.copied(columns, () if ids else None) if columns else [])
        if not len(repeats):
            return
        groups = duplicates.groups_of(columns)
        first = np.unique(groups, return_index=True)[1][groups]
        # Where many rows repeat, repeating is what the table does.
        odds = min(priors.DUPLICATE_ROW * len(table) / len(repeats), 4.0)
        for row in repeats.tolist() if odds >= 0.06 else ():
            reason = f"the whole row repeats the one {row - first[row]:,} above it"
            yield Suspect(row, [*ids, 0][0], odds, Proposal("duplicate row", reason), tuple(ids))
