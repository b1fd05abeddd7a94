"""Settling, once for a file, which of two spellings it uses: 1.5 or 1,5, and 31/01 or 01/31."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

# Fewer cells than this share cannot overrule the training data: they may be errors.
OVERRULING_SHARE = 0.05
Choice = TypeVar("Choice")


class Votes(NamedTuple):
    """Counts of a column's filled ``cells``.

    Attributes:
        first, second: The cells that only this spelling reads.
        unclear: The cells that both read, differently.
        leaning: The unclear cells that custom reads the first way, such as 1.234.
        marked: The cells in which the question arises at all.
    """

    cells: int = 0
    first: int = 0
    second: int = 0
    unclear: int = 0
    leaning: int = 0
    marked: int = 0

    @classmethod
    def pooled(cls, votes: Iterable["Votes"]) -> "Votes":
        return cls(*map(sum, zip(*votes, strict=True)))

    def winner(self, overruling: bool) -> int | None:
        """0 or 1. One cell never decides how others are read."""
        counts = (self.first + self.leaning * (not overruling), self.second)
        most = max(counts)
        enough = most >= OVERRULING_SHARE * self.cells if overruling else most > 1
        clear = most > 2 * min(counts) and (most > 1 or not self.unclear)
        return counts.index(most) if enough and clear else None


def decide(
    choices: tuple[Choice, Choice], usual: Choice | None, own: Votes, table: Votes
) -> Choice | None:
    """What the column, or else its table, plainly shows; else the training data's; else what they hint."""
    for overruling in (True, False):
        for votes in (own, table):
            if (winner := votes.winner(overruling)) is not None:
                return choices[winner]
        if usual is not None:
            break
    return usual
