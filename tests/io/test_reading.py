"""Files as people save them give the values of the clean file, or an error that names the cause."""

import gzip
import io
import sys
from datetime import date, time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from ddde.errors import InputError
from ddde.io import tables
from tests.samples import learned, shop, values_of

pytestmark = pytest.mark.conditionals_steps(10)

CLEAN = """when,café,price,n
2024-03-25 14:05:00,Zoë,1234.5,3
2024-04-02 09:30:00,Ann Lee,0.25,
2024-04-23 18:00:00,Zoë,-7.125,5
"""
FRAME = pd.DataFrame(
    {
        "when": pd.to_datetime(["2024-03-25 14:05", "2024-04-02 09:30", "2024-04-23 18:00"]),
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
    "spreadsheet days": dated("45376.5868055556", "45384.3958333333", "45405.75"),
    "case and spacing": CLEAN.replace("price", " PRICE ").replace("Ann Lee", " ann  LEE"),
    "markers": CLEAN.replace("0.25,", "0.25,N/A"),
    "extra column": CLEAN.replace("\n", ",x\n"),
    "debits and credits": CLEAN.replace("-7.125", "7.125 CR").replace("0.25", "0.25 DR"),
    "a stray quote": CLEAN.replace("\n", ",x\n").replace("3,x", '3,"x'),
    "a space after each comma": CLEAN.replace(",", ", ").replace("Ann Lee", '"Ann Lee"'),
    "day first": dated("25/03/2024 14:05", "02/04/2024 09:30", "23/04/2024 18:00"),
    "month first": dated("3/25/24 2:05 PM", "4/2/24 9:30 AM", "4/23/24 6:00 PM"),
    "month names": dated("25 Mar 2024 14:05", "2 Apr 2024 09:30", "23 Apr 2024 18:00"),
    "offsets": dated(
        "2024-03-25T14:05:00+01:00", "2024-04-02T09:30:00+02:00", "2024-04-23T18:00:00Z"
    ),
}


def read(content, name="table.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tables.open_table(Path(name), **options)


def frame_of(table):
    return table.sample(10**8, 0)[0].cells.to_pandas()


def values(table, **spelling):
    return values_of(learned(FRAME, **KINDS), table, **spelling)


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_text_variants(content):
    np.testing.assert_array_equal(values(read(content)), EXPECTED)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.jsonl", "t.json"])
def test_formats_from_a_file_and_a_pipe(name, monkeypatch):
    {
        "t.csv.gz": lambda: Path(name).write_bytes(gzip.compress(CLEAN.encode())),
        "t.parquet": lambda: FRAME.to_parquet(name),
        "t.xlsx": lambda: FRAME.to_excel(name, index=False, startrow=2),
        "t.jsonl": lambda: FRAME.to_json(name, orient="records", lines=True, date_format="iso"),
        "t.json": lambda: FRAME.to_json(name, orient="records", date_format="iso"),
    }[name]()
    np.testing.assert_array_equal(values(read(Path(name).read_bytes(), name)), EXPECTED)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
    np.testing.assert_array_equal(values(tables.open_table(Path("-"))), EXPECTED)


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("1.5,2\n3,4\n5,6\n", ["0", "1"], 3),
        ("0,1\n3.5,4\n5,6\n", ["0", "1"], 2),
        ("# x,y\n3.5,4\n5,6\n", ["# x", "y"], 2),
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
        ("a,b\n1,2,\n3,4,\n", ["a", "b"], 2),
        ("a,b\n1,2\n3,4\n(2 rows affected)\n", ["a", "b"], 2),
        (
            "Account:,12345,,\n\nday,what,sum,left\n2024-01-02,x,1,2\n",
            ["day", "what", "sum", "left"],
            1,
        ),
        ("sample,400,410,420\na,1,5,2\nb,3,4,1\n", ["sample", "400", "410", "420"], 2),
        ("shop,2024-01,2024-02\na,1,5\nb,3,4\n", ["shop", "2024-01", "2024-02"], 2),
        ("kind,v\nnet,1\ntax,2\ntotal,4\n", ["kind", "v"], 3),
        ("a,a,a.1\n1,2,3\n", ["a", "a.2", "a.1"], 1),
        ("1.5,2O\n3,4\n5,6\n", ["0", "1"], 3),
        ("x\n1\n\n2\n\n", ["x"], 3),
        ("x\n1,5\n2,25\n3,5\n", ["x"], 3),
        ("full name\nAnn Lee\nBo Yu\n", ["full name"], 2),
        ("body mass\n70 kg\n80 kg\n", ["body mass"], 2),
        ("# x y\n1.5 -2\n3 4\n", ["# x", "y"], 2),
        ("# kind,paid\nfood,cash\nrent,cash\n", ["# kind", "paid"], 2),
        ("Account,123\nOpened,2019\n\nwhat,sum\nx,1\ny,2\nz,3\n", ["what", "sum"], 3),
        ("a,b\nx,1\ny,2\nz,\n", ["a", "b"], 3),
        ("item,shop,n\nPen,Oslo,1\nInk,Rome,5\nSummer hat,,6\n", ["item", "shop", "n"], 3),
        (
            "item,shop,n\nPen,Oslo,1\nInk,Rome,2\n\nCap,Oslo,\nHat,Bern,three\n",
            ["item", "shop", "n"],
            4,
        ),
        ("item,n\nPen,3\nInk,4\nCap,5\nTotal,12\nAverage,4\n", ["item", "n"], 3),
        ("item,n\nPen,3\n# restarted\nInk,4\nNote: in EUR, without VAT\n", ["item", "n"], 2),
        ("q1,q2\n++,+\n--,-\n+,-\n--,--\n", ["q1", "q2"], 4),
        ('item,shop,n\na,Oslo,1\nb,",2\nc,",3\nd,Rome,4\n', ["item", "shop", "n"], 4),
        ("name,city,note\nAnn,Oslo\nBo,Rome\n", ["name", "city", "note"], 2),
        ("genres\nAction|Drama\nComedy|Drama\nWar\nA|B\n", ["genres"], 4),
        ("country,2010,2020\nx,1,5\ny,3,4\n", ["country", "2010", "2020"], 2),
        (
            "  height weight\n1     58    115\n2     59    117\n",
            ["Unnamed: 0", "height", "weight"],
            2,
        ),
        ("|a|b|\n|-|:-:|\n|1|2|\n|3|4|\n", ["a", "b"], 2),
        (" n \n---\n 5\n 6\n(2 rows)\n", ["n"], 2),
        ("url,n\n" + "//host/a,1\n" * 60, ["url", "n"], 60),
        ("Weekly readings\n\nx\n1\n2\n", ["x"], 2),
        ("a;b\n1;2;\n", ["a", "b"], 1),
        ('a,b\n"two\nlines",1\nc,2\n', ["a", "b"], 2),
    ],
)
def test_headers(content, names, rows):
    frame = frame_of(read(content))
    assert (list(frame), len(frame)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2,3\n4,5,6\n", "header names 2 columns"),
        (CLEAN + "2024-04-03,Zoë,cheap,3\n" * 4, "Most of column 'price' .* row 4 has 'cheap'"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (b"\x00\x01\x02\xff" * 50, "--encoding"),
        (CLEAN.replace("price", "cost"), "'price' is missing"),
        (dated("01/03/2024", "02/04/2024", "23/04/2024"), "--date-order"),
        ('when,café,price,n\n2024-03-25,Zoë,"1,234",3\n', "--decimal"),
        (",".join(f"c{i}" for i in range(5001)) + "\n" + "1," * 5000 + "1\n", "limit is 5,000"),
        (CLEAN.replace("Ann", "a" * 10_000_001), "limit of 10,000,000"),
        (CLEAN.replace("Ann Lee", '"' + ("a" * 99 + "\n") * 100_001 + '"'), "limit of 10,000,000"),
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


def test_an_encoding_can_be_named():
    table = read("city,n\nŁódź,1\n".encode("cp1250"), encoding="cp1250")
    assert frame_of(table).to_dict("list") == {"city": ["Łódź"], "n": ["1"]}


SHOP = shop(60).assign(at=pd.Timestamp("2024-01-31 09:30")).astype(str)
TEXT, SUM = SHOP.to_csv(index=False), f"{SHOP['weight'].astype(float).sum():.2f}"
HEAD, BODY = TEXT.split("\n", 1)
LINES = BODY.splitlines(keepends=True)
LAYOUTS = {
    "a short footer": (TEXT + "End of report\n", "line 62"),
    "a padded footer": (TEXT + "Exported by the till,,,\n", "line 62"),
    "notes after a gap": (TEXT + ",,,\nRows:,60,,\nChecked,by,me,\n", "lines 63-64"),
    "a sum": (TEXT + f"Total,{SUM},0,2024-01-31\n", "line 62: a total"),
    "an unnamed sum": (TEXT + f",{SUM},,\n", "line 62: a total"),
    "joined exports": (
        "".join(f"Sales\n{HEAD}\n" + "".join(part) for part in (LINES[:9], LINES[9:])),
        "lines 12-13: a repeated",
    ),
    "a comment within": (HEAD + "\n" + LINES[0] + "# restarted\n" + "".join(LINES[1:]), "line 3"),
    "a comma after the header": (f"{HEAD},\n{BODY}", None),
    "a comma after each row": (HEAD + "\n" + BODY.replace("\n", ",\n"), None),
    "row names": (HEAD + "\n" + "".join(f"r{i},{line}" for i, line in enumerate(LINES)), None),
    "R's write.table": (SHOP.to_csv(sep=" ", index_label=False, quoting=1), None),
    "aligned right": (SHOP.to_string(index=False), None),
    "aligned with an index": (
        f"# Sales\n{SHOP.to_string()}\n\n[60 rows x 4 columns]",
        "lines 1, 64",
    ),
    **{
        style: (
            SHOP.to_markdown(index=False, tablefmt=style, disable_numparse=True),
            "" if style == "plain" else "line",
        )
        for style in ("plain", "simple", "pipe", "psql", "presto", "grid", "fancy_grid")
    },
}


@pytest.mark.parametrize(("content", "said"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_gives_the_clean_cells_and_says_what_it_skipped(content, said):
    table = read(content)
    pd.testing.assert_frame_equal(frame_of(table).drop(columns="Unnamed: 0", errors="ignore"), SHOP)
    assert said in " ".join(table.notes) if said else not table.notes


def test_ragged_rows_keep_every_field():
    table = read("a,b,note\n1,2,ok\n3,4\n5,6,nuts, bolts\n7,8,ok\n9,1,ok\n")
    assert frame_of(table)["note"].tolist() == ["ok", "", "nuts, bolts", "ok", "ok"]
    assert [note.split(" on ")[1] for note in table.notes] == ["line 3.", "line 4."]


def test_a_firm_called_total_is_no_total():
    assert frame_of(read(TEXT + "Total,20.5,41,2024-01-31\n"))["shop"].iloc[-1] == "Total"


def test_sheets_of_the_same_columns_are_one_table_and_others_are_named():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"about": ["sales"]}).to_excel(book, sheet_name="Cover", index=False)
        shop(5).to_excel(book, sheet_name="May", index=False, startrow=2, startcol=1)
        shop(9, seed=1).iloc[:, ::-1].to_excel(book, sheet_name="June", index=False)
    table = tables.open_table(Path("book.xlsx"))
    assert frame_of(table)["price"].tolist() == [*shop(5)["price"], *shop(9, seed=1)["price"]]
    assert "'May' (5 rows), 'June' (9 rows), but not 'Cover'" in table.notes[0]
    assert len(frame_of(tables.open_table(Path("book.xlsx"), sheet="May"))) == 5
    with pytest.raises(InputError, match="it has Cover, May, June"):
        tables.open_table(Path("book.xlsx"), sheet="July")


def test_a_parquet_folder_is_read_in_order_with_its_partitions():
    for month, part in ((10, shop(2).assign(late=True)), (2, shop(3))):
        Path(f"sales/month={month}/zip=021").mkdir(parents=True)
        part.to_parquet(f"sales/month={month}/zip=021/part.parquet")
    shop(1).assign(shop=np.nan).to_parquet("sales/month=10/zip=021/000000_0")
    Path("sales/_SUCCESS").touch()
    frame = frame_of(tables.open_table(Path("sales")))
    assert frame["month"].tolist() == [2, 2, 2, 10, 10, 10]
    assert frame["late"].tolist() == [None] * 4 + [True] * 2
    assert ({*frame["zip"]}, frame["shop"].isna().sum()) == ({"021"}, 1)


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 8, name="n"), pd.Index([7, 3, 9], name="n")])
def test_a_named_index_in_parquet_is_a_column(index):
    shop(3).set_axis(index).to_parquet("t.parquet")
    assert frame_of(tables.open_table(Path("t.parquet"))).iloc[:, 0].tolist() == index.tolist()


