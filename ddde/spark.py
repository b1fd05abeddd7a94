"""Scoring a Spark DataFrame. Each executor's Python process loads the model once."""

import hashlib
import os
from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ddde.errors import InputError
from ddde.io.tables import Chunk, Table
from ddde.model import folder as model_folder
from ddde.model.fitted import FittedModel
from ddde.model.manifest import ENTITIES, MANIFEST, PENDING, PENDING_ENTITIES, WEIGHTS
from ddde.schema.cells import ParseOptions
from ddde.schema.columns import Column
from ddde.schema.reader import SURVEYED_CELLS, Reader
from ddde.schema.structure import Structure
from ddde.structure.row_index import RowIndexer
from ddde.tasks.score import flags
from ddde.tasks.score.drift import Drift
from ddde.tasks.score.row_scorer import RowScorer

ORDER = "__ddde_order"
KEY = "__ddde_key"
# The columns that follow the density's. Any other is a double.
ADDED = ("score", "p_value", "is_anomaly", "column", "expected")
ARROW_TYPES = {
    "is_anomaly": "bool",
    "column": "string",
    "expected": "string",
    "broken_rules": "string",
}
SPARK_TYPES = {"double": "DoubleType", "bool": "BooleanType", "string": "StringType"}
_loaded: dict[bytes, FittedModel] = {}


def _type_of(name: str) -> str:
    return ARROW_TYPES.get(name, "double")


def _numbered(columns: Sized) -> list[str]:
    return [f"c{place}" for place in range(len(columns))]


def _final_names(inputs: list[str], added: list[str]) -> list[str]:
    """An input that Spark would take for an added column, whatever its letter case, becomes ``input_NAME``."""
    taken = {name.lower() for name in (*inputs, *added)}
    names = []
    for own in inputs:
        name = own
        while own.lower() in added and name.lower() in taken:
            name = f"input_{name}"
        names.append(name)
    return [*names, *added]


@dataclass
class _Job:
    """What travels to the executors: the model's files, and all that is settled once for the whole frame."""

    files: dict[str, bytes]
    digest: bytes
    names: list[str]
    columns: list[Column]
    clock: list[Column]
    drifts: list[Drift]
    threshold: float | None

    def _model(self) -> FittedModel:
        if self.digest not in _loaded:
            with TemporaryDirectory() as scratch:
                for name, content in self.files.items():
                    Path(scratch, name).write_bytes(content)
                _loaded.clear()
                _loaded[self.digest] = model_folder.load(Path(scratch))
        return _loaded[self.digest]

    def scored(self, cells: pa.Table) -> pa.Table:
        model = self._model()
        reader = Reader(
            model.schema, Table.of(cells.rename_columns(self.names)), columns=self.columns
        )
        scorer = RowScorer(model, reader)
        scorer.column_drifts = self.drifts
        structure = model.schema.structure or Structure()
        scorer.indexer = RowIndexer(
            structure, model.schema.columns, reader.sample, reader.given, self.clock
        )
        added = pd.concat([flags.detect(scorer, scored, self.threshold) for scored in scorer])
        results = [pa.array(own, _type_of(name), from_pandas=True) for name, own in added.items()]
        columns = [*cells.columns, *results]
        return pa.table(columns, _numbered(columns))

    def batches(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            yield from self.scored(pa.table(batch)).to_batches()

    def keyed(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Add the key of each row's series, as it would be on one machine."""
        schema = self._model().schema
        structure = replace(schema.structure or Structure(), clock={})
        for batch in filter(len, batches):
            chunk = Chunk(
                pa.table(batch).drop_columns(ORDER).rename_columns(self.names),
                np.arange(len(batch)),
            )
            keys = RowIndexer(structure, schema.columns, chunk, ParseOptions())(chunk).series
            yield batch.append_column(KEY, pa.array(keys))

    def series(self, cells: pa.Table) -> pa.Table:
        return self.scored(cells.sort_by(ORDER).drop_columns([ORDER, KEY]))


def score(frame: Any, folder: str | PathLike[str], false_alarm_rate: float | None = None) -> Any:
    """The frame with the columns that ``ddde score`` adds. Only the driver needs to see the ``folder``.

    The spelling is settled on a sample first, which takes one pass. Each entity's series goes whole to one task.
    """
    from pyspark.sql import functions, types

    path = Path(folder)
    model = model_folder.load(path)
    if model.images is not None:
        raise InputError("Spark scores tables; this model was fitted on images.")
    threshold = flags.threshold(model, false_alarm_rate, None, list)  # type: ignore[arg-type]
    rows = SURVEYED_CELLS // max(len(frame.columns), 10)
    # Spark reads a dot in a name as a path, and takes Score for score, so it only sees numbered columns.
    names = frame.columns
    frame = frame.toDF(*_numbered(names))
    sample = frame.orderBy(functions.rand(0)).limit(rows).toArrow().rename_columns(names)
    outputs = [model.density_column, *ADDED, *["broken_rules"] * bool(model.rules)]
    added = [
        types.StructField(name, getattr(types, SPARK_TYPES[_type_of(name)])()) for name in outputs
    ]
    fields = [*frame.schema, *added]
    schema = types.StructType(
        [types.StructField(n, f.dataType) for n, f in zip(_numbered(fields), fields, strict=True)]
    )
    final = _final_names(names, outputs)
    if not len(sample):
        return frame.sparkSession.createDataFrame([], schema).toDF(*final)
    reader = Reader(model.schema, Table.of(sample))
    stored = (MANIFEST, PENDING, WEIGHTS, ENTITIES, PENDING_ENTITIES)
    files = {name: (path / name).read_bytes() for name in stored if os.access(path / name, os.R_OK)}
    digest = hashlib.sha256(b"".join(files.values())).digest()
    scorer = RowScorer(model, reader)
    job = _Job(
        files, digest, names, reader.columns, scorer.indexer.clock, scorer.column_drifts, threshold
    )
    if not (model.context and model.context.series and model.schema.structure):
        return frame.mapInArrow(lambda batches: job.batches(batches), schema).toDF(*final)
    numbered = frame.withColumn(ORDER, functions.monotonically_increasing_id())
    with_keys = types.StructType([*numbered.schema, types.StructField(KEY, types.LongType())])
    keyed = numbered.mapInArrow(lambda batches: job.keyed(batches), with_keys)
    return keyed.groupBy(KEY).applyInArrow(lambda cells: job.series(cells), schema).toDF(*final)
