"""A number that stands in for a missing one, as a recurring 999 far from all other values does."""

from collections.abc import Iterator

import numpy as np

from ddde import priors
from ddde.arrays import Array
from ddde.schema.variables import Number
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal


def placeholders(values: Array) -> Array:
    """Return the repeated values that are further from the bulk than the bulk is wide."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    low, high = np.searchsorted(counts.cumsum() / max(counts.sum(), 1), [0.08, 0.92]).tolist()
    if high - low < 2:
        return distinct[:0]
    while (
        high + 1 < len(distinct)
        and distinct[high + 1] - distinct[high] <= distinct[high] - distinct[low]
    ):
        high += 1
    while low and distinct[low] - distinct[low - 1] <= distinct[high] - distinct[low]:
        low -= 1
    far = (distinct < distinct[low]) | (distinct > distinct[high])
    # Several far values are a tail.
    return np.asarray(distinct[far & (counts >= 3) & ((far & (counts >= 2)).sum() <= 2)])


class PlaceholderDetector(ErrorDetector):
    """Such a value is no placeholder where the rest of its row calls for it."""

    def find(self) -> Iterator[Suspect]:
        inspection = self.inspection
        table = self.table
        for index, variable in enumerate(inspection.schema.variables):
            if not isinstance(variable, Number) or variable.part != "value":
                continue
            values = inspection.values[:, index]
            column = table.place[variable.column]
            rows = np.flatnonzero(np.isin(values, placeholders(values)))
            for own, distribution in inspection.distributions(index, rows, table.masked[rows]):
                found = values[rows[own]]
                half = variable.step / 2
                mass = distribution.cdf(found + half) - distribution.cdf(found - half - 1e-9)
                _, codes, counts = np.unique(values[rows], return_inverse=True, return_counts=True)
                unexplained = (counts[codes][own] / len(values) / (mass + 1e-30)).clip(max=1) ** 2
                for row, share in zip(rows[own].tolist(), unexplained.tolist(), strict=True):
                    cell = table.quoted(row, column)
                    reason = (
                        f"{cell} recurs far from all other values, as a stand-in for a blank does"
                    )
                    proposal = Proposal("placeholder", reason, None, 0.5)
                    yield Suspect(row, column, priors.PLACEHOLDER * share, proposal)