def test_a_large_file_is_sampled_evenly_whatever_its_chunks(monkeypatch):
    pd.DataFrame({"x": np.arange(20_000)}).to_parquet("big.parquet")
    table = tables.open_table(Path("big.parquet"))
    (cells, rows), total = table.sample(20_000, 0)
    assert (len(rows), total) == (2000, 20_000)
    assert cells["x"].to_pylist() == rows.tolist() == sorted(rows)
    assert rows.mean() == pytest.approx(10_000, abs=500)
    monkeypatch.setattr(tables, "CHUNK_CELLS", 1000)
    np.testing.assert_array_equal(table.sample(20_000, 0)[0].rows, rows)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["€ 5", "£ 7"]),
        ("cp1252", ["Århus", "Tromsø", "Genève"]),
        ("cp932", ["東京", "大阪", "名古屋"]),
        ("gb18030", ["北京", "上海", "广州"]),
        ("cp1251", ["Москва", "Казань", "Тверь"]),
    ],
)
def test_a_guessed_encoding_is_right_and_named(encoding, words):
    rows = pd.DataFrame({"name": words * 40}).assign(n=lambda rows: rows.index * 1.25)
    table = read(rows.to_csv(index=False).encode(encoding))
    assert frame_of(table)["name"].tolist() == words * 40
    assert f"Read as {encoding}" in table.notes[0]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1251", "Москва"),
        ("gbk", "北京 上海 广州"),
        ("cp1252", "El Nuevo Día"),
        ("cp1252", "21°C"),
    ],
)
def test_many_plain_columns_do_not_hide_an_encoding(encoding, word):
    rows = pd.DataFrame(np.arange(3600).reshape(300, 12) * 1.37).add_prefix("x").assign(name=word)
    assert {*frame_of(read(rows.to_csv(index=False).encode(encoding)))["name"]} == {word}


