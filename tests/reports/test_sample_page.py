import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.schema.reader import Reader
from ddde.tasks.sampling.fidelity import Fidelity
from tests.samples import expenses, invoices, table_of


def fitted(rows, kind=ddde.DDDE, **options):
    return kind(random_state=0, method="mixture", critic=False, **options).fit(rows)


def figures_of(page):
    found = re.findall(r"<strong>([^<]*)</strong> (\d+)% <small>\((\d+)% by chance", page)
    return {name: (int(figure), int(chance)) for name, figure, chance in found}


def test_every_level_counts_and_an_axis_starts_at_its_spike(cli):
    rng = np.random.default_rng(0)
    place = [f"a long name for place {each}" for each in rng.integers(60, size=900)]
    tip = rng.gamma(2, 2, 900).round(2) * (rng.random(900) < 0.6)
    rows = pd.DataFrame({"kind": place, "tip": tip})
    fitted(rows, kinds={"kind": "category"}).save("model")
    rows.to_csv("real.csv", index=False)
    cli("sample", "model", "real.csv", "--seed=0", "-o", "drawn.csv", "--report", "page.html")
    page = Path("page.html").read_text()
    real, drawn = (
        each["kind"].value_counts(normalize=True) for each in (rows, pd.read_csv("drawn.csv"))
    )
    distance = real.sub(drawn, fill_value=0).abs().sum() / 2
    assert figures_of(page)["kind"][0] == round(100 * distance)
    assert '<div class="ends"><span>0</span>' in page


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
    # Both figures are rounded to whole points.
    beyond_chance = [figure - chance for figure, chance in figures_of(page).values()]
    assert len(beyond_chance) == rows.shape[1] and max(np.diff(beyond_chance)) <= 1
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
