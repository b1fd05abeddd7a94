"""A suspect cell, and what is proposed for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

CONTRADICTION = "contradiction"


@dataclass
class Proposal:
    """One detector's explanation of a cell, with the value that it implies.

    Attributes:
        cause: A few words that like findings share.
        reason: The explanation or, since most are never shown, a function that writes a costly one.
        value: A plain value of the column's type, or None.
        probability: The chance that the value is exactly right, if the cell is wrong.
        exact: Whether there is evidence for that very value, as a repair requires.
        others: The columns of the row that bear on it.
        brief: What was expected in a few words, where the value alone does not say it.
        chart: Makes what a report draws: "quantiles" of a number, or "levels" with their chances.
        corroborates: Whether it is half of that evidence, so that two such proposals that agree are exact.
        witnesses: The other rows that the reason speaks of, the weightiest first.
    """

    cause: str
    reason: str | Callable[[], str]
    value: Any = None
    probability: float = 0.0
    exact: bool = False
    others: tuple[int, ...] = ()
    brief: str | None = None
    chart: Callable[[], dict[str, Any]] = dict
    corroborates: bool = False
    witnesses: Sequence[int] = ()

    @property
    def merit(self) -> float:
        """Rank it among the proposals for one cell. A reason without a value still counts for something."""
        if self.cause == CONTRADICTION:
            return 1e-3
        return 0.1 + self.probability * (3 if self.exact else 2 if self.corroborates else 1)


def contradiction(value: Any = None) -> Proposal:
    """Return the proposal for a cell of which no detector can say more."""
    return Proposal(CONTRADICTION, "it contradicts the rest of its row", value)


@dataclass
class Finding:
    """A suspect cell, by the positions of its row and its column.

    Attributes:
        probability: The chance that the cell is wrong.
        share: Its share of the blame, where several cells contradict each other.
        partner: The column of the row that contradicts it most, if any.
        rival: A column that may be the wrong one instead.
        violated: The description of a constraint that the cell violates, if any.
        evidence: What each detector says of the cell, in log-odds, by the detector's name.
        rules: The stated rules whose breach is laid to this cell.
    """

    row: int
    column: int
    probability: float = 0.0
    share: float = 1.0
    partner: int | None = None
    rival: int | None = None
    violated: str | None = None
    evidence: dict[str, float] = field(default_factory=dict)
    rules: list[str] = field(default_factory=list)
    proposal: Proposal = field(default_factory=contradiction)

    @property
    def rank(self) -> tuple[float, int, int]:
        """The likeliest findings come first."""
        return -self.probability, self.row, self.column

    @property
    def others(self) -> tuple[int, ...]:
        related = (self.rival, self.partner, *self.proposal.others)
        return tuple(dict.fromkeys(c for c in related if c is not None and c != self.column))
