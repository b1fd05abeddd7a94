"""Telling the columns that identify people, whose values a model must not keep."""

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.kinds import ID_WORDS, WEAK_ID_WORDS, words

CONTACTS = {
    "email", "mail", "phone", "telephone", "telefon", "tel", "mobile", "cell", "fax", "address",
    "adresse", "iban", "ssn", "passport", "ip", "imei", "plate", "login",
    "username", "surname", "firstname", "lastname", "fullname", "vorname", "nachname", "mrn",
}  # fmt: skip
ROLES = {
    "name", "first", "last", "full", "given", "family", "nom", "nombre", "person", "patient",
    "subject", "participant", "respondent", "customer", "client", "user", "member", "employee",
    "staff", "student", "pupil", "teacher", "doctor", "physician", "nurse", "driver", "owner",
    "holder", "cardholder", "manager", "agent", "rep", "salesperson", "operator", "author", "buyer",
    "seller", "payee", "payer", "sender", "recipient", "contact", "guest", "passenger", "tenant",
    "applicant", "donor", "approver", "assignee", "by", "account", "acct", "card", "kunde",
    "mitarbeiter", "cliente", "paciente",
}  # fmt: skip
SUFFIXES = ID_WORDS | WEAK_ID_WORDS | {"name", "code", "num", "line", "1", "2"}
# An e-mail address, an IBAN, an IP address, a social security, card or telephone number, a house.
FORMS = (
    r".*[^@\s]@[^@\s]+\.\w+>?|[a-z]{2}\d\d(?: ?[a-z\d]{4}){3,7}(?: ?[a-z\d]{1,3})?"
    r"|(?:\d{1,3}\.){3}\d{1,3}|\+?(?:\(?\d\)?[ .-]?){9,19}"
    r"|\d+[a-z]?,? .+ (?:st|street|rd|road|ave|avenue|lane|drive|way|blvd)\b.*"
    r"|.+(?:stra(?:ss|ß)e|str\.|weg|gasse) \d+.*"
)
FULL_NAME = r"[^\W\d_][\pL.'-]*(?:,? [\pL.'-]+){1,3}"
# Fewer values than this under a name like "customer" are kinds of customer.
MANY = 10


def _head(name: str) -> str:
    """The word that says what a column is of: "patient" for patient_id, "product" for product name."""
    parts = words(name)
    while len(parts) > 1 and parts[-1] in SUFFIXES:
        parts.pop()
    bare = parts[-1].removesuffix("id").removesuffix("name")
    return bare if bare in ROLES else parts[-1]


def in_text(name: str, keys: pd.Series) -> bool:
    """From a column's name and its distinct keys."""
    keys, head = keys[keys != ""], _head(name)
    if keys.empty:
        return False
    coded = keys.str.contains(r"\d").mean() > 0.5
    full_names = keys.str.fullmatch(FULL_NAME).mean() > 0.8 and len(keys) > 2
    named = (head in CONTACTS or head in ROLES) and (
        len(keys) >= MANY or full_names or (coded and len(keys) > 2)
    )
    return bool(named or keys.str.fullmatch(FORMS).mean() > 0.5)


def in_numbers(name: str, values: Array) -> bool:
    """Long numbers of one width, or serial ones, under a name that speaks of people."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if _head(name) not in (CONTACTS | ROLES) - {"first", "last", "full", "cell"}:
        return False
    if len(distinct) < 3 or (distinct % 1).any():
        return False
    long = distinct[0] >= 10_000 and distinct[-1] < 20 * distinct[0]
    serial = len(distinct) > 0.8 * np.ptp(distinct) and counts.max() < 5 * np.median(counts)
    return bool(long or (len(distinct) >= MANY and (serial or words(name)[-1] in SUFFIXES)))
