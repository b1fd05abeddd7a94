"""The rules file: reading it, with a line for every error, and writing it."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import yaml

from ddde.constraints.records import fields_of
from ddde.constraints.rules import syntax
from ddde.constraints.rules.stated import Condition, Determines, Formula, Stated, Unique
from ddde.constraints.rules.syntax import quoted_name, quoted_text
from ddde.errors import InputError
from ddde.io.arrow import name_key
from ddde.io.files import replacing
from ddde.io.raw_file import File
from ddde.schema.cells import column_named
from ddde.schema.schema import Schema

MAX_BYTES = 1_000_000
SECTIONS = ("columns", "rules", "determines")
SWITCHES = ("required", "unique")
# Frictionless Table Schema's constraints that are a comparison: its SQL, and its words.
LIMITS = {
    "minimum": ("{} >= {}", "{} is at least {}"),
    "maximum": ("{} <= {}", "{} is at most {}"),
    "exclusiveMinimum": ("{} > {}", "{} is above {}"),
    "exclusiveMaximum": ("{} < {}", "{} is below {}"),
    "minLength": ("length({}) >= {}", "{} has at least {} characters"),
    "maxLength": ("length({}) <= {}", "{} has at most {} characters"),
}
SHOWN_VALUES = 6
MAX_SIBLINGS = 6


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _plain(value: Any) -> Any:
    """Turn an array or a NumPy number into Python's own, and anything else, such as a date, into text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or node.tag.endswith(":null")


