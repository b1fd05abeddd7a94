"""A SQL condition on a row. It is parsed and evaluated here, and never run as code.

Every value is an array of floats, with NaN for NULL. Truth values are 1 and 0, in SQL's three-valued logic.
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from ddde.arrays import Array
from ddde.constraints.rules.operands import Operand
from ddde.errors import InputError
from ddde.schema.time_features import DAY

DIALECT = "postgres"
MAX_DEPTH = 100
# Two sides are equal if they differ by this share of their terms' size, as 0.1 + 0.2 and 0.3 do.
FLOAT_ERROR = 1e-14
NUMBER = r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?) ?(%?)"
CLOCK = r"\d?\d:\d\d(:\d\d)?"
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    exp.Add: np.add, exp.Sub: np.subtract, exp.Mul: np.multiply, exp.Div: np.divide, exp.Mod: np.fmod,
}  # fmt: skip
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    exp.EQ: operator.eq, exp.NEQ: operator.ne, exp.LT: operator.lt, exp.LTE: operator.le,
    exp.GT: operator.gt, exp.GTE: operator.ge,
}  # fmt: skip
TESTS = (
    *COMPARISONS,
    exp.And,
    exp.Or,
    exp.Not,
    exp.Is,
    exp.In,
    exp.Between,
    exp.Like,
    exp.RegexpLike,
)
ALLOWED = (
    *TESTS, *ARITHMETIC, exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren,
    exp.Neg, exp.Abs, exp.Round, exp.Coalesce, exp.Length, exp.Interval, exp.Var, exp.Cast,
    exp.DataType, exp.CurrentDate, exp.CurrentTimestamp,
)  # fmt: skip


def _check_pattern(pattern: str) -> None:
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
    except pa.ArrowException as error:
        raise InputError(str(error)) from None


def _check(node: Any) -> None:
    """Refuse what the evaluator does not know."""
    is_null_comparison = isinstance(node, exp.Null) and not isinstance(node.parent, exp.Is)
    if is_null_comparison:
        raise InputError("a comparison with null is never false; write IS NULL or IS NOT NULL")
    is_qualified = isinstance(node, exp.Column) and node.table
    is_other_cast = isinstance(node, exp.Cast) and not node.this.is_string
    if node.depth > MAX_DEPTH:
        raise InputError(f"it has more than {MAX_DEPTH} terms in a row; split it")
    if type(node) not in ALLOWED or is_qualified or is_other_cast:
        raise InputError(
            f"{node.sql(DIALECT)[:60]} cannot be used in a rule, whose functions are abs, round, "
            "coalesce and length. Put double quotes round a column's name if it has a space or a mark"
        )
    if isinstance(node, exp.Like | exp.RegexpLike):
        if not (isinstance(node.this, exp.Column) and node.expression.is_string):
            raise InputError("a pattern needs a column on its left, and quoted text on its right")
        if isinstance(node, exp.RegexpLike):
            _check_pattern(node.expression.name)
    if isinstance(node, exp.Length) and not isinstance(node.this, exp.Column):
        raise InputError("length takes a column")


def parse(text: str) -> Any:
    """Return the syntax tree of one condition."""
    try:
        trees: list[Any] = [
            *filter(None, sqlglot.Dialect.get_or_raise(DIALECT).parse_into(exp.Condition, text))
        ]
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise InputError(
            "it is not a SQL condition. Put single quotes round text, and double quotes round a "
            "column's name if it has a space or a mark"
        ) from None
    if len(trees) != 1 or not isinstance(trees[0].unnest(), (*TESTS, exp.Column)):
        raise InputError("it must be one condition, such as total = price + tax")
    for node in trees[0].walk():
        _check(node)
    if not trees[0].find(exp.Column):
        raise InputError("it names no column")
    return trees[0].unnest()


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
    return str(exp.Literal.string(text).sql(DIALECT))


def _days(time: pd.Timestamp) -> float:
    """Count a time on its own clock or, if it has a zone, in UTC."""
    naive = time.tz_convert(None) if time.tz else time
    return float((naive - pd.Timestamp(0)) / pd.Timedelta(seconds=1) / DAY)


def _as_time(text: str) -> pd.Timestamp | None:
    if re.fullmatch(CLOCK, text):
        text = f"1970-01-01 {text.zfill(5)}"
    time = pd.to_datetime(text, format="ISO8601", errors="coerce")
    return None if pd.isna(time) else time


def _literal(text: str, is_time: bool) -> float:
    """Read a literal as a number or, beside a time or where it is no number, as a time."""
    if not is_time and (number := re.fullmatch(NUMBER, text.strip())):
        return float(number[1]) / (100 if number[2] else 1)
    if (time := _as_time(text)) is None:
        wanted = "a date in quotes, such as '2025-06-30'" if is_time else "a number"
        raise InputError(f"{text!r} is not {wanted}")
    return _days(time)


def _either(one: Array, other: Array) -> Array:
    return np.where((one == 1) | (other == 1), 1.0, np.maximum(one, other))


def _both(one: Array, other: Array) -> Array:
    return 1 - _either(1 - one, 1 - other)


@dataclass
class Evaluator:
    """Evaluates nodes on some rows.

    Attributes:
        operands: Each column, under the name that the rule gives it.
        nudge: Moves a value that lies halfway between two roundings, since programs round those differently.
        zoned: The rows whose times count as instants, and not each on its own clock.
        unreadable: The rows in which a cell was needed as a number or a time, and is none.
    """

    operands: Mapping[str, Operand]
    nudge: float = 0.0
    zoned: Any = False
    unreadable: Any = False

    def _operand(self, node: Any) -> Operand | None:
        node = node.unnest()
        return self.operands[node.name] if isinstance(node, exp.Column) else None

    def _beside(self, node: Any, other: Any, exact: bool) -> Any:
        """Evaluate one side of a comparison in the terms of the ``other``. Text can only be ``exact``ly equal."""
        own, partner = self._operand(node), self._operand(other)
        if exact and own and own.is_text and (other.is_string or (partner and partner.is_text)):
            return own.identity
        if exact and node.is_string and partner and partner.is_text:
            return partner.identity_of(node.name)
        if not exact and own and own.is_words and partner and partner.is_words:
            raise InputError(f"{own.column.name} is text, which can only be compared by = and <>")
        is_time = bool(partner and partner.is_time)
        if isinstance(node, exp.Literal):
            is_number = (
                partner and not partner.is_text and not is_time and not partner.missing.all()
            )
            if is_number and not re.fullmatch(NUMBER, node.name.strip()):
                raise InputError(f"{node.name!r} is not a number, as {other.name} is")
            return _literal(node.name, is_time)
        if is_time and not node.find(exp.Column, exp.Cast, exp.CurrentDate, exp.CurrentTimestamp):
            raise InputError(f"{node.sql(DIALECT)} is not a date in quotes, such as '2025-06-30'")
        return self(node)

    def difference(self, left: Any, right: Any, exact: bool) -> Array:
        """Return left - right. For two texts it only tells whether they are equal."""
        sides = self._beside(left, right, exact), self._beside(right, left, exact)
        return np.asarray(np.subtract(*(np.where(np.isinf(side), np.nan, side) for side in sides)))

    def _compare(self, kind: type, left: Any, right: Any) -> Array:
        difference = self.difference(left, right, kind in (exp.EQ, exp.NEQ))
        terms = [
            self.operands[node.name] for side in (left, right) for node in side.find_all(exp.Column)
        ]
        size = sum(
            np.abs(np.nan_to_num(each.numbers, posinf=0)) for each in terms if not each.is_text
        )
        difference = np.where(np.abs(difference) <= FLOAT_ERROR * size, 0, difference)
        return np.where(np.isnan(difference), np.nan, COMPARISONS[kind](difference, 0))

    def _matches(self, node: Any) -> Array:
        text = pa.array(self.operands[node.this.name].text, pa.large_string(), from_pandas=True)
        match = pc.match_like if isinstance(node, exp.Like) else pc.match_substring_regex
        return np.asarray(match(text, node.expression.name).cast(pa.float64()))

    def _is(self, node: Any) -> Array:
        operand = self._operand(node.this)
        if isinstance(node.expression, exp.Null):
            return (operand.missing if operand else np.isnan(self(node.this))) * 1.0
        return np.asarray((self(node.this) == self(node.expression)) * 1.0)

    def _value(self, node: Any) -> Any:
        match node:
            case exp.Column():
                operand = self.operands[node.name]
                numbers = operand.numbers - (
                    np.where(self.zoned, operand.offsets, 0) if operand.is_time else 0
                )
                self.unreadable = self.unreadable | np.isinf(numbers)
                return np.where(np.isinf(numbers), np.nan, numbers)
            case exp.Literal():
                return _literal(node.name, False)
            case exp.Cast():
                return _literal(node.this.name, True)
            case exp.Boolean():
                return float(node.this)
            case exp.CurrentDate():
                return np.floor(_days(pd.Timestamp.now()))
            case exp.CurrentTimestamp():
                return _days(pd.Timestamp.now())
            case exp.Interval():
                return _interval(node)
            case exp.Paren():
                return self(node.this)
            case exp.Neg():
                return -self(node.this)
            case exp.Abs():
                return np.abs(self(node.this))
            case exp.Round():
                scale = 10.0 ** self(node.args.get("decimals") or exp.Literal.number(0))
                return np.rint(self(node.this) * scale + self.nudge) / scale
            case exp.Coalesce():
                values = map(self, (node.this, *node.expressions))
                return reduce(lambda one, other: np.where(np.isnan(one), other, one), values)
            case exp.Length():
                return self.operands[node.this.name].text.str.len().to_numpy(float, na_value=np.nan)
            case exp.Not():
                return 1 - self(node.this)
            case exp.And():
                return _both(self(node.this), self(node.expression))
            case exp.Or():
                return _either(self(node.this), self(node.expression))
            case exp.Is():
                return self._is(node)
            case exp.In():
                each = (self._compare(exp.EQ, node.this, option) for option in node.expressions)
                return reduce(_either, each, np.zeros(()))
            case exp.Between():
                low = self._compare(exp.GTE, node.this, node.args["low"])
                return _both(low, self._compare(exp.LTE, node.this, node.args["high"]))
            case exp.Like() | exp.RegexpLike():
                return self._matches(node)
        if type(node) in COMPARISONS:
            return self._compare(type(node), node.this, node.expression)
        result = ARITHMETIC[type(node)](self(node.this), self(node.expression))
        return np.where(np.isinf(result), np.nan, result)

    def __call__(self, node: Any) -> Any:
        with np.errstate(all="ignore"):
            value = self._value(node)
        return 1 - value if node.args.get("negate") else value


def _interval(node: Any) -> float:
    unit = node.text("unit").lower().removesuffix("s")
    try:
        return float(pd.Timedelta(**{f"{unit}s": float(node.this.name)}) / pd.Timedelta(days=1))
    except ValueError:
        raise InputError("an interval is in weeks, days, hours, minutes or seconds") from None


def _zoned(tree: Any, operands: Mapping[str, Operand]) -> Any:
    """Times are instants where every one in the condition, the literals too, has an offset from UTC."""
    texts = (each.name for each in tree.find_all(exp.Literal) if each.is_string)
    literals = (_as_time(text) for text in texts if not re.fullmatch(NUMBER, text))
    if tree.find(exp.CurrentDate, exp.CurrentTimestamp) or any(
        time and not time.tz for time in literals
    ):
        return False
    times = (operands[each.name] for each in tree.find_all(exp.Column))
    return np.all([np.isfinite(each.offsets) | each.missing for each in times if each.is_time], 0)


def broken(tree: Any, operands: Mapping[str, Operand]) -> Array:
    """Say which rows make a condition false, or leave it open by a cell that cannot be read, (n,)."""
    found = []
    for nudge in (1e-6, -1e-6) if tree.find(exp.Round) else (0,):
        evaluator = Evaluator(operands, nudge, _zoned(tree, operands))
        truth = evaluator(tree)
        found.append((truth == 0) | (np.isnan(truth) & evaluator.unreadable))
    return np.asarray(np.all(found, 0))
