"""No file is replaced unasked, and no cell changes on its way through."""

import json
import os
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

import ddde
from ddde.errors import InputError
from ddde.io import output
from ddde.io.files import locked
from ddde.io.tables import open_table
from tests.samples import BRIEF, shop

pytestmark = pytest.mark.conditionals_steps(10)

CLASSIFIER = ("-c", "classifier", "--label=shop", "--trainer.max_epochs=1")


def sheet_column(name):
    book = CalamineWorkbook.from_path("out.xlsx")
    header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [row[header.index(name)] for row in rows]


@pytest.mark.parametrize("overwrite", [(), ("--overwrite",)])
@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "model.json",
        "checkpoints/last.ckpt",
        "plots/scores.png",
        "suspects.csv",
        "density/model.json",
    ],
)
def test_a_fit_replaces_no_file_that_a_run_did_not_write(cli, name, overwrite):
    shop(50).to_csv("rows.csv", index=False)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine: 1")
    options = BRIEF if name.startswith("plots") else CLASSIFIER
    assert name in cli("fit", "rows.csv", *options, "-o", ".", *overwrite, fails=True)
    assert Path(name).read_text() == "mine: 1"


def test_overwriting_keeps_the_data_and_a_reused_density(cli):
    shop(60).to_csv("rows.csv", index=False)
    cli("fit", "rows.csv", *CLASSIFIER, "-o", "run")
    assert "would replace" in cli(
        "fit", "run/suspects.csv", *CLASSIFIER, "-o", "run", "--overwrite", fails=True
    )
    assert "Reusing" in cli(
        "fit", "rows.csv", *CLASSIFIER, "-o", "run", "--overwrite", "--weights.reuse=run"
    )


def test_a_folder_that_is_being_fitted_is_locked(cli, shop_model):
    shop(50).to_csv("rows.csv", index=False)
    with locked(Path("run")):
        assert "Another process" in cli("fit", "rows.csv", "-o", "run", "--overwrite", fails=True)
        with pytest.raises(ddde.InputError, match="Another process"):
            ddde.load(shop_model).save("run")
    cli("fit", "rows.csv", "-o", "run", *BRIEF)


def test_saves_reports_and_plots_keep_other_files(cli, shop_model):
    shop(9).to_csv("rows.csv", index=False)
    Path("theirs").mkdir()
    Path("theirs/model.json").write_text("{}")
    with pytest.raises(ddde.InputError, match="not part of a ddde model"):
        ddde.load(shop_model).save("theirs")
    ddde.load(shop_model).save("model")
    assert ".html" in cli("score", "model", "rows.csv", "--report", "model/model.json", fails=True)
    Path("model/plots").mkdir()
    Path("model/plots/density.png").write_text("mine")
    assert cli("plot", "model") == cli("plot", "model") == "Wrote model/plots/density-2.png\n"
    assert Path("model/plots/density.png").read_text() == "mine"


# Each column's cells, and their text in a CSV file.
TYPED = {
    "id": (pa.array([2**64 - 1, None], pa.uint64()), ["18446744073709551615", ""]),
    "money": (pa.array([Decimal("1.10"), Decimal("-12345.67")]), ["1.10", "-12345.67"]),
    "day": (pa.array([date(1850, 1, 2), date(2024, 1, 2)]), ["1850-01-02", "2024-01-02"]),
    "at": (pa.array([1, 0], pa.timestamp("ns", "Asia/Tokyo")),
           ["1970-01-01 09:00:00.000000001+09:00", "1970-01-01 09:00:00+09:00"]),
    "nested": (pa.array([{"a": [1, None]}, None]), ['{"a": [1, null]}', ""]),
    "raw": (pa.array([b"\xff", b""]), ["ff", ""]),
    "level": (pa.array(["-5°C", "-5+A1"]).dictionary_encode(), ["-5°C", "'-5+A1"]),
    "version": (pa.array(["1.10", "<r>1.1</r>"]), ["1.10", "<r>1.1</r>"]),
}  # fmt: skip


def test_typed_cells_reach_every_format(cli, shop_model):
    cells = pa.table(shop(2).to_dict("list") | {name: array for name, (array, _) in TYPED.items()})
    pq.write_table(cells, "in.parquet")
    for suffix in ("parquet", "csv", "xlsx"):
        cli("score", shop_model, "in.parquet", "-o", f"out.{suffix}")
    assert pq.read_table("out.parquet", columns=cells.column_names).equals(
        pq.read_table("in.parquet")
    )
    text = pd.read_csv("out.csv", dtype=str, na_filter=False)
    assert text[list(TYPED)].to_dict("list") == {name: texts for name, (_, texts) in TYPED.items()}
    assert all(sheet_column(name) == TYPED[name][1] for name in ("id", "at", "nested", "version"))
    assert (sheet_column("money"), sheet_column("day")) == (
        [1.1, -12345.67],
        ["1850-01-02", date(2024, 1, 2)],
    )