def _expanded_size(root: yaml.Node) -> int:
    """Count a document's characters, with every alias written out."""

    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return sum(size(key) + size(value) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return sum(map(size, node.value))
        return len(node.value) + 1

    return size(root)


@dataclass(frozen=True)
class Rules:
    """A rules file's text. Iterating yields its rules.

    Every value is taken as it is written, so that ``no``, ``007`` and ``NA`` stay what they are.

    Attributes:
        name: What error messages call it.
        is_stored: Whether it comes from a model, which must go on working under the rules that it has.
    """

    text: str = ""
    name: str = "The rules"
    is_stored: bool = False

    @classmethod
    def of(cls, given: Any) -> Self:
        """Take a path, a mapping such as ``yaml.safe_load`` gives, or rules that are already loaded."""
        rules = cls._unparsed(given)
        len(rules)
        return rules

    @classmethod
    def _unparsed(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, Mapping):
            try:
                return cls(
                    yaml.safe_dump(
                        json.loads(json.dumps(dict(given), default=_plain)),
                        sort_keys=False,
                        allow_unicode=True,
                    )
                )
            except (TypeError, ValueError) as error:
                raise InputError(f"The rules must be plain values: {error}") from error
        if not isinstance(given, str | PathLike):
            raise InputError("rules must be a path, a mapping, or an estimator's rules_.")
        path = Path(given)
        if not path.is_file():
            raise InputError(f"{path}: There is no such file of rules.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a rules file.")
        return cls("".join(File(path).lines()), str(path))

    def save(self, path: str | PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_text(self.text, "utf-8")

    def __repr__(self) -> str:
        return self.text

    def __iter__(self) -> Iterator[Stated]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)

    def on(self, schema: Schema) -> Iterator[Stated]:
        """Yield the rules whose columns the schema has. A condition needs modelled ones."""
        fields = fields_of(schema)
        for rule in self:
            names = [*rule.fields, *getattr(rule, "siblings", ())]
            if not all(column_named(name, fields) for name in names):
                continue
            own = rule.on(fields)
            kinds = [fields[name].kind for name in own.fields]
            if isinstance(own, Formula) and kinds[0] != "number":
                own = Condition(**vars(own))
            if own.spans_rows or "key" not in kinds:
                yield own

    def withdraws(self, columns: Collection[str]) -> bool:
        """Say whether a rule about just these columns has been turned into a comment."""
        return frozenset(map(name_key, columns)) in self._withdrawn

    @cached_property
    def _withdrawn(self) -> set[frozenset[str]]:
        found = set()
        for line in re.findall(r"(?m)^[ \t]*#[ \t]*(- .*|[^#\s].*:.*)", self.text):
            for section in SECTIONS:
                # A comment is more often prose than a rule of this section.
                with suppress(InputError):
                    rules = Rules(f"{section}:\n  {line}")
                    found |= {frozenset(map(name_key, rule.fields)) for rule in rules}
        return found

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Name the file and this line in any error."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}, line {line}: {str(error).rstrip('.')}.") from None

    def _refuse(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.name}, line {_line(node)}: {problem}.")

    def _scalar(self, node: yaml.Node, what: str) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value:
            hint = "; put quotes round it if it has a colon or a bracket"
            raise self._refuse(node, f"{what} must be one value{hint}")
        if self.text[node.start_mark.index] == "!":
            raise self._refuse(node, "YAML would drop this !; write NOT, or put quotes round it")
        if not node.style and re.search(
            r"\n\s*- ", self.text[node.start_mark.index : node.end_mark.index]
        ):
            raise self._refuse(
                node,
                "rules cannot be chained, and YAML would join the next line to this one; indent both alike",
            )
        return str(node.value)

    def _items(self, node: yaml.Node) -> list[yaml.Node]:
        return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]

    def _entries(
        self, node: yaml.Node | None, example: str, known: Collection[str] = ()
    ) -> Iterator[tuple[str, yaml.Node]]:
        """Yield a mapping's entries. A key that comes twice counts twice."""
        if node is None or _is_empty(node):
            return
        if not isinstance(node, yaml.MappingNode):
            raise self._refuse(node, f"write this as {example}")
        for key, value in node.value:
            name = self._scalar(key, "a name")
            if known and name not in known:
                guess = difflib.get_close_matches(name, known, 1)
                advice = f"did you mean {guess[0]}?" if guess else f"use one of {', '.join(known)}."
                raise InputError(f"{self.name}, line {_line(key)}: {name!r} is unknown; {advice}")
            yield name, value

    def _condition(self, node: yaml.Node, sql: str, words: str) -> Condition:
        with self.at(_line(node)):
            return Condition.of(syntax.parse(sql), words, _line(node))

    def _of_column(self, name: str, key: str, node: yaml.Node) -> Iterator[Stated]:
        column = quoted_name(name)
        if _is_empty(node) and not node.value:
            example = "true" if key in SWITCHES else "..."
            raise self._refuse(node, f"{key} has no value; write {key}: {example}")
        if key == "enum":
            values = [
                self._scalar(each, "each value of enum")
                for each in self._items(node)
                if not _is_empty(each)
            ]
            if not values:
                raise self._refuse(node, "enum lists no value")
            listed = ", ".join(values) if len(values) <= SHOWN_VALUES else f"{len(values)} values"
            sql = f"{column} in ({', '.join(map(quoted_text, values))})"
            yield self._condition(node, sql, f"{name} is one of {listed}")
            return
        value = self._scalar(node, key)
        if key in LIMITS:
            sql, words = LIMITS[key]
            yield self._condition(
                node, sql.format(column, quoted_text(value)), words.format(name, value)
            )
        elif key == "pattern":
            sql = f"{column} ~ {quoted_text(f'^(?:{value})$')}"
            yield self._condition(node, sql, f"{name} matches {value}")
        elif (is_on := yaml.SafeLoader.bool_values.get(value.lower())) is None:
            raise self._refuse(node, f"{key} is true or false")
        elif is_on and key == "unique":
            yield Unique([name], text=f"{name} is unique", line=_line(node))
        elif is_on:
            yield self._condition(node, f"{column} is not null", f"{name} is never blank")

    def _of_section(self, section: str, node: yaml.Node) -> Iterator[Stated]:
        if section == "rules":
            for each in self._items(node):
                sql = self._scalar(each, "a rule")
                yield self._condition(each, sql, " ".join(sql.split()))
        elif section == "determines":
            for key, targets in self._entries(node, "postcode: [city, state]"):
                lines = {
                    self._scalar(each, "a column"): _line(each) for each in self._items(targets)
                }
                if not lines or name_key(key) in map(name_key, lines):
                    raise self._refuse(targets, f"list the other columns that {key} determines")
                for target, line in lines.items():
                    siblings = [name for name in lines if name != target][:MAX_SIBLINGS]
                    yield Determines(
                        [target, key],
                        text=f"{key} determines {target}",
                        line=line,
                        siblings=siblings,
                    )
        else:
            known = (*SWITCHES, *LIMITS, "pattern", "enum")
            example = "weight: {minimum: 0, maximum: 26}"
            for name, constraints in self._entries(node, example):
                for key, value in self._entries(constraints, example, known):
                    yield from self._of_column(name, key, value)

    @cached_property
    def _rules(self) -> list[Stated]:
        try:
            root = yaml.compose(self.text, yaml.SafeLoader) if len(self.text) <= MAX_BYTES else None
            size = _expanded_size(root) if root else len(self.text)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
            where = f", line {mark.line + 1}" if mark else ""
            raise InputError(
                f"{self.name}{where}: this is not YAML ({getattr(error, 'problem', error)}). "
                "Indent with spaces, and put a rule that starts with a quote after >- on a line of its own."
            ) from None
        if size > MAX_BYTES:
            raise InputError(f"{self.name} is over the limit of {MAX_BYTES:,} characters.")
        sections = self._entries(root, "sections named columns, rules and determines", SECTIONS)
        return [
            rule
            for section, node in sections
            if not _is_empty(node)
            for rule in self._of_section(section, node)
        ]
