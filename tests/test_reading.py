"""Files as people save them give the values of the clean file, or an error that names the cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ddde.data import inference, readers, tables
from ddde.data.cells import Spelling
from ddde.errors import InputError

CLEAN = """when,café,price,n
2024-03-25 14:05:00,Zoë,1234.5,3
2024-04-02 09:30:00,Ann Lee,0.25,
2024-04-03 18:00:00,Zoë,-7.125,5
"""
FRAME = pd.DataFrame(
    {
        "when": pd.to_datetime(["2024-03-25 14:05", "2024-04-02 09:30", "2024-04-03 18:00"]),
        "café": ["Zoë", "Ann Lee", "Zoë"],
        "price": [1234.5, 0.25, -7.125],
        "n": [3, None, 5],
    }
)
EXPECTED = [[14, 0, 1234.5, 3], [9, 1, 0.25, np.nan], [18, 0, -7.125, 5]]
KINDS = {"when": "timestamp", "café": "category", "price": "continuous", "n": "count"}


def dated(*dates):
    text = CLEAN
    for old, new in zip(FRAME["when"].astype(str), dates, strict=True):
        text = text.replace(old, new)
    return text


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands and currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-7.125", "(7.125)"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "comments": "# from a, b, c, d\n# more\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2024-04", "\n\n,,,\n2024-04") + "\n\n",
    "a total and a rule": CLEAN.replace(",n\n", ",n\n-,-,-,-\n") + "Total,,1227.625,8\n",
    "a row of units": CLEAN.replace(",n\n", ",n\n,,$,[pieces]\n"),
    "a full stop": CLEAN.replace("Lee", "Lee."),
    "spreadsheet days": dated("45376.5868055556", "45384.3958333333", "45385.75"),
    "case and spacing": CLEAN.replace("price", " PRICE ").replace("Ann Lee", " ann  LEE"),
    "markers": CLEAN.replace("0.25,", "0.25,N/A"),
    "extra column": CLEAN.replace("\n", ",x\n"),
    "day first": dated("25/03/2024 14:05", "02/04/2024 09:30", "03/04/2024 18:00"),
    "month first": dated("3/25/24 2:05 PM", "4/2/24 9:30 AM", "4/3/24 6:00 PM"),
    "month names": dated("25 Mar 2024 14:05", "2 Apr 2024 09:30", "3 Apr 2024 18:00"),
    "offsets": dated(
        "2024-03-25T14:05:00+01:00", "2024-04-02T09:30:00+02:00", "2024-04-03T18:00:00Z"
    ),
}


def read(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tables.read_sample(Path(name), 10**6, 0)[0]


def values(frame, **spelling):
    return inference.fit_schema(FRAME, KINDS, Spelling()).parse(frame, Spelling(**spelling))


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_text_variants(content):
    np.testing.assert_array_equal(values(read(content)), EXPECTED)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.jsonl"])
def test_formats(name):
    {
        "t.csv.gz": lambda: Path(name).write_bytes(gzip.compress(CLEAN.encode())),
        "t.parquet": lambda: FRAME.to_parquet(name),
        "t.xlsx": lambda: FRAME.to_excel(name, index=False, startrow=2),
        "t.jsonl": lambda: FRAME.to_json(name, orient="records", lines=True, date_format="iso"),
    }[name]()
    np.testing.assert_array_equal(values(read(Path(name).read_bytes(), name)), EXPECTED)


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("1.5,2\n3,4\n5,6\n", ["0", "1"], 3),
        ("0,1\n3.5,4\n5,6\n", ["0", "1"], 2),
        ("# x,y\n3.5,4\n5,6\n", ["x", "y"], 2),
        (",x\n0,4\n1,6\n", ["Unnamed: 0", "x"], 2),
        ("name,2019,2020\na,1,2\nb,3,4\n", ["name", "2019", "2020"], 2),
        ("id,v\n#1,2\n#2,3\n", ["id", "v"], 2),
        ("x\n1\n2\n", ["x"], 2),
        ("speed,mass\nm/s,kg\n1,2\n3,4\n", ["speed", "mass"], 2),
        ("t,p\nUTC,mbar\n2024-01-02,2\n2024-01-03,4\n", ["t", "p"], 2),
        ("a,b\n(1.50),(2.25)\n1,2\n3,4\n", ["a", "b"], 3),
        ("a,b\n,ERR\n1,2\n3,4\n", ["a", "b"], 3),
        ("who,age\nann,\nbo,2\ncy,4\n", ["who", "age"], 3),
        ("a b\n12 34\n5 6\n", ["a", "b"], 2),
        ("a,b\n1,2,\n3,4,\n", ["a", "b", "Unnamed: 2"], 2),
        ("a,b\n1,2\n3,4\n(2 rows affected)\n", ["a", "b"], 2),
        (
            "Account:,12345,,\n\nday,what,sum,left\n2024-01-02,x,1,2\n",
            ["day", "what", "sum", "left"],
            1,
        ),
        ("sample,400,410,420\na,1,5,2\nb,3,4,1\n", ["sample", "400", "410", "420"], 2),
        ("shop,2024-01,2024-02\na,1,5\nb,3,4\n", ["shop", "2024-01", "2024-02"], 2),
        ("kind,v\nnet,1\ntax,2\ntotal,3\n", ["kind", "v"], 3),
        ('a,b\n"two\nlines",1\nc,2\n', ["a", "b"], 2),
    ],
)
def test_headers(content, names, rows):
    frame = read(content)
    assert (list(frame), len(frame)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2,3\n4,5,6\n", "header names 2 columns"),
        (CLEAN + "1,2\n", "Expected 4 columns"),
        ("a,a\n1,2\n", "Two columns"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n5,z\n', "row 2: .* opens a quote"),
        (b"\x00\x01\x02\xff" * 50, "not text"),
        (CLEAN.replace("price", "cost"), "'price' is missing"),
        (CLEAN.replace("0.25", "inf"), "row 2: 'inf' is infinite"),
        (CLEAN.replace("0.25", "cheap"), "row 2: 'cheap' is not a number"),
        (dated("01/03/2024", "02/04/2024", "03/04/2024"), "--date-order"),
        ('when,café,price,n\n2024-03-25,Zoë,"1,234",3\n', "--decimal"),
        (",".join(f"c{i}" for i in range(5001)) + "\n" + "1," * 5000 + "1\n", "limit is 5,000"),
        (CLEAN.replace("Ann", "a" * 100_001), "limit of 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        values(read(content))


def test_options_settle_what_is_ambiguous():
    frame = read('when,café,price,n\n01/03/2024 10:00,Zoë,"1,234",-999\n')
    np.testing.assert_array_equal(
        values(frame, decimal=",", date_order="dmy", missing=("-999",)), [[10, 0, 1.234, np.nan]]
    )
    assert values(frame, decimal=".", date_order="mdy")[0, 2] == 1234


def test_a_large_file_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_CELLS", 1000)
    pd.DataFrame({"x": np.arange(20_000)}).to_parquet("big.parquet")
    frame, total = tables.read_sample(Path("big.parquet"), 20_000, 0)
    assert (len(frame), total) == (2000, 20_000)
    assert (frame.index == frame["x"]).all()
    assert frame["x"].is_monotonic_increasing
    assert frame["x"].mean() == pytest.approx(10_000, abs=500)
