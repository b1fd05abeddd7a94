"""The SQL that a condition may be written in: one boolean expression about one row's cells."""

import re
from typing import Any

import sqlglot
from sqlglot import exp

from ddde.errors import InputError

DIALECT = sqlglot.Dialect.get_or_raise("postgres")
MAX_DEPTH = 100
COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
PATTERNS = (exp.Like, exp.ILike, exp.RegexpLike)
TESTS = (*COMPARISONS, *PATTERNS, exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between)
ALLOWED = (
    *TESTS, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Paren, exp.Abs, exp.Round,
    exp.Coalesce, exp.Length, exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null,
    exp.Interval, exp.Var, exp.Cast, exp.DataType, exp.CurrentDate, exp.CurrentTimestamp,
)  # fmt: skip
QUOTING = "Put single quotes round text, and double quotes round a column's name if it has a space or a mark"


def _check(node: Any) -> None:
    """Refuse what a rule may not use, and what SQL would read in a way that its author did not mean."""
    if node.depth > MAX_DEPTH:
        raise InputError(f"it has more than {MAX_DEPTH} terms in a row; split it")
    is_qualified = isinstance(node, exp.Column) and node.table
    is_other_cast = isinstance(node, exp.Cast) and not (
        node.this.is_string and node.to.is_type(*exp.DataType.TEMPORAL_TYPES)
    )
    if type(node) not in ALLOWED or is_qualified or is_other_cast:
        raise InputError(
            f"{node.sql(DIALECT)[:60]} cannot be used in a rule, whose functions are abs, round, "
            f"coalesce and length. {QUOTING}"
        )
    if isinstance(node, exp.Null) and not isinstance(node.parent, exp.Is):
        raise InputError("a comparison with null is never false; write IS NULL or IS NOT NULL")
    is_test = isinstance(node, TESTS)
    is_compared = isinstance(node.parent, (*COMPARISONS, exp.Between, exp.In))
    is_null_test = isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
    if (is_test and is_compared) or (is_null_test and isinstance(node.this.unnest(), TESTS)):
        raise InputError("comparisons cannot be chained; join them with AND, or use BETWEEN")
    if isinstance(node, PATTERNS) and not (
        isinstance(node.this, exp.Column) and node.expression.is_string
    ):
        raise InputError("a pattern needs a column on its left, and quoted text on its right")
    if isinstance(node, exp.Length) and not isinstance(node.this, exp.Column):
        raise InputError("length takes a column")


def parse(text: str) -> Any:
    """Return the syntax tree of one condition."""
    try:
        trees: list[Any] = [*filter(None, DIALECT.parse_into(exp.Condition, text))]
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise InputError(f"it is not a SQL condition. {QUOTING}") from None
    # YAML joins a rule's lines, so a comment would swallow those after it.
    if "--" in text and any(token.comments for token in DIALECT.tokenize(text)):
        raise InputError("-- would hide the rest of the rule; start a comment with #")
    if len(trees) != 1 or not isinstance(trees[0].unnest(), (*TESTS, exp.Column)):
        raise InputError("it must be one condition, such as total = price + tax")
    for node in trees[0].walk():
        _check(node)
    if not trees[0].find(exp.Column):
        raise InputError("it names no column")
    return trees[0].unnest()


def names_in(node: Any) -> list[str]:
    """List the columns that an expression names, in the order in which it does."""
    return [*dict.fromkeys(each.name for each in node.find_all(exp.Column, bfs=False))]


def quoted_name(name: str) -> str:
    """Write a column's name for a rule, with quotes only where it needs them."""
    if re.fullmatch(r"[^\W\d]\w*", name):
        try:
            trees = [parse(f"{name} = {name}"), parse(f"{name} is null")]
            if all(isinstance(tree.this, exp.Column) for tree in trees):
                return name
        except InputError:
            pass
    return str(exp.to_identifier(name, quoted=True).sql(DIALECT))


def quoted_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
