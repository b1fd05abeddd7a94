import numpy as np
import pandas as pd

from ddde.constraints.records import Records
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.schema.inference import Hints, ParsedTable
from ddde.structure.neighbours import MOST_FEATURES, Features, Forest, Neighbours


def test_neighbours_share_the_key_and_leave_the_row_itself_out():
    rng = np.random.default_rng(0)
    key = rng.integers(20, size=600)
    features = np.column_stack([key, rng.normal(size=600)])
    neighbours = Neighbours(
        features, rng.normal(size=20)[key], True, False, Forest(32, 0.6, 2), rng
    )
    weights = neighbours.in_leaves(features, np.arange(600)).toarray()
    np.testing.assert_allclose(weights.sum(1), 1)
    assert not weights.diagonal().any()
    assert (weights * (key[:, None] == key)).sum(1).mean() > 0.85


def test_a_level_that_comes_in_turn_is_told_by_the_rows_beside_it():
    rng = np.random.default_rng(0)
    levels = np.arange(600.0) % 5
    rows = np.arange(3, 600, 7)
    holed = np.where(np.isin(np.arange(600), rows), np.nan, levels)
    features = rng.normal(size=(600, 2))
    weights = Neighbours(features, holed, False, True, Forest(32, 0.6, 2), rng).in_leaves(
        features[rows], rows
    )
    assert ((weights @ np.eye(5)[levels.astype(int)]).argmax(1) == levels[rows]).all()


def test_a_wide_tables_trees_see_the_related_columns_and_a_bounded_number_of_others():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 100))).add_prefix("x")
    rows["x99"] = rows["x3"] + rows["x99"]
    parsed = ParsedTable.infer(next(Table.of(from_frame(rows)).chunks()), Hints())
    schema = parsed.any_schema(np.arange(200))
    features = Features(Records.of(schema, schema.values(parsed.parsed_columns)), positions=True)
    usable = features.predicting("x3")
    assert usable.sum() == MOST_FEATURES + 1
    assert usable[[99, 100]].all() and not usable[3]


def test_a_wide_tables_trees_see_a_key_and_a_bend():
    rng = np.random.default_rng(0)
    key = rng.integers(50, size=1000)
    bend = rng.normal(size=1000)
    target = rng.normal(size=50)[key] + bend**2
    rows = pd.DataFrame(0.2 * target[:, None] + rng.normal(size=(1000, 60))).add_prefix("x")
    rows = rows.assign(target=target, key=[f"shop {each}" for each in key], bend=bend)
    parsed = ParsedTable.infer(next(Table.of(from_frame(rows)).chunks()), Hints())
    schema = parsed.any_schema(np.arange(1000))
    features = Features(Records.of(schema, schema.values(parsed.parsed_columns)), positions=False)
    assert {"key", "bend"} <= set(np.array(features.names)[features.predicting("target")])
