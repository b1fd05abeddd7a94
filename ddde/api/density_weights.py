"""``ddde.density_weights``."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ddde.api.inputs import array_cells, flat_rows, seed_from
from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.schema.inference import Hints, ParsedTable
from ddde.tasks.label_noise.posterior import check_labels, normalised


def density_weights(X: Any, y: Any, random_state: Any = None) -> Array:
    """One weight a row, with mean 1 in every class: near 0 where the label looks wrong.

    Use it as ``sample_weight``. X is an array (images are flattened), a tensor or a frame. The
    label of a row with an unreadable cell is taken as given.
    """
    cells = from_frame(X)
    hints = Hints(numeric_times=False, anonymous=False)
    if cells is None:
        rows = flat_rows(X)
        cells = array_cells(rows)
        hints = Hints(otherwise="continuous", anonymous=False)
    given = np.asarray(y.cpu() if isinstance(y, Tensor) else y, dtype=object)
    labels = pd.factorize(given.ravel())[0]
    if len(labels) != len(cells) or (labels < 0).any():
        raise InputError(f"y needs one label for each of the {len(cells)} rows, and none blank.")
    parsed_table = ParsedTable.infer(Table.of(cells).sample(2**62, 0)[0], hints)
    checked = parsed_table.readable
    log_right = np.zeros(len(labels))
    schema = parsed_table.schema(checked, atoms=False)
    values = schema.values(parsed_table.parsed_columns)[checked]
    fits = np.ones(len(checked), bool)
    check = check_labels(schema, values, labels[checked], fits, seed_from(random_state))
    log_right[checked] = check.log_right
    return normalised(log_right, labels)
