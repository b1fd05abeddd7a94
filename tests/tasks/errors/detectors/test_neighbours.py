import numpy as np
import pandas as pd

from ddde.constraints.records import Records
from ddde.schema.inference import Hints, ParsedTable
from ddde.tasks.errors.detectors.neighbours import FOREST, ColumnNeighbours
from tests.samples import table_of


def test_neighbours_say_nothing_once_their_only_feature_is_hidden():
    rng = np.random.default_rng(0)
    dollars = rng.lognormal(4, 1, (600, 1))
    table = pd.DataFrame({"yen": (148.3 * dollars[:, 0]).round()})
    parsed = ParsedTable.infer(next(table_of(table).chunks()), Hints())
    rows = np.arange(600)
    schema = parsed.any_schema(rows)
    records = Records.of(schema, schema.values(parsed.parsed_columns))
    column = ColumnNeighbours(records, "yen", dollars, FOREST, rng)
    assert column.log_lifts(rows, np.zeros((600, 1), bool)).mean() > 2
    assert np.median(np.abs(column.log_lifts(rows, np.ones((600, 1), bool)))) < 1
