"""A fitted model: a schema, a density and, for a detector, a scorer and its calibration."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ddde import priors
from ddde.arrays import Array
from ddde.constraints.records import Records
from ddde.density.base import Density
from ddde.density.features import FLOAT32_LIMIT, Feature, Layout
from ddde.density.row_blocks import gpu_block, in_blocks, side_by_side
from ddde.errors import InputError
from ddde.io.tables import CHUNK_CELLS
from ddde.model.anomaly_score import AnomalyScore
from ddde.model.calibration import DEFAULT_RATE, Calibration
from ddde.model.density_score import DensityScore
from ddde.model.image_score import ImageScore
from ddde.model.patch_model import PatchModel
from ddde.model.sample_critic import SampleCritic
from ddde.model.table_model import TableModel
from ddde.model.wide_score import WideScore
from ddde.schema.reader import Reader
from ddde.schema.schema import Schema
from ddde.schema.variables import Number
from ddde.structure.context_score import Context, Evidence
from ddde.structure.profile import Profile

MARKED_ROWS = 30
# Larger blocks spread each call's overhead, until wide rows outgrow the processor's cache. All are
# whole numbers of vectors; the larger are no power of two, whose strides would collide in the cache.
SMALL_BLOCK = 512
MIDDLE_BLOCK = 1264
LARGE_BLOCK = 5056
NARROW = 12
WIDE = 40

Scorer = AnomalyScore | DensityScore | ImageScore | WideScore


def mark_of(values: Array) -> str:
    """A digest of a table's first rows, the same on any machine."""
    return hashlib.sha256(
        str([f"{value:.6g}" for value in values[:MARKED_ROWS].flat]).encode()
    ).hexdigest()


def layout_of(schema: Schema) -> Layout:
    return Layout([Feature(**feature) for feature in schema.features])


