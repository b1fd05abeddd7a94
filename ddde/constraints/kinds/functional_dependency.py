"""A field that another determines, as a postcode does its town."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.constraints.base import MIN_ROWS, WIDE_REACH, Constraint
from ddde.constraints.records import UNKNOWN, Records
from ddde.schema.quantiles import COMMON

SCREENED_PAIRS = 5000
MAX_DETERMINANTS = 6
MAX_NUMBER_KEYS = 200
# Two rows of one key must agree this share of the way from chance to always, to be worth measuring.
SCREENING_LIFT = 0.75


class Vote(NamedTuple):
    """What the other rows with the same key say of each row's value. All are (n,).

    Attributes:
        answer: Their commonest value, or ``UNKNOWN`` if there are none or they are tied.
        support: The number of them that have that value.
        own: The number of them that have the row's own value.
    """

    answer: Array
    support: Array
    own: Array


def vote(keys: Array, values: Array) -> Vote:
    """Take each row's leave-one-out majority. ``keys`` are codes, with -1 for none."""
    codes, distinct = pd.factorize(np.where(np.isfinite(values) & (keys >= 0), values, np.nan))
    voting = codes >= 0
    width = len(distinct) + 1
    pair, pairs = pd.factorize(keys[voting] * width + codes[voting])
    sizes = np.bincount(pair)
    own = np.zeros(len(keys), int)
    own[voting] = sizes[pair] - 1

    # Each key's three commonest values suffice to tell a tie once the row itself is left out.
    order = np.lexsort((-sizes, pairs // width))
    key = pairs[order] // width
    place = np.arange(len(key)) - np.searchsorted(key, key)
    top = place < 3
    counts, answers = np.zeros((2, 3, keys.max(initial=0) + 2), int)
    counts[place[top], key[top]] = sizes[order][top]
    answers[place[top], key[top]] = pairs[order][top] % width
    answers = answers[:, keys]
    counts = counts[:, keys] - ((answers == codes) & (counts[:, keys] > 0))
    support = counts.max(0)
    answer = np.append(distinct, UNKNOWN)[answers[counts.argmax(0), np.arange(len(keys))]]
    return Vote(np.where((counts == support).sum(0) == 1, answer, UNKNOWN), support, own)


def paired_rows(keys: Array) -> tuple[Array, Array]:
    """Pair rows that have the same key, at random, and return the positions of both sides."""
    order = np.random.default_rng(0).permutation(len(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    paired = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]) & (keys[order[1:]] >= 0))
    paired = paired[:: 1 + len(paired) // SCREENED_PAIRS]
    return order[paired], order[paired + 1]


class Candidate(NamedTuple):
    """Two rows of one ``key`` agree on the ``target`` this share, ``lift``, of the way from ``by_chance`` to always."""

    lift: float
    target: str
    key: str
    by_chance: float


def candidates(records: Records, least_lift: float) -> list[Candidate]:
    """Screen every pair of fields within reach on some pairs of rows. The highest lifts come first."""
    names = records.varying("category", "key", "time", "number")
    if len(names) < 2:
        return []
    codes = np.column_stack([records.codes(name) for name in names])
    counts = [np.bincount(column[column >= 0], minlength=1) for column in codes.T]
    by_chance = np.array([((each / each.sum().clip(1)) ** 2).sum() for each in counts])
    found = []
    for source, key in enumerate(names):
        first, second = paired_rows(codes[:, source])
        # Measurements that happen to be equal are no key.
        most = len(records) / (3 if records.fields[key].kind == "number" else 1.15)
        if len(first) < MIN_ROWS / 2 or len(counts[source]) > most:
            continue
        near = slice(max(source - WIDE_REACH, 0), source + WIDE_REACH + 1)
        both = (codes[first, near] >= 0) & (codes[second, near] >= 0)
        agree = ((codes[first, near] == codes[second, near]) & both).sum(0) / (both.sum(0) + 1)
        lifts = (agree - by_chance[near]) / (1 - by_chance[near] + 1e-9)
        for target, lift, chance in zip(
            names[near], lifts.tolist(), by_chance[near].tolist(), strict=True
        ):
            if target != key and lift >= least_lift:
                found.append(Candidate(lift, target, key, chance))
    return sorted(found, key=lambda each: -each.lift)


@dataclass
class FunctionalDependency(Constraint):
    """Rows that agree on the last field, the key, agree on the target.

    Without a lookup table, a row is set against the other rows of its file.

    Attributes:
        keys: The keys of the lookup table, ascending.
        answers: The target for each key.
        counts: The number of training rows that had each key and its answer.
    """

    keys: list[float] = field(default_factory=list)
    answers: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    kind = "functional dependency"
    directed = True
    computes = True

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        tried = Counter[str]()
        for each in candidates(records, SCREENING_LIFT):
            tried[each.target] += 1
            if tried[each.target] <= MAX_DETERMINANTS:
                yield from cls([each.target, each.key]).accepted(records)

    @property
    def key(self) -> str:
        return self.fields[-1]

    @property
    def spans_rows(self) -> bool:
        return not self.keys

    @property
    def preference(self) -> tuple[float, ...]:
        return (*super().preference, 1, -self.support)

    def _dependent(self, records: Records) -> Array:
        """Return the quantity that is constant within a key, (n,)."""
        return records[self.target]

    def vote(self, records: Records) -> Vote:
        if not self.keys:
            return vote(records.codes(self.key), self._dependent(records))
        keys = np.array(self.keys)
        source = np.where(np.isinf(records[self.key]), np.nan, records[self.key])
        place = np.searchsorted(keys, source - 1e-7 * np.abs(source)).clip(max=len(keys) - 1)
        known = np.isclose(keys[place], source, rtol=1e-7, atol=0)
        answer = np.where(known, np.array(self.answers)[place], UNKNOWN)
        return Vote(answer, np.array(self.counts)[place] * known, np.zeros(len(records), int))

    def applies(self, records: Records) -> Array:
        return np.asarray(super().applies(records) & (self.vote(records).support > 0))

    def holds(self, records: Records) -> Array:
        answer, support, own = self.vote(records)
        rounding = 1e-7 if self.keys else 0.0
        return np.isclose(records[self.target], answer, rtol=rounding, atol=0) | (own >= support)

    def solve(self, records: Records, name: str) -> Array:
        return self.vote(records).answer if name == self.target else super().solve(records, name)

    def exception_rate(self, records: Records) -> Array:
        """A key with few rows shows little. Errors seldom agree, so rows that do are a change or a subgroup."""
        _, support, own = self.vote(records)
        shared = np.where(own < support, own / (1 + own), 0)
        return np.asarray(1 - self.compliance + 1 / (1 + support) + shared)

    def certainty(self, records: Records, name: str) -> Array:
        _, support, own = self.vote(records)
        return np.asarray(self.compliance * support / (support + own + 0.3))

    def saved(self, records: Records) -> Iterator[Constraint]:
        """Store a lookup table. One of ids or dates would hold rows, so those are never stored."""
        target = records.fields[self.target]
        source = records.fields[self.key]
        if target.variable is None or source.kind == "time":
            return
        if source.kind == "key" or self.keys:
            yield self
            return
        owners = np.arange(len(records)) if records.owners is None else records.owners
        rows = pd.DataFrame({"key": records[self.key], "answer": self._dependent(records)})
        rows = rows.assign(owner=owners)[super().applies(records) & (records.codes(self.key) >= 0)]
        # What is fixed for each entity agrees with itself, so each entity counts once for a key.
        distinct = rows.drop_duplicates(["key", "owner"])
        if len(distinct) < len(rows) and not any(self.accepted(records.at(distinct.index))):
            return
        table = rows.value_counts(["key", "answer"]).reset_index().groupby("key").first()
        if target.kind == "number":
            # The target may be missing for all but one of a key's individuals.
            sharing = rows.groupby("answer")["owner"].nunique()
            table = table[table["answer"].map(sharing) >= COMMON]
        if source.kind == "number":
            sizes = distinct.groupby("key").size()
            table = table[sizes[table.index] >= COMMON][: MAX_NUMBER_KEYS + 1]
        if 0 < len(table) <= (MAX_NUMBER_KEYS if source.kind == "number" else np.inf):
            yield replace(
                self,
                keys=table.index.tolist(),
                answers=table["answer"].tolist(),
                counts=table["count"].tolist(),
            )

    def describe(self, records: Records) -> str:
        return f"{self.key} determines {self.target}"
