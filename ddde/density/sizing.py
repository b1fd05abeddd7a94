"""How large a model, and how long a training, a table of a given shape gets."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from ddde.density.features import Layout

# Past these a chain costs minutes, or has too few rows to beat the fitted reference.
CHAIN_MAX_INPUTS = 4000
CHAIN_MAX_NUMBERS = 150
CHAIN_MIN_ROWS = 100
KNOTS = 12
JOINT_HIDDEN = (128, 128, 128)
# A fit whose steps are sized to the data validates this many times.
EPOCHS = 10
CONDITIONALS_RAMPS = 16
MANY_ROWS = 4000
DISCREET_ROWS = 400
MOST_DECAY = 10.0
INITIALISATION_ROWS = 50_000
ROWS_A_RANK = 2500
MOST_USEFUL_RANKS = 8


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int


@dataclass(frozen=True)
class ConditionalsRecipe:
    """How conditionals are trained for one use.

    Attributes:
        effort: The factor on :func:`conditionals_steps`.
        refresh: The steps between updates of SOAP's eigenbases. Rotating gradients sharpens predicted
            densities, but finds and fills no more cells.
    """

    effort: float
    epochs: int = 4
    refresh: int = 0

    def steps_per_epoch(self, rows: int, width: int) -> int:
        return math.ceil(self.effort * conditionals_steps(rows, width) / self.epochs)


BESIDE_A_DENSITY = ConditionalsRecipe(1.3, EPOCHS, refresh=20)
# These fits ask only about cells, so some of the time that a density would take is free.
FOR_FILLING = ConditionalsRecipe(1.5)
# Wrong cells stand out well before the conditionals are as sharp as they can be.
FOR_CHECKING = ConditionalsRecipe(0.8)
FOR_CHECKING_MANY = ConditionalsRecipe(0.5)


def checking(rows: int) -> tuple[int, ConditionalsRecipe]:
    """Return the folds of a check, and their recipe. Half of a long table teaches a short fit all that it can learn."""
    return (2, FOR_CHECKING_MANY) if rows >= 10_000 else (3, FOR_CHECKING)


def suits_chain(layout: Layout, rows: int) -> bool:
    numbers = len(layout.numeric)
    narrow = numbers <= CHAIN_MAX_NUMBERS and 10 * numbers + layout.total_levels <= CHAIN_MAX_INPUTS
    return narrow and rows >= max(CHAIN_MIN_ROWS, 2 * len(layout))


def is_wide(layout: Layout) -> bool:
    """Say whether rows are hundreds of numbers, with no category but gates and truth values."""
    levels = (
        each.levels for index, each in enumerate(layout.features) if index not in layout.gates
    )
    return len(layout.numeric) > CHAIN_MAX_NUMBERS and max(levels) <= 2


def schedule(rows: int, width: int) -> Schedule:
    """About fifty passes over a small table; over a large one the steps grow with its root."""
    batch_size = 256 if rows >= 2000 else 128 if rows >= 500 else 64
    steps = min(max(50 * rows / batch_size, 200), 1500 * max(1.0, rows / 50_000) ** 0.5, 5000)
    if width > 40:
        steps = max(steps * (40 / width) ** 0.5, 200)
    return Schedule(10 * round(steps / 10), min(batch_size, rows))


def speed_up(rows: int, ranks: int) -> float:
    """Return the factor by which ranks shorten a fit. A batch that holds much of the table gains no more."""
    useful = min(ranks, max(rows // ROWS_A_RANK, 1), MOST_USEFUL_RANKS)
    return float(useful**0.7)


def density_steps(rows: int, width: int, for_chain: bool) -> int:
    """A chain starts from the rows' regressions and histograms, so it needs fewer than a joint critic."""
    steps = schedule(rows, width).steps
    return steps * 2 // 3 if for_chain else steps


def column_orders(layout: Layout, members: int, generator: torch.Generator) -> list[list[int]]:
    """The table's order and its reverse, then random pairs. A gate stays just before its number."""
    units = [
        [index] if feature.gate < 0 else [feature.gate, index]
        for index, feature in enumerate(layout.features)
        if index not in layout.gates
    ]
    orders: list[list[int]] = []
    while len(orders) < members:
        orders += [[index for unit in way for index in unit] for way in (units, units[::-1])]
        units = [units[i] for i in torch.randperm(len(units), generator=generator)]
    return orders[:members]


def chain_settings(layout: Layout, rows: int, generator: torch.Generator) -> dict[str, Any]:
    """Arguments for a chain: the fewer rows a column, the more dropout."""
    width = len(layout)
    # A few columns leave time for finer detail in each.
    detail = 2 if width <= 4 and rows >= 1000 else 1
    ramps = 8 * detail
    return {
        "orders": column_orders(layout, 2, generator),
        "width": 64 if rows < 1000 else 96 if width <= 24 and rows < 200_000 else 128,
        "blocks": 2 if rows >= 2000 else 1,
        # The sharper one needs many rows for each column, or it fits their noise.
        "activation": "hardswish" if rows >= 2000 and width <= 16 else "silu",
        "components": 3 * detail,
        "ramps": ramps,
        "bins": histogram_bins(rows, ramps),
        "dropout": round(
            min(0.3, max(0.0, 22 * (width + layout.total_levels / 25) / rows - 0.02)), 2
        ),
    }


def weight_decay(layout: Layout, rows: int) -> float:
    """Return a chain's weight decay. More columns bring more inputs that are only noise to any one of them.

    On a small table the likeliest chain would also tell its own rows from others by their density.
    It is held back until it hardly can, at some cost in likelihood.
    """
    discreet = min(len(layout.numeric) * (DISCREET_ROWS / rows) ** 2, MOST_DECAY)
    return max(min(max(0.025 * len(layout), 0.05), 0.5), discreet)


def conditionals_settings(rows: int) -> dict[str, Any]:
    """Arguments for the conditionals. A second block pays only where there are many rows."""
    return {
        "blocks": 2 if rows >= MANY_ROWS else 1,
        "bins": histogram_bins(rows, CONDITIONALS_RAMPS),
        "ramps": CONDITIONALS_RAMPS,
        "by_level": True,
    }


def conditionals_rate(rows: int) -> float:
    """Return the conditionals' peak learning rate, which is higher for a small table's short fit."""
    return 0.02 if rows >= MANY_ROWS else 0.04


def conditionals_steps(rows: int, width: int) -> int:
    """Return the conditionals' training steps: two fifths of the schedule's, within bounds.

    A small table gets more than that, because every column must be learned from all the others.
    """
    least = max(200 * min(1.0, 40 / width) ** 0.5, 100)
    return 10 * round(min(max(0.4 * schedule(rows, width).steps, least), 1200) / 10)


def conditionals_batch(rows: int, cells: int) -> int:
    """Rows a step. A step's cost is by the cell, so wide tables get fewer."""
    return min(
        max(min(1500 + 70 * cells, 6000) // cells, 8), 256 if rows >= 2000 else 128, 2 * rows
    )


def histogram_bins(rows: int, ramps: int) -> int:
    return ramps * max(round(min(math.sqrt(rows), 256) / ramps), 1)
