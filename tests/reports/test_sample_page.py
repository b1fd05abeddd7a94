import re
from pathlib import Path

import pandas as pd
import pytest

import ddde
from ddde.schema.reader import Reader
from ddde.tasks.sampling.fidelity import Fidelity
from tests.samples import expenses, invoices, table_of


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


def test_the_report_sets_drawn_rows_beside_real_ones(cli):
    rows = invoices(600).rename(columns={"town": "<b>$town$"})
    fitted(rows).save("model")
    rows.to_csv("real.csv", index=False)
    rows[::-1].to_csv("other.csv", index=False)
    assert "no sign of copying" in cli(
        "sample", "model", "--seed=0", "-o", "drawn.csv", "--report", "page.html", "real.csv"
    )
    page = Path("page.html").read_text()
    assert "&lt;b&gt;$town$ determines region" in page
    figures = [int(each) for each in re.findall(r"</strong> (\d+)% ", page)]
    assert len(figures) == rows.shape[1] and figures == sorted(figures, reverse=True)
    drawn = pd.read_csv("drawn.csv")
    assert f"<td>{drawn['paid'].le(drawn['total']).mean():.1%}</td></tr>" in page
    assert "not measured" in cli(
        "sample", "model", "other.csv", "--seed=0", "-o", "drawn.csv", "--report", "page.html"
    )
    assert "does not hold" in cli("sample", "model", "--report", "page.html", fails=True)
    assert "also an input" in cli(
        "sample", "model", "real.csv", "-o", "real.csv", "--report", "page.html", fails=True
    )


@pytest.mark.parametrize("is_ordered", [False, True])
def test_copies_are_told_from_new_rows_whatever_was_held_out(is_ordered):
    rows, new = (expenses(900, seed) for seed in (0, 1))
    rows = rows.sort_values("booked") if is_ordered else rows
    model = fitted(rows, ddde.AnomalyDetector).model_
    real = Reader(model.schema, table_of(rows))
    for written, verdict in ((new, "no sign"), (pd.concat([new, rows[:200]]), "copy real")):
        assert (
            verdict
            in Fidelity.of(model, real, Reader(model.schema, table_of(written))).summary()[1]
        )
