"""Rare values that lie close to a common one.

A typo changes any character with like chance. A new value that is right changes whole words, for
words that the column knows or, at a price for each letter, for new ones. So "Heights North" beside
"Heights South" is no typo, and "Heigths South" is.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import OSA, Levenshtein

from ddde import priors
from ddde.arrays import Array
from ddde.schema import personal_data
from ddde.schema.variables import Category
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import shown

CAUSE = "typo"
MAX_COMMON = 500
BLOCK = 5000
EDITS_A_PLACE = 60
# A new word costs this factor a letter, until it is as rare as any word of a dictionary.
LETTERS = 10.0
RAREST_WORD = 5e-6
# A common value has this many times the rows of its typos.
COMMONER = 3
# Iceland is close to Ireland. Unless the hand or many others like it explain a typo, its odds stay under these.
MOST_ALONE = 0.8
MANY = 5
# Codes and words of up to this length all lie close to one another, so their looks repair nothing.
LONGEST_CODE = 4
LEAST_ODDS = 0.005
# A saved category that gains levels this often is open to new ones.
OPEN_LEVELS = 0.002
KEYS = "qwertyuiop asdfghjkl zxcvbnm"
WORDS = re.compile(r"[^\W\d_]+|.", re.DOTALL)


class Typos(NamedTuple):
    """For each value: the odds that it is a typo, of which value, and how sure that choice is."""

    odds: Array
    meant: Array
    certainty: Array


def _nearest(texts: list[str], counts: Array) -> tuple[Array, Array, Array]:
    """Return each value's likeliest common one or -1, log(its count times the edits' chance), and its share."""
    common = np.argsort(-counts, kind="stable")[: min(MAX_COMMON, (counts >= COMMONER).sum())]
    meant = np.full(len(texts), -1)
    best = np.full(len(texts), -np.inf)
    certainty = np.zeros(len(texts))
    rare = np.flatnonzero((counts > 0) & (COMMONER * counts <= counts.max()))
    zeroed = pd.Series(texts, dtype="str").str.replace(r"\d", "0", regex=True)
    shapes = pd.factorize(zeroed.str.replace("0+", "0", regex=True))[0]
    choices = [texts[i] for i in common]
    lengths = np.array([*map(len, choices)])
    limit = np.minimum(np.maximum(1, np.rint(0.3 * lengths)), lengths // 2)
    for block in np.array_split(rare, 1 + len(rare) // BLOCK) if len(common) else ():
        edits = process.cdist(
            [texts[i] for i in block], choices, scorer=OSA.distance, score_cutoff=int(limit.max())
        )
        close = (edits <= limit) & (COMMONER * counts[block, None] <= counts[common])
        # Another digit makes another number or code, which only its row could show to be wrong.
        close &= shapes[block, None] != shapes[common]
        own, other = np.nonzero(close)
        pairs = zeroed.iloc[block[own]].tolist(), zeroed.iloc[common[other]].tolist()
        close[own, other] = process.cpdist(*pairs, scorer=OSA.distance) == edits[own, other]
        weight = np.log(counts[common]) - edits * np.log(
            EDITS_A_PLACE * lengths / np.maximum(edits / 2, 1)
        )
        weight = np.where(close, weight, -np.inf)[close.any(1)]
        block = block[close.any(1)]
        meant[block] = common[weight.argmax(1)]
        best[block] = weight.max(1)
        certainty[block] = 1 / np.exp(weight - best[block, None]).sum(1)
    return meant, best, certainty


def _log_new_value(words: list[str], near: list[str], known: Counter[str], values: int) -> float:
    """The log-chance of these words as a new value: from nothing, or by changing another one's."""

    def log_word(word: str) -> float:
        fresh = 0.1 if word.isdigit() else max(LETTERS ** -len(word) / 5, RAREST_WORD)
        return math.log(fresh + known[word] / (known.total() + 1))

    changed = -math.log(2 * values)
    for edit in Levenshtein.editops(near, words):
        changed += -math.log(len(near)) + (
            0 if edit.tag == "delete" else log_word(words[edit.dest_pos])
        )
    return max(changed, sum(map(log_word, words)))


def _is_keyboard_error(text: str, meant: str) -> bool:
    """Two letters crossed, an inner one left out, one doubled, or a neighbouring key or a sign for a letter."""
    edits = Levenshtein.editops(meant, text)
    if len(edits) != 1:
        return sorted(text) == sorted(meant)
    [(kind, old, new)] = [(edit.tag, edit.src_pos, edit.dest_pos) for edit in edits]
    if kind == "delete":
        return 0 < old < len(meant) - 1
    if kind == "insert":
        return text[new] in meant[max(old - 1, 0) : old + 1]
    return not text[new].isalpha() or any(
        pair in KEYS for pair in (text[new] + meant[old], meant[old] + text[new])
    )


