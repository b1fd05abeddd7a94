"""A cell that lacks, or differs from, what most rows of its key have, where that is too often so for a constraint.

Several sources' reports of one thing look like this. So do things that truly vary, so the odds are low.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from ddde import priors
from ddde.arrays import Array
from ddde.constraints.kinds.functional_dependency import candidates, vote
from ddde.tasks.errors.detector import ListingDetector, Suspect
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import rows_have

LEAST_LIFT = 0.25
# Rows of different keys must seldom agree, and at least this many of one key must.
MOST_BY_CHANCE = 0.05
LEAST_SUPPORT = 5


def _lasting(keys: Array, values: Array) -> Array:
    """Say which rows are in the one unbroken run of their value within their key, as after a change."""
    rows = pd.DataFrame({"key": keys, "value": values})
    turns = rows.groupby("key").cumcount().groupby([keys, values])
    size = turns.transform("size")
    return np.asarray((size > 1) & (turns.transform("max") - turns.transform("min") == size - 1))


class OutvotedDetector(ListingDetector):
    def _reason(self, row: int, column: int, key: int, support: int, value: object) -> str:
        table = self.table
        rows = rows_have(support, which=f" with {table.columns[key].name} {table.quoted(row, key)}")
        name = table.columns[column].name
        return f"{rows} {name} {table.written(value, column)}; this one has {table.quoted(row, column)}"

    def find(self) -> Iterator[Suspect]:
        inspection = self.inspection
        records = inspection.records
        dependencies = [each for each in inspection.constraints if each.computes]
        best: dict[str, str] = {}
        for each in candidates(records, LEAST_LIFT) if inspection.model is None else ():
            # The key must be the coarser of the two, or the cell is merely one of its kinds.
            if (
                each.by_chance < MOST_BY_CHANCE
                and records.codes(each.key).max() <= records.codes(each.target).max()
            ):
                best.setdefault(each.target, each.key)
        for target, key in best.items():
            # What another key determines does not follow this one: a town, its postcode and not its state.
            if any(each.target == target and each.fields[1:] != [key] for each in dependencies):
                continue
            keys = records.codes(key)
            values = records[target]
            answer, support, own = vote(keys, values)
            outvoted = (
                (support >= LEAST_SUPPORT)
                & (support > own + 1)
                & np.isfinite(answer)
                & ~np.isinf(values)
            )
            column, key_column = (inspection.columns_of(name)[0] for name in (target, key))
            for row in np.flatnonzero(outvoted & ~_lasting(keys, values)).tolist():
                value = inspection.plain(target, answer[row], row)
                reason = partial(self._reason, row, column, key_column, int(support[row]), value)
                share = float(support[row] / (support[row] + own[row] + 1))
                proposal = Proposal(
                    f"disagrees with {key}",
                    reason,
                    value,
                    share,
                    others=(key_column,),
                    corroborates=True,
                )
                yield Suspect(row, column, priors.OUTVOTED, proposal)