def test_a_cell_that_names_a_charset_is_only_a_cell():
    table = read("town,type\nMálaga,text/html; charset=ISO-8859-1\nLeón,x\n")
    assert frame_of(table)["town"].tolist() == ["Málaga", "León"]


@pytest.mark.parametrize("command", ["rules", "check", "fill"])
def test_a_command_says_how_it_read_the_file(cli, few_steps, command):
    body = "".join(f"{town},{n}\n" for n, town in enumerate(["Zürich", "Genève"] * 20))
    Path("rows.csv").write_text(f"Shops\ntown,n\n{body}", "cp1252")
    said = cli(command, "rows.csv", "-o", "out.yaml" if command == "rules" else "out.csv")
    assert "Read as cp1252" in said and "Skipped line 1" in said


def test_a_long_article_is_one_cell():
    article = "word, and\n" * 50_000
    assert frame_of(read(f'n,body\n1,short\n2,"{article}"\n3,short\n'))["body"][1] == article


def test_a_wider_table_below_is_not_joined_into_the_one_above():
    above = "region,target\n" + "".join(f"r{i},{7 * i}\n" for i in range(15))
    with pytest.raises(InputError, match=r"several tables.*shop, weight, price"):
        read(above + "\nshop,weight,price\n" + "north,1.5,3.25\n" * 10)


