"""The profile of the rows to fit, by which later loads are judged."""

import numpy as np

from ddde.arrays import Array
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.kinds.functional_dependency import FunctionalDependency
from ddde.io.tables import Chunk
from ddde.schema.schema import Schema
from ddde.structure import loads
from ddde.structure.loads import Streams
from ddde.structure.profile import Profile
from ddde.structure.row_index import RowIndex, owners_of


def streams_of(
    schema: Schema, constraints: ConstraintSet, chunk: Chunk, values: Array, row_index: RowIndex
) -> Streams:
    """Return the streams that have one number for each row."""
    dependencies = [each.fields for each in constraints if type(each) is FunctionalDependency]
    texts = loads.of_texts(schema, loads.keys_of(schema, chunk), dependencies)
    return loads.of_values(schema, values) | texts | loads.of_rows(values, row_index.dates, texts)


def profile_of(schema: Schema, streams: Streams, row_index: RowIndex, is_whole: bool) -> Profile:
    """Profile rows in the order in which later ones will come. Only a whole table shows its pace."""
    split = schema.structure.split if schema.structure else "random"
    order = np.lexsort((row_index.times, row_index.entities * (split != "later")))
    if split == "random":
        # Such a file may have been sorted, which says nothing of later loads.
        order = np.random.default_rng(0).permutation(len(order))
    ordered = {name: own[order] for name, own in streams.items()}
    owners = owners_of(row_index.entities)[order]
    if not is_whole:
        return Profile.of(schema, ordered, owners)
    dates = row_index.dates[order]
    return Profile.of(schema, ordered | loads.of_times(schema, dates), owners, dates)
