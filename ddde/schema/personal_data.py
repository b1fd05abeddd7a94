"""Telling the columns that identify people, whose values a model must not keep."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema import gazetteer
from ddde.schema.cells import SURVEYED_ROWS, Parsed
from ddde.schema.kind_inference import ID_WORDS, WEAK_ID_WORDS, words
from ddde.schema.support import is_fixed


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Any of these in a column's name says that its codes reach someone.
CONTACTS = _set(
    """email mail phone telephone telefon tel mobile cell msisdn fax address adresse iban ssn nhs passport
    ip imei plate licence license policy login username mrn uid cc"""
)
NAMES = _set("first last full given family sur f l fore nick vor nach nom prenom nombre apellido")
PEOPLE = _set(
    """person patient participant respondent customer client user member employee emp staff student pupil
    teacher doctor physician surgeon consultant nurse driver holder cardholder manager rep salesperson
    cashier clerk author guest passenger tenant applicant donor approver assignee beneficiary kin kunde
    mitarbeiter cliente paciente name"""
)
# These name kinds as often as individuals.
PERHAPS_PEOPLE = _set(
    "subject owner agent operator buyer seller payee payer sender recipient contact by account acct card"
)
# The names of these can have the shape of people's.
THINGS = _set(
    """product item article model brand title description category type dish species team company supplier
    vendor merchant store shop branch school hospital station stop airport location site city town zone
    country state county region district province borough postcode postal zip place league make class group
    area metro neighborhood neighbourhood village municipality territory nation island river lake park route
    college university institution organization organisation agency department firm manufacturer publisher
    pollster outlet source club franchise conference tournament race competition event election
    ingredient recipe food drug material variety breed song album film movie book game show episode
    industry sector occupation genre topic language currency component socket chip engine"""
)
SUFFIXES = ID_WORDS | WEAK_ID_WORDS | {"name", "code", "num", "line", "1", "2"}
# Common given names of several languages. A column of people has some of them, whatever it is called.
GIVEN_NAMES = _set(
    """aaron adam ahmed aisha alan alex alexander ali alice amanda amy ana andrea andreas andrew angela ann
    anna anne anthony antonio ashley barbara ben benjamin betty bob brandon brian carlos carol catherine
    charles chris christian christina christine christopher claire daniel david deborah dennis diana donald
    donna edward elena elizabeth emily emma eric eva fatima francesco frank gary george giuseppe grace hannah
    hans heather helen henry hiroshi ivan jack jacob james jan jane jason jean jeffrey jennifer jessica
    john jonathan jose joseph joshua juan julia julie justin karen katherine kelly kenneth kevin kimberly
    laura lauren linda lisa lucas luis marco margaret maria marie mark martin mary matthew melissa michael
    michelle mike mohammed muhammad nancy nicholas nicole noah olga oliver olivia omar patricia patrick paul
    pedro peter pierre priya rachel rahul raj rebecca richard robert ryan sam samuel sandra sara sarah scott
    sofia sophie stefan stephanie stephen steven susan thomas timothy tom wei william"""
)
EMAIL = r".*[^@\s]@[^@\s]+\.\w+>?"
# An IBAN, and a house.
ALWAYS = (
    r"[a-z]{2}\d\d(?: ?[a-z\d]{4}){3,7}(?: ?[a-z\d]{1,3})?"
    r"|\d+[a-z]?,? .+ (?:st|street|rd|road|ave|avenue|lane|drive|way|blvd)\b.*"
    r"|.+(?:stra(?:ss|ß)e|str\.|weg|gasse) \d+.*"
)
# An IP address, and a telephone, card or social security number; but no range such as 10000-19999.
IF_MANY = r"(?:\d{1,3}\.){3}\d{1,3}|\+?(?:\(?\d\)?[ .-]?){9,19}"
RANGE = r"[1-9]\d* ?- ?\d+"
FEW = 3
MANY = 10
VERY_MANY = 30
# A value that this many rows share, among few values, is a kind, whatever its column is called.
SHARED_ROWS = 20
MOSTLY = 0.8
LONGEST_NAME = 5
LEAST_DIGITS = 7


def _head(name: str) -> str:
    """The word that says what a column is of: "patient" in patient_id, and "age" in age_of_driver."""
    parts = words(name)
    for link in {"of", "per"} & {*parts[1:]} if parts[-1] != "kin" else ():
        parts = parts[: parts.index(link)] if link in parts else parts
    while len(parts) > 1 and parts[-1] in SUFFIXES:
        parts.pop()
    bare = parts[-1].removesuffix("id").removesuffix("name")
    return bare if bare in PEOPLE | PERHAPS_PEOPLE | NAMES else parts[-1]


def _are_shaped_like_names(keys: pd.Series) -> bool:
    lengths = keys.str.split(r"[\s,]+", regex=True).str.len()
    return bool((lengths.between(2, 4) & ~keys.str.contains(r"[\d/&()_:]")).mean() >= 0.95)


def _are_full_names(keys: pd.Series) -> bool:
    """Values of a few words, in any language.

    No word is in most of them, as "Ltd" is in firms'. And they have over twice the 2 sqrt(n) words
    that suffice for n pairs such as "red chair".
    """
    if not _are_shaped_like_names(keys):
        return False
    uses = keys.str.split(r"[\s,]+", regex=True).explode().value_counts()
    return bool(uses.max() < len(keys) / 2 and len(uses) > 4 * np.sqrt(len(keys)))


def _are_places(keys: pd.Series) -> bool:
    """Say whether most values name a place: as a whole, or in a part such as the "WI" of "Madison, WI"."""
    parts = keys.str.split(r"\s*[,(/]\s*", regex=True).explode().str.rstrip(")")
    # "Washington, George" is a person.
    is_place = parts.isin(gazetteer.places()) & ~parts.isin(gazetteer.given_names())
    last = is_place.groupby(level=0).last()
    return bool((keys.isin(gazetteer.places()) | last).mean() > 0.5)


def _share_a_noun(keys: pd.Series) -> bool:
    """Say whether many values have a word for a thing in them, as "Ohio State University" has."""
    nouns = keys.str.split(r"\W+", regex=True).explode().isin(THINGS - gazetteer.family_names())
    return bool(nouns.groupby(level=0).any().mean() > 0.25)


def _are_things(name: str, keys: pd.Series) -> bool:
    """Say whether a heading or its values show things, where only their shape or structure suggests people."""
    head = _head(name)
    # Under "team_lead", names are those of people. Under "team_abbr", codes are those of teams.
    nouns = (
        [head] if _are_shaped_like_names(keys) or head in PEOPLE | PERHAPS_PEOPLE else words(name)
    )
    if any(THINGS & {noun, noun.removesuffix("s")} for noun in nouns):
        return True
    return _are_places(keys) or _share_a_noun(keys)


def _are_unspaced_names(keys: pd.Series) -> bool:
    """Say whether values are a family name run together with a given one, as in Chinese, Japanese and Korean."""
    if keys.str.fullmatch(r"\p{Lo}{2,5}").mean() < MOSTLY:
        return False
    families = gazetteer.family_names()
    known = keys.str[:1].isin(families) | keys.str[:2].isin(families)
    return bool(known.mean() >= MOSTLY)


def by_structure(name: str, parsed: Parsed, others: Iterable[Parsed]) -> bool:
    """Say whether a column of text has many values that each fix other cells, with no sign that they are things.

    Args:
        others: The table's other columns.
    """
    keys = pd.Series([*{*parsed.keys} - {""}], dtype="str")
    if len(keys) < MANY or keys.str.count(" ").median() >= LONGEST_NAME:
        return False
    if _are_unspaced_names(keys):
        return not _are_things(name, keys)
    rows = np.flatnonzero(np.isfinite(parsed.values))[:SURVEYED_ROWS]
    owners = parsed.values[rows]
    distinct = []
    for other in others:
        counts = pd.Series(other.values[rows]).value_counts(normalize=True)
        if counts.empty:
            continue
        # Another name for the same values, such as a code, tells nothing about them.
        is_whole = all(value.is_integer() for value in counts.index)
        is_code = other.keys or (is_whole and np.ptp(counts.index) < 2 * len(counts))
        is_synonym = len(counts) == len(np.unique(owners)) and is_code
        if (
            len(counts) > 1
            and counts.iloc[0] < MOSTLY
            and not is_synonym
            and is_fixed(other.values[rows], owners)
        ):
            distinct.append(len(counts))
    # A few values need more than one coarse column to go by, since kinds fall into broader kinds too.
    is_enough = (
        len(keys) >= VERY_MANY
        or (len(distinct) > 1 and len(rows) < SHARED_ROWS * len(keys))
        or max(distinct, default=0) > MOSTLY * len(keys)
    )
    return bool(distinct and is_enough and not _are_things(name, keys))


def _are_personal_numbers(keys: pd.Series) -> bool:
    """Long codes with a valid check digit are cards or identity numbers, whatever their heading."""
    if keys.str.count(r"\d").median() < LEAST_DIGITS:
        return False
    # The schemes take a while to import, and few tables need them.
    from ddde.schema.personal_numbers import have_check_digits

    return have_check_digits(keys)


def in_text(name: str, keys: pd.Series, rows: int = 0) -> bool:
    """Tell from a column's name, its distinct keys and its number of rows."""
    keys = keys[keys != ""]
    head = _head(name)
    parts = words(name)
    if keys.empty:
        return False
    coded = keys.str.contains(r"\d").mean() > 0.5
    named = parts[-1].endswith(("name", "nom")) and head in NAMES | PEOPLE - {"name"}
    contact = (
        bool({*parts} & CONTACTS)
        and head not in THINGS
        and (coded or head in ("username", "login", "address"))
    )
    # Codes of one digit, such as R1 to R3, number the groups of this table and reach no one.
    issued = coded and keys.str.contains(r"\d\d").any()
    least = MANY if head in PEOPLE else VERY_MANY if head in PERHAPS_PEOPLE else np.inf
    if named or contact or (issued and head in PEOPLE | PERHAPS_PEOPLE):
        least = FEW
    if len(keys) < MANY and rows >= SHARED_ROWS * len(keys) and least < np.inf:
        is_known = named and keys.isin(gazetteer.given_names() | gazetteer.family_names()).any()
        least = FEW if is_known else MANY
    tokens = keys.str.split(r"[\s,.]+", n=3, regex=True).explode()
    given = tokens.isin(GIVEN_NAMES).groupby(level=0).any()
    numbers = keys.str.fullmatch(IF_MANY) & ~keys.str.fullmatch(RANGE)
    return bool(
        len(keys) >= least
        or keys.str.fullmatch(EMAIL).any()
        or _are_personal_numbers(keys)
        or keys.str.fullmatch(ALWAYS).mean() > 0.3
        or (numbers.sum() >= MANY and numbers.mean() > 0.3)
        or (head not in THINGS and given.sum() >= 2 and given.mean() >= 0.25)
        or (len(keys) >= VERY_MANY and _are_full_names(keys) and not _are_things(name, keys))
    )


def in_numbers(name: str, values: Array) -> bool:
    """Tell identity numbers, and long or serial numbers under a name that speaks of people."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < FEW or (distinct % 1).any():
        return False
    if _are_personal_numbers(pd.Series(distinct[:: 1 + len(distinct) // 100]).map("{:.0f}".format)):
        return True
    head = _head(name)
    parts = words(name)
    one_width = distinct[0] < distinct[-1] < 20 * distinct[0]
    if {*parts} & CONTACTS and not {*parts} & {"of", "per"} and one_width and distinct[0] >= 1e6:
        return True
    if head not in PEOPLE | PERHAPS_PEOPLE | {"uid"}:
        return False
    serial = len(distinct) > 0.8 * np.ptp(distinct) and counts.max() < 5 * np.median(counts)
    numbered = serial or parts[-1] in SUFFIXES
    return bool((one_width and distinct[0] >= 10_000) or (len(distinct) >= MANY and numbered))
