"""A condition as a query for DuckDB, which evaluates it.

A file's cells have no SQL types, so each is given the one that its place in the condition asks for. The
query also says what the manual promises beyond SQL: text is compared without regard to case, the
difference of two dates is in days, and floats are equal if they differ only by rounding.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from sqlglot import exp

from ddde.arrays import Array
from ddde.constraints.rules.operands import Operand, View
from ddde.constraints.rules.syntax import (
    COMPARISONS,
    DIALECT,
    PATTERNS,
    TESTS,
    names_in,
    quoted_text,
)
from ddde.errors import InputError
from ddde.io.databases import DUCKDB_SEALED
from ddde.schema.time_features import DAY

# A quoted literal has no type until it meets a term that has one. Days and seconds are spans of time.
Type = Literal["time", "seconds", "days", "number", "truth", "text", "literal"]
# Terms that meet take the first of these types that any of them has.
PRECEDENCE: tuple[Type, ...] = ("time", "seconds", "days", "number", "truth", "text", "literal")
SPANS = {"seconds": 1, "days": DAY}
SIGNS = {
    exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=",
    exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.And: "and", exp.Or: "or",
}  # fmt: skip
NUMBER = r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?) ?(%?)"
CLOCK = r"\d?\d:\d\d(:\d\d)?"
# Two numbers are equal if they differ by this share of their terms' size, as 0.1 + 0.2 and 0.3 do.
FLOAT_ERROR = 1e-14
# Long whole numbers are exact, so the tolerance stops growing here.
MOST_ERROR = 1e-3
# Programs round a halfway value up or down, so a row may keep its rule either way.
NUDGES = (1e-6, -1e-6)


@cache
def _database(process: int) -> duckdb.DuckDBPyConnection:
    """Open one empty database for each process. It can reach no file, network or extension."""
    return duckdb.connect(
        config=DUCKDB_SEALED | {"threads": 1, "python_enable_replacements": False}
    )


def _as_time(text: str) -> pd.Timestamp | None:
    if re.fullmatch(CLOCK, text):
        text = f"1970-01-01 {text.zfill(5)}"
    is_date = re.match(r"\d{4}", text)
    time = pd.to_datetime(text, format="ISO8601", errors="coerce") if is_date else pd.NaT
    return None if pd.isna(time) else time


def _as_number(text: str) -> str:
    if not (number := re.fullmatch(NUMBER, text.strip())):
        raise InputError(f"{text!r} is not a number")
    return f"'{float(number[1]) / (100 if number[2] else 1)!r}'::double"


def _decimal(sql: str) -> str:
    return f"try_cast(printf('%.15g', {sql}) as decimal(38, 12))"


class Query:
    """Writes expressions about some operands in DuckDB's SQL, and runs them.

    Args:
        operands: Each column, under the name that the rule gives it.
    """

    def __init__(self, operands: Mapping[str, Operand]) -> None:
        self.operands = operands
        self._views: dict[tuple[str, View], str] = {}
        self._types: dict[int, Type] = {}
        self._nudge = 0.0
        self._zoned = False

    def violations(self, tree: Any) -> Array:
        """Say which rows make a condition false, or leave it open by a cell that cannot be read, (n,)."""
        ways = []
        for self._nudge in NUDGES if tree.find(exp.Round) else (0.0,):
            ways.append(f"({self._truth(tree)})")
        truth = self._run(f"({' or '.join(ways)})::double")
        unreadable = np.zeros(len(truth), bool)
        for name, view in self._views:
            if view in ("number", "time", "instant"):
                unreadable |= np.isinf(self.operands[name].numbers)
        return np.asarray((truth == 0) | (np.isnan(truth) & unreadable))

    def difference(self, left: Any, right: Any) -> Array:
        """Return left - right, (n,), in the units of the two sides."""
        kind = self._common([left, right])
        if kind == "time":
            return self._run(f"epoch({self._time(left)}) - epoch({self._time(right)})")
        return self._run(f"{self._number(left, kind)} - {self._number(right, kind)}")

    def _run(self, sql: str) -> Array:
        views = self._views.items()
        rows = pa.table({own: self.operands[name].as_arrow(view) for (name, view), own in views})
        try:
            with _database(os.getpid()).cursor() as cursor:
                [found] = cursor.from_arrow(rows).select(sql).fetchnumpy().values()
        except duckdb.Error as error:
            problem = str(error).splitlines()[0].partition("Error: ")[2]
            hint = "; is its regular expression right?" * ("regexp_matches" in sql)
            raise InputError(problem + hint) from None
        return np.asarray(np.ma.filled(found, np.nan))

    def _view(self, name: str, view: View) -> str:
        return self._views.setdefault((name, view), f"c{len(self._views)}")

    def _type(self, node: Any) -> Type:
        if id(node) not in self._types:
            self._types[id(node)] = self._inferred(node.unnest())
        return self._types[id(node)]

    def _inferred(self, node: Any) -> Type:
        match node:
            case exp.Column() if self.operands[node.name].is_text:
                return "text"
            case exp.Column() if self.operands[node.name].is_time:
                return "time"
            case exp.Column():
                return "seconds" if self.operands[node.name].is_duration else "number"
            case exp.Literal() if node.is_string:
                return "literal"
            case exp.Cast() | exp.CurrentDate() | exp.CurrentTimestamp():
                return "time"
            case exp.Interval():
                return "days"
            case exp.Coalesce():
                return self._common([node.this, *node.expressions])
            case exp.Sub() if self._common([node.expression]) == "time":
                return "days"
            case exp.Sub() if [*map(self._type, (node.this, node.expression))] == [
                "time",
                "literal",
            ]:
                return "days"
            case exp.Div() if self._type(node.expression) in SPANS:
                return "number"
            case (
                exp.Add()
                | exp.Sub()
                | exp.Mul()
                | exp.Div()
                | exp.Mod()
                | exp.Neg()
                | exp.Abs()
                | exp.Round()
            ):
                kind = self._common([*node.iter_expressions()])
                return kind if kind == "time" or kind in SPANS else "number"
        return "truth" if isinstance(node, (*TESTS, exp.Boolean)) else "number"

    def _common(self, nodes: Sequence[Any]) -> Type:
        return min(map(self._type, nodes), key=PRECEDENCE.index)

    def _truth(self, node: Any) -> str:
        node = node.unnest()
        sql = self._test(node)
        return f"(not {sql})" if node.args.get("negate") else sql

    def _test(self, node: Any) -> str:
        match node:
            case exp.And() | exp.Or():
                return (
                    f"({self._truth(node.this)} {SIGNS[type(node)]} {self._truth(node.expression)})"
                )
            case exp.Not():
                return f"(not {self._truth(node.this)})"
            case exp.Boolean():
                return str(node.this)
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                return f"({self._truth(node.this)} is {node.expression.this})"
            case exp.Is():
                return self._is_null(node.this.unnest())
            case exp.In():
                return self._among(node.this, node.expressions)
            case exp.Between() if not node.args.get("symmetric"):
                low = self._comparison(">=", node.this, node.args["low"])
                high = self._comparison("<=", node.this, node.args["high"])
                return f"({low} and {high})"
            case exp.Coalesce():
                return f"coalesce({', '.join(map(self._truth, (node.this, *node.expressions)))})"
            case exp.Column() if self._type(node) in ("number", "text"):
                return f"({self._number(node)} <> 0)"
        if isinstance(node, COMPARISONS):
            return self._comparison(SIGNS[type(node)], node.this, node.expression)
        if isinstance(node, PATTERNS):
            text = self._view(node.this.name, "text")
            pattern = quoted_text(node.expression.name)
            if isinstance(node, exp.RegexpLike):
                return f"regexp_matches({text}, {pattern})"
            return f"({text} ilike {pattern} escape '\\')"
        raise InputError(
            f"{node.sql(DIALECT)[:60]} is no condition; give it a comparison of its own"
        )

    def _is_null(self, node: Any) -> str:
        if isinstance(node, exp.Column):
            # A cell that cannot be read is not missing.
            return self._view(node.name, "missing")
        if isinstance(node, exp.Coalesce):
            parts = (self._is_null(each.unnest()) for each in (node.this, *node.expressions))
            return f"({' and '.join(parts)})"
        if isinstance(node, exp.Literal):
            return "false"
        return f"({self._time(node) if self._type(node) == 'time' else self._number(node)} is null)"

    def _are_texts(self, nodes: Sequence[Any]) -> bool:
        """Say whether terms are equal as texts. Beside an id, a long number is one too, or it would be rounded."""
        others = [each for each in nodes if not (each.is_int and len(each.name) > 15)]
        return bool(others) and self._common(others) == "text"

    def _among(self, node: Any, options: Sequence[Any]) -> str:
        if self._are_texts([node, *options]):
            first, *others = self._texts([node, *options])
            return f"({first} in ({', '.join(others)}))"
        if self._type(node) != "time" and all(isinstance(each, exp.Literal) for each in options):
            # A long list of codes must not become a long chain of comparisons.
            listed = ", ".join(_decimal(self._number(each)) for each in options)
            return f"({_decimal(self._number(node, self._type(node)))} in ({listed}))"
        return f"({' or '.join(self._comparison('=', node, each) for each in options)})"

    def _comparison(self, sign: str, left: Any, right: Any) -> str:
        names = names_in(left) + names_in(right)
        fills_blanks = left.find(exp.Coalesce, exp.Is) or right.find(exp.Coalesce, exp.Is)
        for name in () if fills_blanks else names:
            missing = self.operands[name].missing
            # A column that is blank throughout shows no type, and needs none.
            if len(missing) and missing.all():
                return f"nullif({self._view(name, 'missing')}, true)"
        kind = self._common([left, right])
        if sign in ("=", "<>") and self._are_texts([left, right]):
            return f"({f' {sign} '.join(self._texts([left, right]))})"
        if kind == "text" and len(names) > 1 and all(self.operands[n].is_words for n in names):
            raise InputError(f"{names[0]} is text, which can only be compared by = and <>")
        outer, self._zoned = self._zoned, self._are_instants([left, right])
        if kind == "time":
            sql = f"({self._time(left)} {sign} {self._time(right)})"
        else:
            difference = f"{self._number(left, kind)} - {self._number(right, kind)}"
            sql = f"(trunc(({difference}) / {self._tolerance(names)}) {sign} 0)"
        self._zoned = outer
        return sql

    def _tolerance(self, names: Sequence[str]) -> str:
        sizes = []
        for name in (each for each in names if not self.operands[each].is_text):
            # A time counts in seconds here, and its differences in days.
            unit = DAY if self.operands[name].is_time else 1
            sizes.append(f"coalesce(abs({self._view(name, 'number')}), 0) / {unit}")
        return f"least({FLOAT_ERROR} * ({' + '.join(['1e-280', *sizes])}), {MOST_ERROR})"

    def _are_instants(self, nodes: Sequence[Any]) -> bool:
        """Times are instants if all of those compared have an offset from UTC, and otherwise stand as written."""
        for node in (each for side in nodes for each in side.walk()):
            if isinstance(node, exp.CurrentDate):
                return False
            if isinstance(node, exp.Column) and self.operands[node.name].is_time:
                if (
                    self.operands[node.name].offsets is None
                    and not self.operands[node.name].missing.all()
                ):
                    return False
            elif node.is_string and (time := _as_time(node.name)) and not time.tz:
                return False
        return True

    def _texts(self, nodes: Sequence[Any]) -> list[str]:
        """Write texts as keys, which are equal for cells that differ only in spelling."""
        operand = next(self.operands[name] for node in nodes for name in names_in(node))
        written = [each.name for node in nodes for each in node.find_all(exp.Literal)]
        keys = dict(zip(written, operand.keys_of(written), strict=True))

        def text(node: Any) -> str:
            node = node.unnest()
            if isinstance(node, exp.Coalesce):
                return f"coalesce({', '.join(map(text, (node.this, *node.expressions)))})"
            return (
                self._view(node.name, "key")
                if isinstance(node, exp.Column)
                else quoted_text(keys[node.name])
            )

        return [*map(text, nodes)]

    def _time(self, node: Any) -> str:
        node = node.unnest()
        match node:
            case exp.Column() if (
                self._type(node) == "time" or self.operands[node.name].missing.all()
            ):
                return self._view(node.name, "instant" if self._zoned else "time")
            case exp.Coalesce():
                return f"coalesce({', '.join(map(self._time, (node.this, *node.expressions)))})"
            case exp.Add() if self._type(node.expression) == "time":
                return f"({self._time(node.expression)} + {self._interval(node.this)})"
            case exp.Add() | exp.Sub() if self._type(node) == "time" or node.this.is_string:
                return f"({self._time(node.this)} {SIGNS[type(node)]} {self._interval(node.expression)})"
            case exp.CurrentDate():
                time = pd.Timestamp.now().normalize()
            case exp.CurrentTimestamp():
                time = pd.Timestamp.now("UTC" if self._zoned else None)
            case _:
                literal = node.this if isinstance(node, exp.Cast) else node
                time = _as_time(literal.name) if literal.is_string else None
        if time is None:
            raise InputError(
                f"{node.sql(DIALECT)[:60]} is not a date in quotes, such as '2025-06-30'"
            )
        time = time.tz_convert(None) if time.tz and self._zoned else time.tz_localize(None)
        return f"'{time.isoformat()}'::timestamp"

    def _interval(self, node: Any) -> str:
        node = node.unnest()
        if isinstance(node, exp.Interval):
            text = f"{node.this.name} {node.text('unit')}"
            return f"{quoted_text(text)}::interval"
        kind: Type = "seconds" if self._type(node) == "seconds" else "days"
        return f"to_microseconds(try_cast({SPANS[kind]}e6 * {self._number(node, kind)} as bigint))"

    def _number(self, node: Any, wanted: Type = "number") -> str:
        """Write a term as a double. A span of time is converted if another unit of time is ``wanted``."""
        own = self._type(node)
        if own == "time":
            raise InputError(f"{node.sql(DIALECT)[:60]} is a date, where a number is needed")
        sql = self._arithmetic(node.unnest(), own)
        is_other_unit = own != wanted and own in SPANS and wanted in SPANS
        return f"({sql} * {SPANS[own]} / {SPANS[wanted]})" if is_other_unit else sql

    def _arithmetic(self, node: Any, kind: Type) -> str:
        match node:
            case exp.Column():
                return self._view(node.name, "number")
            case exp.Literal():
                return _as_number(node.name)
            case exp.Length():
                return f"length({self._view(node.this.name, 'text')})::double"
            case exp.Interval():
                return f"(epoch({self._interval(node)}) / {DAY})"
            case exp.Sub() if self._common([node.this, node.expression]) == "time":
                return f"(epoch({self._time(node.this)} - {self._time(node.expression)}) / {DAY})"
        if kind == "truth":
            return f"{self._truth(node)}::double"
        unit = self._common([*node.iter_expressions()])
        first, *others = (self._number(each, unit) for each in node.iter_expressions())
        match node:
            case exp.Coalesce():
                return f"coalesce({', '.join([first, *others])})"
            case exp.Neg():
                return f"(-{first})"
            case exp.Abs():
                return f"abs({first})"
            case exp.Round():
                scale = f"pow(10, {others[0] if others else 0})"
                return f"(round({first} * {scale} + {self._nudge}) / {scale})"
            case exp.Div():
                return f"({first} / nullif({others[0]}, 0))"
            case exp.Mod():
                return f"({_decimal(first)} % nullif({_decimal(others[0])}, 0))::double"
        return f"({first} {SIGNS[type(node)]} {others[0]})"
