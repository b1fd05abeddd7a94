"""The DataModule for a user's own table."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ddde.errors import InputError
from ddde.io import formats, parquet
from ddde.io.locations import location
from ddde.io.raw_file import File
from ddde.io.tables import Table, open_table
from ddde.preparation.learned import Learned
from ddde.preparation.prepared import PreparedTable
from ddde.preparation.table import TableOptions, prepare_table
from ddde.schema.inference import Hints
from ddde.structure.discovery import Rows, StructureOptions
from ddde.training.paired import PairedDataModule


class TableDataModule(PairedDataModule):
    """Batches of a table. The test rows are those that calibrate a detector.

    Args:
        path: The table. Of a very large one, a uniform sample is fitted.
        ignore: Columns to pass through unmodelled.
        kinds: Columns' kinds, where the inferred one is wrong.
        missing: Further markers of a missing cell.
        decimal: The decimal mark, where the cells leave it open.
        date_order: Whether the day or the month comes first, where the cells leave it open.
        label: A column that marks anomalies. It is used only to log AUROC.
        time_split: The column that orders the rows, in place of the one that is found.
        contamination: The share of anomalies among the rows, to keep out of fit and calibration.
        encoding: Of a text file, in place of the one that is detected.
        sheet: Of a workbook.
        entity: The column that says whose row it is, in place of the one that is found.
        rows: Whether they are independent, ordered or a series, in place of what they show.
        stream: Train on every row of a Parquet table, and not only on the sample that fits in memory.
        table, query: Of a database.
        rules: A rules file. The model keeps it, and rows that break it are not fitted.
    """

    def __init__(
        self,
        path: str | None = None,
        ignore: list[str] | None = None,
        kinds: dict[str, str] | None = None,
        missing: list[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        label: str | None = None,
        time_split: str | None = None,
        contamination: float = 0.0,
        encoding: str | None = None,
        sheet: str | None = None,
        entity: str | None = None,
        rows: Rows = "auto",
        stream: bool = False,
        table: str | None = None,
        query: str | None = None,
        rules: str | None = None,
        **batches: Any,
    ) -> None:
        super().__init__(**batches)
        self.path = path and str(location(path))
        self.open = partial(open_table, encoding=encoding, sheet=sheet, table=table, query=query)
        self.label = label
        self.streams = stream
        self.read_by_one_rank = not stream
        self.options = TableOptions(
            hints=Hints.given(ignore, kinds, missing, decimal, date_order),
            stated=StructureOptions(rows, time_split, entity),
            label=label,
            contamination=contamination,
            rules=rules,
            seed=self.seed,
        )
        # The table of ``path``, if a caller has it open already.
        self.opened: Table | None = None

    def load(self, learned: Learned | None) -> PreparedTable:
        if self.path is None:
            raise InputError("This config needs a table: ddde fit DATA -c CONFIG.")
        options = replace(self.options, stream=self._dataset() if self.streams else None)
        table = self.opened or self.open(location(self.path))
        self.opened = None
        return prepare_table(table, options, learned)

    def _dataset(self) -> parquet.Dataset:
        path = Path(str(self.path))
        if not path.exists() or formats.reader_for(File(path)) is not parquet.read:
            raise InputError(f"{path}: only a Parquet file or folder can be streamed.")
        if self.options.contamination:
            raise InputError(
                "A streamed table cannot be cleaned of contamination; leave one of the two out."
            )
        return parquet.Dataset(path)
