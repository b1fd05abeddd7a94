from pathlib import Path

import ddde
from tests.samples import invoices


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


def test_the_report_sets_drawn_rows_beside_real_ones(cli):
    rows = invoices(600).rename(columns={"town": "<b>$town$"})
    fitted(rows).save("model")
    rows.to_csv("real.csv", index=False)
    rows[::-1].to_csv("other.csv", index=False)
    assert "nearer to a training row" in cli(
        "sample", "model", "--seed=0", "-o", "drawn.csv", "--report", "page.html", "real.csv"
    )
    page = Path("page.html").read_text()
    assert "&lt;b&gt;$town$ determines region" in page and page.count("<img") == 3
    assert "not measured" in cli(
        "sample", "model", "other.csv", "--seed=0", "-o", "drawn.csv", "--report", "page.html"
    )
    assert "does not hold" in cli("sample", "model", "--report", "page.html", fails=True)
    assert "also an input" in cli(
        "sample", "model", "real.csv", "-o", "real.csv", "--report", "page.html", fails=True
    )
