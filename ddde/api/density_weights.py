"""``ddde.density_weights``."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import Tensor

from ddde.api.inputs import array_cells, flat_rows, seed_from, whole_chunk
from ddde.arrays import Array
from ddde.errors import InputError, check_choice, check_positive
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.preparation.labels import PreparedLabels
from ddde.schema.inference import Hints, ParsedTable
from ddde.tasks.label_noise.posterior import check_labels, normalised

Kind = Literal["posterior", "conditional", "unconditional"]


def density_weights(
    X: Any,
    y: Any,
    random_state: Any = None,
    *,
    kind: Kind = "posterior",
    density_steps: int | None = None,
) -> Array:
    """Return one weight a row, with mean 1, for use as ``sample_weight``.

    Args:
        X: An array (images are flattened), a tensor or a frame. A row with an unreadable cell gets an
            ordinary weight.
        kind: ``posterior`` is near 0 where a label looks wrong. The paper's are ``conditional``,
            p(x | y), and ``unconditional``, p(x, y). All but the last have mean 1 in every class.
        density_steps: Training steps for the paper's density; by default its 200 epochs.
    """
    check_choice("kind", kind, get_args(Kind))
    check_positive(density_steps=density_steps)
    cells = from_frame(X)
    hints = Hints(numeric_times=False, anonymous=False)
    if cells is None:
        cells = array_cells(flat_rows(X))
        hints = Hints(otherwise="continuous", anonymous=False)
    given = np.asarray(y.cpu() if isinstance(y, Tensor) else y, dtype=object)
    labels, classes = pd.factorize(given.ravel())
    if len(labels) != len(cells) or (labels < 0).any():
        raise InputError(f"y needs one label for each of the {len(cells)} rows, and none blank.")
    parsed_table = ParsedTable.infer(whole_chunk(Table.of(cells)), hints)
    checked = parsed_table.readable
    log_right = np.zeros(len(labels))
    schema = parsed_table.schema(checked, atoms=False)
    values = schema.values(parsed_table.parsed_columns)[checked]
    fits = np.ones(len(checked), bool)
    seed = seed_from(random_state)
    if kind == "posterior":
        log_right[checked] = check_labels(schema, values, labels[checked], fits, seed).log_right
        return normalised(log_right, labels)

    # Only the paper's densities are trained, and so need Lightning.
    from ddde.api.example_weights import Weighting, log_weights

    names = [*range(len(classes))]
    labelled = PreparedLabels(schema, values, labels[checked], names, fits, pa.table({}), seed)
    found = log_weights(Weighting(kind, density_steps=density_steps), labelled).log_right
    log_right[:] = np.median(found)
    log_right[checked] = found
    return normalised(log_right, labels if kind == "conditional" else None)
