"""Card numbers and national identity numbers, known by their check digits."""

import pandas as pd
from stdnum import iban, luhn, verhoeff
from stdnum.be import nn
from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.cz import rc
from stdnum.de import idnr
from stdnum.es import dni
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.gb import nhs
from stdnum.it import codicefiscale
from stdnum.nl import bsn
from stdnum.no import fodselsnummer
from stdnum.pl import pesel
from stdnum.ro import cnp
from stdnum.tr import tckimlik

SCHEMES = (
    luhn, verhoeff, iban, nn, cpf, ric, rc, idnr, dni, hetu, nir, nhs, codicefiscale, bsn,
    fodselsnummer, pesel, cnp, tckimlik,
)  # fmt: skip
# One number in ten passes a check digit by chance, so this many do not.
TRIED = 30
LEAST_TRIED = 6
PASSING = 0.8


def have_check_digits(keys: pd.Series) -> bool:
    """Say whether most of these distinct values are valid under one scheme."""
    some = keys.iloc[:TRIED]
    return len(some) >= LEAST_TRIED and any(
        some.map(scheme.is_valid).mean() > PASSING for scheme in SCHEMES
    )