def standardised(schema: Schema, values: Array) -> Tensor:
    """Rows to train on, as float32."""
    parts = (
        schema.encode(chunk).x.clip(-FLOAT32_LIMIT, FLOAT32_LIMIT).astype(np.float32)
        for chunk in np.array_split(values, 1 + values.size // CHUNK_CELLS)
    )
    return torch.cat([torch.as_tensor(part) for part in parts])


class Scores(NamedTuple):
    """``by_context`` says where other rows, and not the row's own cells, decided its score."""

    log_density: Array
    score: Array
    by_context: Array


@dataclass
class FittedModel(TableModel):
    """Its methods take the schema's *values*, (n, variables).

    Attributes:
        sample_critic: Present where it makes drawn rows more like the table's.
        scorer: Without one, the anomaly score is minus the log-density.
        calibration: Present in a detector.
        context: Present in a detector whose rows depend on each other.
        profile: The columns' distributions, by which drift is told.
        patches: Present in a detector of photos.
        images: How image files become rows, for a model of images.
        parameters: The arguments of the Python estimator that fitted it.
        roles: For each row of the fitted table, 1 if it trained, 2 if it was held out, and otherwise 0.
    """

    density: Density
    sample_critic: SampleCritic | None = None
    scorer: Scorer | None = None
    calibration: Calibration | None = None
    context: Context | None = None
    profile: Profile | None = None
    patches: PatchModel | None = None
    images: dict[str, Any] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    roles: Array | None = None

    @property
    def density_column(self) -> str:
        """What :meth:`log_density_up_to_constant` may honestly be called."""
        return "unnormalised_log_score" if self.density.caveat else "log_density"

    def to(self, device: torch.device) -> Self:
        """Move the networks, in place."""
        patches = [each.density for each in self.patches.grids] if self.patches else []
        for part in filter(None, (self.density, self.conditionals, self.scorer, *patches)):
            part.to(device)
        return self

    def was_fitted_on(self, reader: Reader) -> bool:
        """Whether these are the rows, in the order, that ``roles`` describes."""
        first = {
            name: each.at(np.arange(min(reader.count, MARKED_ROWS)))
            for name, each in reader.read(next(reader.table.chunks())).items()
        }
        same = self.fingerprint.get("first") == mark_of(self.schema.values(first))
        return same and self.roles is not None and len(self.roles) == reader.count

    def _apply(
        self, function: Callable[[Tensor, Tensor], Sequence[Tensor]], values: Array, small: bool
    ) -> Array:
        """``function(x, novelty)`` on encoded rows, (results, n). Its first result is a log_prob."""
        device = self.density.device
        layout = self.density.layout
        width = len(layout) + layout.total_levels // 25
        size = SMALL_BLOCK
        if not small and width <= WIDE:
            size = MIDDLE_BLOCK if width > NARROW else LARGE_BLOCK
            if device.type != "cpu":
                size = gpu_block(size, len(values))

        def on_block(block: Tensor) -> Tensor:
            return torch.stack([*function(block[:, :-1], block[:, -1])], 1)

        def on_chunk(start: int) -> Tensor:
            rows = self.schema.encode(values[start : start + chunk])
            inputs = torch.as_tensor(np.column_stack([rows.x, rows.novelty.max(1)]))
            results = in_blocks(on_block, inputs, device, size)
            results[:, 0] += torch.as_tensor(rows.log_correction)
            return results

        chunk = size * max(min(LARGE_BLOCK, CHUNK_CELLS // values.shape[1]) // size, 1)
        starts = range(0, max(len(values), 1), chunk)
        return torch.cat(side_by_side(on_chunk, starts, device)).numpy().T

    def log_density_up_to_constant(self, values: Array, small: bool = False) -> Array:
        """The log-density in the user's units, up to a constant if the density has a caveat.

        Args:
            small: Pad to small blocks, for a caller that makes many calls with few rows.
        """
        return np.asarray(self._apply(lambda x, _: [self.density.log_prob(x)], values, small)[0])

    def log_prob_up_to_constant(self, values: Tensor) -> Tensor:
        """Return :meth:`log_density_up_to_constant` of a tensor, differentiable in its numbers and on its device."""
        variables: list[Any] = self.schema.variables
        if values.ndim != 2 or values.shape[1] != len(variables):
            raise InputError(
                f"Expected rows of shape (n, {len(variables)}); got {tuple(values.shape)}."
            )
        rows = self.schema.encode(values.detach().cpu().double().numpy())
        device = self.density.device
        # A number's coordinate is (value - centre) / scale. Adding this zero gives it that gradient.
        numbers = [i for i, variable in enumerate(variables) if isinstance(variable, Number)]
        scales = torch.tensor(
            [variables[i].scale for i in numbers], dtype=torch.float64, device=device
        )
        moving = values[:, numbers].to(device).double().nan_to_num(0.0, 0.0, 0.0)
        places = torch.tensor(
            [self.schema.spans[i].stop - 1 for i in numbers], dtype=torch.long, device=device
        )
        x = torch.as_tensor(rows.x, device=device).index_add(
            1, places, (moving - moving.detach()) / scales
        )
        log_prob = self.density.log_prob(x) + torch.as_tensor(rows.log_correction, device=device)
        return log_prob.to(values.device, values.dtype if values.is_floating_point() else None)

    def require_normalised(self) -> None:
        if self.density.caveat:
            raise InputError(
                f"This model has no log-density, because {self.density.caveat}. "
                "Use unnormalised_log_score, or fit with the auto method."
            )

    def log_density(self, values: Array) -> Array:
        self.require_normalised()
        return self.log_density_up_to_constant(values)

    def cell_log_odds(self, values: Array) -> Array:
        """Return the log-odds that each variable's cell is wrong, (n, variables)."""
        chunks = np.array_split(values, 1 + values.size // CHUNK_CELLS)
        return np.concatenate([self.conditional_model.log_odds(chunk) for chunk in chunks])

    def row_log_odds(self, values: Array, by_cell: Array, prior: float = priors.ARBITRARY) -> Array:
        """Return the log of the summed odds of a row's cells and, under ``prior``, of its violations, (n,)."""
        total = torch.as_tensor(by_cell).logsumexp(1).numpy()
        if not self.constraints.constraints:
            return total
        records = Records.of(self.schema, values)
        broken = self.constraints.in_score(records).log_odds(records, prior)
        return np.asarray(np.logaddexp(total, broken))

    def row_scores(self, values: Array) -> tuple[Array, Array, Array | None]:
        """:meth:`log_density_up_to_constant`, the score of the row's own cells, and its :meth:`cell_log_odds`."""
        if (scorer := self.scorer) is None:
            log_density = self.log_density_up_to_constant(values)
            return log_density, -log_density, None
        log_density, score, *whole = self._apply(partial(scorer, self.density), values, small=False)
        if not isinstance(scorer, AnomalyScore):
            return log_density, score, None
        by_cell = self.cell_log_odds(values)
        log_odds = self.row_log_odds(values, by_cell, scorer.violation_prior)
        return log_density, scorer.score(score, whole[0], log_odds), by_cell

    def evaluate(
        self, values: Array, evidence: Evidence | None = None, local: Array | None = None
    ) -> Scores:
        """Score rows, each alone if there is no ``evidence``. ``local`` are the signals of an image's patches."""
        log_density, score, _ = self.row_scores(values)
        by_context = np.zeros(len(values), bool)
        if self.patches:
            score = self.patches.joined(score, local)
        if self.context:
            score, by_context = self.context.score(score, evidence)
        unreadable = np.isinf(values).any(1)
        if self.calibration and unreadable.any():
            # Such a row is stranger than every calibration row.
            highest = self.calibration.scores.max(
                initial=max(self.calibration.cut(DEFAULT_RATE), 0)
            )
            score = np.where(unreadable, score.clip(highest + 1), score)
        return Scores(log_density, score, by_context & ~unreadable)
