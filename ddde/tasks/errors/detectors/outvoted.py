"""A cell that lacks, or differs from, what most rows of its key have, where that is too often so for a constraint.

Several sources' reports of one thing look like this. So do things that truly vary, so the odds are low.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from ddde import priors
from ddde.arrays import Array
from ddde.constraints.consensus import consensus
from ddde.constraints.kinds.functional_dependency import candidates
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import rows_have

DISAGREES = "disagrees with"
LEAST_LIFT = 0.25
# Rows of different keys must seldom agree, and at least this many of one key must.
MOST_BY_CHANCE = 0.05
LEAST_SUPPORT = 4


def _lasting(keys: Array, values: Array) -> Array:
    """Say which rows are in the one unbroken run of their value within their key, as after a change."""
    rows = pd.DataFrame({"key": keys, "value": values})
    turns = rows.groupby("key").cumcount().groupby([keys, values])
    size = turns.transform("size")
    return np.asarray((size > 1) & (turns.transform("max") - turns.transform("min") == size - 1))


class OutvotedDetector(ErrorDetector):
    def _reason(self, row: int, column: int, key: int, support: int, value: object) -> str:
        table = self.table
        rows = rows_have(support, which=f" with {table.columns[key].name} {table.quoted(row, key)}")
        name = table.columns[column].name
        return f"{rows} {name} {table.written(value, column)}; this one has {table.quoted(row, column)}"

    def _targets(self) -> dict[str, list[str]]:
        """Return the fields that follow each key. A field takes the key that accounts for most of its rows."""
        records = self.inspection.records
        computed = [each for each in self.inspection.constraints if each.computes]
        found = candidates(records, LEAST_LIFT) if self.inspection.model is None else []
        found.sort(key=lambda each: -each.lift * np.isfinite(records[each.key]).mean() ** 2)
        best: dict[str, str] = {}
        for each in found:
            # The key must be the coarser of the two, or the cell is merely one of its kinds.
            is_coarser = records.codes(each.key).max() <= records.codes(each.target).max()
            if each.by_chance < MOST_BY_CHANCE and is_coarser:
                best.setdefault(each.target, each.key)
        targets = defaultdict(list)
        for target, key in best.items():
            # What another key determines does not follow this one: a town, its postcode and not its state.
            if not any(each.target == target and each.fields[1:] != [key] for each in computed):
                targets[key].append(target)
        return targets

    def find(self) -> Iterator[Suspect]:
        inspection = self.inspection
        records = inspection.records
        for key, targets in self._targets().items():
            keys = records.codes(key)
            key_column = inspection.columns_of(key)[0]
            for target, found in zip(
                targets, consensus(keys, records.matrix(targets)), strict=True
            ):
                values = records[target]
                column = inspection.columns_of(target)[0]
                suspect = (found.outvoted | np.isnan(values)) & (found.support >= LEAST_SUPPORT)
                suspect &= (found.leading > 0.5) & ~_lasting(keys, values)
                for row in np.flatnonzero(suspect).tolist():
                    support = int(found.support[row])
                    value = inspection.plain(target, values[found.source[row]], row)
                    proposal = Proposal(
                        f"{DISAGREES} {key}",
                        partial(self._reason, row, column, key_column, support, value),
                        value,
                        float(found.leading[row]) * support / (support + 1),
                        others=(key_column,),
                        corroborates=True,
                    )
                    yield Suspect(row, column, priors.OUTVOTED, proposal)