def test_a_last_row_about_a_total_is_a_row():
    rows = "".join(f"{i},hours,why,{i}\n" for i in range(5))
    assert len(frame_of(read(f"row,column,reason,value\n{rows}20,total,,555\n"))) == 6


@pytest.mark.parametrize("inner", [";", "|", "\t"])
def test_a_separator_inside_quotes_splits_nothing(inner):
    rows = "".join(f'"{i}","a{inner}b{inner}c"\n' for i in range(9))
    frame = frame_of(read('"n","tags","unused"\n' + rows))
    assert frame["tags"].tolist() == [f"a{inner}b{inner}c"] * 9


def test_a_small_table_never_replaces_a_larger_one_above_it():
    first = "office,club,purpose,,,,\n" + "".join(f",Club {i},,,,,\n" for i in range(20))
    second = "office,place,by,staff,guests,nights,cost\nNorth,Lyon,air,2,0,1,310\n"
    with pytest.raises(InputError, match=r"several tables.*office, club, purpose"):
        read(first + ",,,,,,\n" + second + "South,Graz,rail,1,1,3,420\n")


def test_dates_that_a_workbook_cannot_store_are_refused_and_midnight_is_not():
    with xlsxwriter.Workbook("book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, first in (("early", date(1887, 5, 12)), ("zero", time())):
            book.add_worksheet(name).write_column(
                0, 0 if name == "early" else 1, [name, first, date(1950, 1, 2)]
            )
    with pytest.raises(InputError, match="Cell A2 of sheet 'early' holds a date before 1900"):
        frame_of(tables.open_table(Path("book.xlsx"), sheet="early"))
    assert len(frame_of(tables.open_table(Path("book.xlsx"), sheet="zero"))) == 2
