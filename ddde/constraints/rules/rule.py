"""The three forms of a stated rule: a condition on each row, a unique column, and a dependency."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sqlglot import exp

from ddde.arrays import Array
from ddde.constraints.consensus import Consensus, consensus
from ddde.constraints.rules import condition
from ddde.constraints.rules.operands import Operand


@dataclass
class Rule:
    """One statement of a rules file.

    A rule is judged in two steps, so that a large file can go by in chunks: :meth:`evidence` takes what
    it needs of each chunk, and :meth:`violations` judges the evidence of the whole file.

    Attributes:
        text: The rule in a few words.
        columns: The names that it gives its columns. The likeliest to be at fault comes first.
        line: Its line in the file.
    """

    text: str
    columns: list[str]
    line: int

    spans_rows: ClassVar[bool] = True

    def evidence(self, operands: Mapping[str, Operand]) -> Array:
        """Return what the verdict needs of some rows, (n, ...)."""
        raise NotImplementedError

    def violations(self, evidence: Array) -> Array:
        """Say which rows break the rule, (n,)."""
        raise NotImplementedError


@dataclass
class Condition(Rule):
    """As in a SQL CHECK, a row with a missing operand passes. One with an unreadable operand does not."""

    sql: str

    spans_rows = False

    @cached_property
    def tree(self) -> Any:
        return condition.parse(self.sql)

    @property
    def computed(self) -> str | None:
        """The column that the rule gives by a formula, as in total = price + tax."""
        if isinstance(self.tree, exp.EQ):
            sides = (self.tree.this, self.tree.expression)
            for side, other in (sides, sides[::-1]):
                others = {each.name for each in other.find_all(exp.Column)}
                if isinstance(side, exp.Column) and others and side.name not in others:
                    return str(side.name)
        return None

    @property
    def is_comparison(self) -> bool:
        return type(self.tree) in condition.COMPARISONS

    @property
    def texts(self) -> list[str]:
        """The quoted texts in the rule."""
        return [each.name for each in self.tree.find_all(exp.Literal) if each.is_string]

    def evidence(self, operands: Mapping[str, Operand]) -> Array:
        return condition.broken(self.tree, operands)

    def violations(self, evidence: Array) -> Array:
        return evidence


class Unique(Rule):
    """Of the rows that share a value, all but the first break it."""

    def evidence(self, operands: Mapping[str, Operand]) -> Array:
        return operands[self.columns[0]].exact_identity

    def violations(self, evidence: Array) -> Array:
        return np.asarray(pd.Series(evidence).duplicated() & np.isfinite(evidence))


@dataclass
class Determines(Rule):
    """The columns are the target and its key. A row breaks it unless its value leads among those of its key.

    Attributes:
        siblings: The key's other targets, which show how far each row can be trusted.
    """

    siblings: list[str]

    def evidence(self, operands: Mapping[str, Operand]) -> Array:
        target, key = self.columns
        return np.column_stack([operands[name].identity for name in (key, target, *self.siblings)])

    def consensus(self, evidence: Array) -> Consensus:
        keys = np.where(np.isinf(evidence[:, 0]), np.nan, evidence[:, 0])
        return consensus(pd.factorize(keys)[0], evidence[:, 1:])[0]

    def violations(self, evidence: Array) -> Array:
        return self.consensus(evidence).outvoted