def test_json_and_workbook_cells_keep_their_types(cli, shop_model):
    extra = {"n": 3, "ok": True, "code": "007", "big": 10**20, "tags": ["é", 1]}
    records = [row | extra for row in shop(2).to_dict("records")]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    cli("score", shop_model, "in.jsonl", "-o", "out.parquet")
    assert pq.read_table("out.parquet", columns=list(extra)).to_pylist()[0] == extra | {
        "big": str(10**20),
        "tags": '["é", 1]',
    }
    shop(2).assign(at=datetime(2024, 1, 2, 3), code="12").to_excel("in.xlsx", index=False)
    cli("score", shop_model, "in.xlsx", "-o", "out.xlsx")
    assert (sheet_column("at")[0], sheet_column("code")[0]) == (datetime(2024, 1, 2, 3), "12")


def test_a_text_files_numbers_are_numbers_in_a_workbook_unless_that_changes_them(cli, shop_model):
    columns = {"paid": ["12.50", "3.00"], "version": ["1.10", "1.1"], "zip": ["02134", "94110"]}
    shop(2).assign(**columns).to_csv("in.csv", index=False)
    cli("score", shop_model, "in.csv", "-o", "out.xlsx")
    assert {name: sheet_column(name) for name in columns} == columns | {"paid": [12.5, 3]}
    shop(2).assign(note="x" * 40_000).to_csv("in.csv", index=False)
    assert "write CSV or Parquet" in cli(
        "score", shop_model, "in.csv", "-o", "out.xlsx", fails=True
    )


def test_a_pipe_under_an_ascii_locale(shop_model):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "ddde", "score", shop_model, "-", "--false-discovery-rate=0.1"]
    rows = shop(3).assign(città="Zoë").to_csv(index=False).encode()
    result = subprocess.run(command, input=rows, env=ascii_only, capture_output=True, check=True)
    assert result.stdout.decode().count("Zoë") == 3


def test_text_that_a_worksheet_would_cut_is_refused():
    with pytest.raises(InputError, match="40,000 characters"):
        output.write([pa.table({"note": ["😀" * 20_000]})], Path("out.xlsx"))


def test_a_scored_file_has_its_inputs_decimal_mark(cli, shop_model):
    rows = shop(30)
    rows.to_csv("rows.csv", sep=";", decimal=",", index=False)
    cli("score", shop_model, "rows.csv", "-o", "scored.csv")
    scored = pd.read_csv("scored.csv", decimal=",")
    assert (scored[[*rows.select_dtypes(float), "score", "p_value"]].dtypes == "float64").all()


@pytest.mark.parametrize("rows", [20, 900])
@pytest.mark.parametrize("header", ["shop;amount\n", ""])
def test_a_copy_keeps_the_lines_that_are_no_rows(monkeypatch, rows, header):
    monkeypatch.setattr("ddde.io.text.bulk.BATCH_CELLS", 100)
    body = [f"shop {n % 3};{n}\n" for n in range(rows)]
    body.insert(rows - 9, f'# the "new" till\n{header}')
    title = "Sales, week 23\n\n" if header else "# Sales, week 23\n"
    text = f"{title}{header}{''.join(body)}Total;{sum(range(rows))}\n\nSource: the tills\n"
    Path("in.csv").write_text(text)
    table = open_table(Path("in.csv"))
    cells = pa.concat_tables(table.batches())
    assert len(cells) == rows
    edits = [output.Edit(part, part) for part in (cells[:7], cells[7:])]
    output.write_copy(edits, Path("out.csv"), table.dialect)
    assert Path("out.csv").read_text() == text


def test_a_total_stays_under_its_column_when_an_empty_column_goes():
    lines = ["shop,amount", *(f"shop {n},{n}" for n in range(15)), "Total,105"]
    Path("in.csv").write_text("".join(f",{line}\n" for line in lines))
    table = open_table(Path("in.csv"))
    cells = pa.concat_tables(table.batches())
    output.write_copy([output.Edit(cells, cells)], Path("out.csv"), table.dialect)
    assert Path("out.csv").read_text().splitlines() == lines


def test_piped_rules_keep_their_letters_under_an_ascii_locale():
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    rows = shop(200).assign(buyer=["Zoë", "Ann"] * 100).to_csv(index=False).encode()
    command = [sys.executable, "-m", "ddde", "rules", "-"]
    result = subprocess.run(command, input=rows, env=ascii_only, capture_output=True, check=True)
    assert "Zoë" in result.stdout.decode()
