from pathlib import Path

import pytest

from tests.samples import expenses


@pytest.mark.parametrize(
    ("column", "given"), [("amount", "kind"), ("kind", "amount"), ("paid", "age")]
)
def test_a_column_is_plotted_given_another(cli, detector, column, given):
    detector.save("model")
    expenses(100, seed=1).to_csv("rows.csv", index=False)
    cli("plot", "model", "rows.csv", "--column", column, "--given", given)
    assert Path("model/plots/conditional.png").read_bytes().startswith(b"\x89PNG")
