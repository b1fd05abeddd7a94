"""Filling a table of any size, one chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.arrays import Array
from ddde.constraints.rules import audit_of, parsed
from ddde.errors import counted
from ddde.io.arrow import beside
from ddde.io.output import Edit
from ddde.io.tables import Chunk
from ddde.schema import cells, formatting
from ddde.schema.inference import Hints
from ddde.schema.reader import Reader
from ddde.tasks.impute.imputation import FillPolicy, Imputation, ImputationModel

DRAWN_ROWS = 10_000


def written(reader: Reader, name: str, values: pd.Series, table: pa.Table) -> pa.ChunkedArray:
    """Column ``name`` of the table, with the values at their index's positions, in the file's style."""
    column = next(each for each in reader.columns if each.name == name)
    own = cells.find_column(name, table.column_names)
    new = formatting.like_column(column, values, reader.sample.cells[own])
    return formatting.placed(new, values.index, table[own])


def with_cells(reader: Reader, table: pa.Table, new: Mapping[str, pd.Series]) -> pa.Table:
    for name, values in new.items():
        place = table.column_names.index(cells.find_column(name, table.column_names))
        column = written(reader, name, values, table)
        table = table.set_column(place, table.field(place).with_type(column.type), column)
    return table


def rules_audit(model: ImputationModel, reader: Reader) -> Any:
    """Prepare to judge the filled rows by the model's stated rules, if it has any."""
    hints = Hints(parse_options=reader.given)
    return audit_of(parsed(model.rules), reader.sample, hints, reader.schema.columns)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} in {name!r}" for name, count in counts.most_common(8))


@dataclass
class FillJob:
    """Iterating yields the output's chunks, each beside the cells it came from. Then :meth:`summary` has the totals.

    Attributes:
        interval: The coverage of the bounds to add.
        draws: How many drawn copies of each row to give, in place of one with best guesses.
    """

    model: ImputationModel
    reader: Reader
    policy: FillPolicy
    interval: float | None = None
    draws: int | None = None
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    def __post_init__(self) -> None:
        self.missing = Counter[str]()
        self.filled = Counter[str]()
        self.inapplicable = Counter[str]()
        self.unsure = Counter[str]()
        self.forbidden = Counter[str]()
        self.audit = rules_audit(self.model, self.reader)
        for _, parsed_columns in self.reader.parsed_chunks():
            self.missing.update(
                {n: int(np.isnan(p.values).sum()) for n, p in parsed_columns.items()}
            )
        # Every chunk must have the same columns, of the same types, whether it lacks such values or not.
        self.open = [
            name for name, count in self.missing.items() if count and name not in self.policy.keep
        ]

    def _bounds(self, imputation: Imputation, coverage: float) -> dict[str, Any]:
        table = imputation.chunk.cells
        added: dict[str, Any] = {}
        bounds = imputation.bounds(coverage)
        probabilities = imputation.probabilities()
        empty = pa.table([pa.nulls(len(table))] * table.num_columns, table.column_names)
        for name in self.open:
            if name in probabilities:
                shares = probabilities[name].reindex(range(len(table))).round(4)
                added[f"{name}_probability"] = shares
            for side, values in zip(("low", "high"), bounds.get(name, ()), strict=False):
                column = written(self.reader, name, values, empty)
                added[f"{name}_{side}"] = column.to_pandas(types_mapper=pd.ArrowDtype)
        return added

    def _filled(
        self, table: pa.Table, found: Mapping[str, pd.Series], added: dict[str, Any], tallied: Array
    ) -> Edit:
        """Put the new cells into a table. Only the ``tallied`` rows enter the totals."""
        new = {name: found[name] for name in self.open if name in found}
        if self.audit:
            kept = self.audit.allowed(
                new, partial(with_cells, self.reader, table), bool(self.draws)
            )
            for name, values in new.items():
                dropped = values.index.difference(kept[name].index)
                self.forbidden[name] += int(tallied[dropped].sum())
                # A probability is that of the model's own guess.
                if (key := f"{name}_probability") in added:
                    is_own = kept[name].astype(object) == values[kept[name].index].astype(object)
                    added[key] = added[key].where(
                        is_own.reindex(added[key].index, fill_value=False)
                    )
            new = kept
        marks = np.full(len(table), "", object)
        for name, values in new.items():
            marks[values.index] += f"; {name}"
            self.filled[name] += int(tallied[values.index].sum())
        added = {"filled": pd.Series(marks, dtype="str").str[2:]} | added
        return Edit(table, beside(with_cells(self.reader, table, new), pd.DataFrame(added)))

    def _drawn(self, imputation: Imputation, chunk: Chunk, draws: int) -> Iterator[Edit]:
        # A few rows are drawn many times at once.
        count = len(chunk.rows)
        together = max(DRAWN_ROWS // count, 1)
        for first in range(0, draws, together):
            draw, rows = np.divmod(
                np.arange(first * count, min(first + together, draws) * count), count
            )
            new = imputation.cells(imputation.drawn(rows, self.rng), rows)
            added = {"row": chunk.rows[rows] + 1, "draw": draw + 1}
            yield self._filled(chunk.cells.take(rows), new, added, draw == 0)

    def __iter__(self) -> Iterator[Edit]:
        for chunk, parsed_columns in self.reader.parsed_chunks():
            imputation = Imputation(self.model, chunk, parsed_columns, self.policy)
            for index, variable in enumerate(imputation.schema.variables):
                missing = np.isnan(parsed_columns[variable.column].values)
                self.inapplicable[variable.column] += int(
                    imputation.inapplicable[missing, index].sum()
                )
                self.unsure[variable.column] += int(imputation.unsure[missing, index].sum())
            if self.draws:
                yield from self._drawn(imputation, chunk, self.draws)
                continue
            added = self._bounds(imputation, self.interval) if self.interval else {}
            new = imputation.cells(imputation.guessed)
            yield self._filled(chunk.cells, new, added, np.ones(len(chunk.rows), bool))

    def summary(self) -> list[str]:
        filled = +self.filled
        lines = [
            f"Filled {counted(filled.total(), 'cell')}{': ' if filled else ''}{_listed(filled)}."
        ]
        unlikely = (
            f"no value has a probability of {self.policy.min_probability:g} (--min-probability)"
        )
        for why, counts in (
            (", since the other columns say that no value applies", +self.inapplicable),
            (", since the likeliest value would break a stated rule", +self.forbidden),
            (f", since {unlikely}", +self.unsure),
            ("", self.missing - self.filled - self.inapplicable - self.unsure - self.forbidden),
        ):
            lines += [f"Left blank{why}: {_listed(counts)}."] if counts else []
        kinds = self.reader.schema.kinds
        passed = [name for name in kinds if name not in self.missing and kinds[name] != "ignore"]
        lines += [f"Not modelled, so never filled: {', '.join(passed[:8])}."] if passed else []
        return [*lines, *self.reader.notes]