def typos_among(texts: list[str], counts: Array) -> Typos:
    """Find the typos among a column's distinct values, given in lower case with their counts."""
    meant, log_typo, certainty = _nearest(texts, counts)
    suspects = np.flatnonzero(meant >= 0)
    odds = np.zeros(len(texts))
    if not len(suspects):
        return Typos(odds, meant, certainty)
    trusted = np.flatnonzero((meant < 0) & (counts > 0))
    known = Counter(word for i in trusted[: 10 * BLOCK] for word in WORDS.findall(texts[i]))
    words = {i: WORDS.findall(texts[i]) for i in {*suspects, *meant[suspects]}}
    log_new = [_log_new_value(words[i], words[meant[i]], known, len(trusted)) for i in suspects]
    rows = Counter[str]()
    for i, own in words.items():
        rows.update(dict.fromkeys(own, counts[i]))
    changed, original = (
        [[w for w in words[a] if w not in words[b] and w.isalpha()] for a, b in pairs]
        for pairs in (
            zip(suspects, meant[suspects], strict=True),
            zip(meant[suspects], suspects, strict=True),
        )
    )
    copies, originals = (
        np.maximum(counts[own], [min((rows[w] for w in each), default=0) for each in part])
        for own, part in ((suspects, changed), (meant[suspects], original))
    )
    # A right word recurs more readily than a typo does, unless its original is far commoner.
    repeats = (copies - 1) * np.log1p(50 * copies / originals)
    is_long = [max(map(len, each), default=0) > LONGEST_CODE for each in original]
    certainty[suspects] *= np.where(is_long, 1, 0.6)
    evidence = np.exp((log_typo[suspects] - log_new - repeats).clip(max=50))
    chance = np.zeros(len(texts))
    rate = priors.TYPO
    for _ in range(4):
        new_values = ((1 - chance) * (counts == 1)).sum() + 0.5
        odds[suspects] = rate * evidence / new_values
        chance = odds / (1 + odds)
        rate = (priors.TYPO + chance @ counts / counts.sum()) / 2
    likely = np.flatnonzero(odds > MOST_ALONE)
    # Where values are many, some are close by chance; typos are a large share of the rare ones.
    if len(likely) < MANY or 2 * len(likely) < ((counts > 0) & (counts <= 2)).sum():
        odds[[i for i in likely if not _is_keyboard_error(texts[i], texts[meant[i]])]] = MOST_ALONE
    return Typos(odds, meant, certainty)


class Misspelling(NamedTuple):
    """The rows that have one suspect value, and the ``meant`` value that ``common`` rows have."""

    rows: Array
    odds: float
    meant: object
    common: int
    certainty: float
    exact: bool


class TypoDetector(ErrorDetector):
    """Against a saved model the known values are its levels, so that a row is judged alone."""

    uses_other_rows = False

    def find(self) -> Iterator[Suspect]:
        for column in range(len(self.table.columns)):
            for rows, odds, meant, common, certainty, exact in self._misspellings(column):
                chart = partial[dict[str, object]](dict, levels=[(meant, certainty)])
                for row in rows.tolist():
                    cell = shown(self.table.raw(row, column))
                    reason = f"{cell} is close to {shown(meant)}, which {common:,} rows have"
                    proposal = Proposal(
                        CAUSE, reason, meant, certainty, exact, chart=chart, corroborates=True
                    )
                    yield Suspect(row, column, odds, proposal)

    def _misspellings(self, column: int) -> Iterator[Misspelling]:
        inspection = self.inspection
        entered = np.flatnonzero(inspection.enters[column])
        if self.table.is_measured(column):
            return
        if inspection.model and len(entered) and inspection.conditional_models:
            yield from self._against_levels(column, int(entered[0]))
        elif not inspection.row_wise:
            yield from self._within_file(column)

    def _within_file(self, column: int) -> Iterator[Misspelling]:
        table = self.table
        words = table.vocabulary(column)
        codes, texts, counts = table.spellings(column)
        odds, meant, certainty = typos_among(texts, counts)
        rows = pd.Series(codes).groupby(codes).indices
        # Among names, or many other rare values, one that is close to another can be so by chance.
        is_open = np.sum((counts == 1) & (meant < 0)) > max(MANY, np.sum(odds > MOST_ALONE))
        exact = bool((odds > 1).any()) and not (
            is_open
            or personal_data.in_text(table.columns[column].name, pd.Series(words.keys, dtype="str"))
        )
        for code in np.flatnonzero(odds > LEAST_ODDS):
            value = table.value(words.rows[meant[code]], column)
            common = counts[meant[code]]
            yield Misspelling(rows[code], odds[code], value, common, certainty[code], exact)

    def _against_levels(self, column: int, index: int) -> Iterator[Misspelling]:
        inspection = self.inspection
        variable = inspection.schema.variables[index]
        unseen = np.flatnonzero(inspection.values[:, index] < 0)
        if not isinstance(variable, Category) or not len(unseen):
            return
        levels = variable.levels
        counts = inspection.conditional_models[0].level_counts(index) * (np.array(levels) != "")
        cells = self.table.cells[variable.column].iloc[unseen]
        texts = self.table.columns[column].keys(cells).to_numpy()
        exact = variable.unseen < OPEN_LEVELS
        for text, places in pd.Series(texts).groupby(texts).indices.items():
            # Only a value within reach of a level is worth the whole comparison.
            if process.extractOne(text, levels, scorer=OSA.normalized_distance, score_cutoff=0.5):
                typos = typos_among([*levels, text], np.append(counts, 1))
                odds, meant, certainty = (each[-1] for each in typos)
                if odds > LEAST_ODDS:
                    value = variable.labels[meant]
                    yield Misspelling(unseen[places], odds, value, counts[meant], certainty, exact)
