"""Rows drawn from a model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.io.arrow import from_frame
from ddde.model.fitted import FittedModel

CHUNK_ROWS = 100_000


def values(model: FittedModel, count: int, rng: np.random.Generator) -> Array:
    """The variables' values in drawn rows, (count, variables)."""
    generator, schema = torch.Generator().manual_seed(int(rng.integers(2**62))), model.schema
    x = model.density.sample(count, generator).cpu().double().numpy()
    return np.column_stack(
        [v.decode(x[:, span]) for v, span in zip(schema.variables, schema.spans, strict=True)]
    )


def draw(model: FittedModel, count: int, rng: np.random.Generator) -> pd.DataFrame:
    if count < 1:
        raise InputError(f"The number of samples must be at least 1, not {count}.")
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    return model.schema.decode(model.density.sample(count, generator).cpu().double().numpy(), rng)


def chunks(
    model: FittedModel, count: int, rng: np.random.Generator, as_text: bool
) -> Iterator[pa.Table]:
    """Any number of rows. As text, dates without a time of day are written without one."""
    for start in range(0, max(count, 1), CHUNK_ROWS):
        frame = draw(model, min(CHUNK_ROWS, count - start), rng)
        times = frame.select_dtypes("datetime").columns if as_text else ()
        yield from_frame(frame.astype(dict.fromkeys(times, "str")))
