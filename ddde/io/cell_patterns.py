"""What blanks, numbers, units and dates look like, as patterns for lower-case cells."""

import re
from collections import Counter
from collections.abc import Iterable

MISSING_MARKERS = (
    "", "na", "n/a", "nan", "nat", "null", "<na>", "\\n", "-", "--", "?", ".",
    "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "0000-00-00", "0000-00-00 00:00:00",
)  # fmt: skip
CURRENCY = r"(?:\b(?:r|us|a|c|nz|hk))?\$|[€£¥₹₩₽₺₪]|zł|kč|\b(?:usd|eur|gbp|chf|jpy|cad|aud|inr|sek|nok|dkk|pln|kr)\b\.?"
# Only listed units count: any other suffix is as likely to be a code (4G, 17A) or a factor (850K).
UNIT_SYMBOLS = (
    "mg|g|kg|oz|mm|cm|m|km|ft|in|mi|m2|m3|sq ?ft|ml|l|ms|s|h|°c|°f|°|deg ?[cf]|m/s|km/h|mph|rpm|bpm|hz"
    "|mv|v|ma|w|kw|kwh|kcal|pa|hpa|kpa|bar|mbar|psi|mmhg|ppm|db|mg/dl|mg/l|mmol/l|kb|mb|gb|px"
)
UNIT_WORDS = "lb|gram|inch|mile|lit(?:re|er)|met(?:re|er)|sec|second|min|minute|hr|hour|day|week|month|yr|year"
UNIT = rf"(?:{UNIT_SYMBOLS}|(?:{UNIT_WORDS})(?:e?s)?)\.?"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"([01]?\d|2[0-3]):\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
DATE = (
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(19|20)\d\d-(0\d|1[012])|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"
    r"|\d{1,2}[-/]\d{1,2}[-/]\d\d|\d\d\.\d\d\.\d\d"
    rf"|(\d{{1,2}}[a-z.]*[- /])?{MONTH}[-, /]+\d{{2,4}}|{MONTH}[- /]\d{{1,2}}[a-z]*,?[- /]\d{{4}})"
)
ZONE = r" ?(?:z|utc|gmt|[a-z]{1,3}[sde]t|(?:utc|gmt)?[+-](?:[01]?\d)(?::?[0-5]\d)?(?: [a-z]{3,4})?)"
TIME = rf"{DATE}([t,: ]+{CLOCK}({ZONE})?)?|{CLOCK}({ZONE})?"

_SIGNS = rf"(?:[-+\u2212()%\s]|{CURRENCY}|[cd]r)*"
_NUMBER = rf"{_SIGNS}[.,]?\d(?:[\d.,'\u2019]|\s\d{{3}})*(?:e[+-]?\d+)?{_SIGNS}"
_LOOKS = {
    "time": re.compile(TIME),
    "number": re.compile(_NUMBER),
    "measure": re.compile(rf"{_NUMBER}{UNIT}"),
}
VALUES = tuple(_LOOKS)


def look(cell: str) -> str:
    """Roughly what a cell holds: one of ``VALUES``, "blank" or "text"."""
    plain = cell.strip().lower()[:100]
    if plain in MISSING_MARKERS:
        return "blank"
    return next((name for name, pattern in _LOOKS.items() if pattern.fullmatch(plain)), "text")


def usual_look(cells: Iterable[str]) -> str:
    looks = Counter(map(look, cells))
    del looks["blank"]
    return max(looks, key=lambda name: (looks[name], name in VALUES), default="blank")
