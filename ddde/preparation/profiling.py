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
    dates = row_index.dates
    streams = loads.of_values(schema, values) | texts | loads.of_rows(values, dates, texts)
    return streams | loads.of_dates(schema, dates if np.isfinite(dates).any() else None)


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
    return Profile.of(schema, ordered | loads.of_pace(schema, dates), owners, dates)


def after_a_fit(
    earlier: Profile | None, later: Profile | None, schema: Schema, values: Array, owners: Array
) -> Profile:
    """Return the profile of an updated model.

    Args:
        earlier: It has already seen the later rows.
        later: That of the later rows alone, if they are enough to replace what is known of texts and pace.
        values, owners: The rows to fit, drawn and real.
    """
    profile = earlier or Profile(0, [])
    profile = profile.with_marks_of(later) if later else profile
    order = np.random.default_rng(0).permutation(len(values))
    fitted = Profile.of(schema, loads.of_values(schema, values[order]), owners[order])
    return profile.with_marks_of(fitted)
