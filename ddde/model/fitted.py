"""A fitted model: a schema, a density and, for a detector, a scorer and its calibration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.data.schema import Schema
from ddde.density.base import Density, in_blocks
from ddde.density.features import FLOAT32_LIMIT, Feature, Layout
from ddde.errors import InputError
from ddde.model.calibration import Calibration
from ddde.model.image_scorer import ImageScorer
from ddde.model.scorer import Scorer

# Rows are encoded this many cells at a time, so that scoring needs little memory beyond its input.
CHUNK_CELLS = 2_000_000


def layout_of(schema: Schema) -> Layout:
    return Layout([Feature(**feature) for feature in schema.features])


def _chunks(values: Array) -> list[Array]:
    return np.array_split(values, 1 + values.size // CHUNK_CELLS)


def standardised(schema: Schema, values: Array) -> Tensor:
    """Rows to train on, as float32."""
    chunks = (
        schema.encode(chunk).x.clip(-FLOAT32_LIMIT, FLOAT32_LIMIT) for chunk in _chunks(values)
    )
    return torch.cat([torch.as_tensor(chunk).float() for chunk in chunks])


@dataclass
class FittedModel:
    """Its methods take the schema's *values*, (n, variables).

    Attributes:
        scorer: Without one, the anomaly score is minus the log-density.
        calibration: Present in a detector.
        notes: What the user should know about this fit.
        from_array: Whether it was fitted on an array, and so samples arrays.
        images: How image files become rows, for a model of images.
        parameters: The arguments of the Python estimator that fitted it.
    """

    schema: Schema
    density: Density
    scorer: Scorer | ImageScorer | None = None
    calibration: Calibration | None = None
    notes: list[str] = field(default_factory=list)
    from_array: bool = False
    images: dict[str, Any] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def density_column(self) -> str:
        """What :meth:`log_score` may honestly be called."""
        return "unnormalised_log_score" if self.density.caveat else "log_density"

    def _in_blocks(
        self, function: Callable[[Tensor], Tensor], x: Array, small: bool = False
    ) -> Array:
        # Larger blocks spread each call's overhead, until they outgrow the processor's cache.
        size = 512 if small or len(self.density.layout) > 12 else 2048
        return in_blocks(function, torch.as_tensor(x), self.density.device, size).numpy()

    def log_score(self, values: Array, small: bool = False) -> Array:
        """The log-density in the user's units, up to a constant if the density has a caveat.

        Args:
            small: Pad to small blocks, for a caller that makes many calls with few rows.
        """
        results = []
        for chunk in _chunks(values):
            rows = self.schema.encode(chunk)
            standard = self._in_blocks(self.density.log_prob, rows.x, small)
            results.append(standard + rows.log_price)
        return np.concatenate(results)

    def log_density(self, values: Array) -> Array:
        if self.density.caveat:
            raise InputError(
                f"This model has no log-density, because {self.density.caveat}. "
                "Use unnormalised_log_score, or fit with the auto method."
            )
        return self.log_score(values)

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """:meth:`log_score` and the anomaly score."""
        if (scorer := self.scorer) is None:
            log_score = self.log_score(values)
            return log_score, -log_score

        def both(block: Tensor) -> Tensor:
            return torch.stack(scorer(self.density, block[:, :-1], block[:, -1]), 1)

        results = []
        for chunk in _chunks(values):
            rows = self.schema.encode(chunk)
            results.append(self._in_blocks(both, np.column_stack([rows.x, rows.novelty.max(1)])))
            results[-1][:, 0] += rows.log_price
        log_score, score = np.concatenate(results).T
        return log_score, score

    def sample(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        if count < 1:
            raise InputError(f"The number of samples must be at least 1, not {count}.")
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        return self.schema.decode(self.density.sample(count, generator).cpu().double().numpy(), rng)
