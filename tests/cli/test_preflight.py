"""Mistakes that a command reports before it imports torch."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.samples import shop

MISTAKES = {
    "check absent.csv": "no such file",
    "fill absent.csv": "no such file",
    "fit absent.csv": "no such file",
    "fit absent.csv -c classifier": "no such file",
    "compare absent.csv": "no such file",
    "score MODEL absent.csv": "no such file",
    "update MODEL absent.csv -o newer": "no such file",
    "sample MODEL --given absent.csv": "no such file",
    "score absent shop.csv": "holds no model",
    "plot absent": "holds no model",
    "check shop.csv --model absent": "holds no model",
    "test absent": "holds no run",
    "fit -c absent": "no config",
    "check shop.csv --ignore absent": "'absent' is missing",
    "fill shop.csv --keep absent": "'absent' is missing",
    "fit shop.csv --entity absent": "'absent' is missing",
    "fit shop.csv --kind price=money": "not a kind",
    "fit shop.csv --encoding absent": "encoding",
    "fill shop.csv --interval 2": "between 0 and 1",
    "score MODEL shop.csv --false-alarm-rate 5": "between 0 and 1",
    "sample MODEL -n 0": "at least 1",
    "check shop.csv -o cells.pdf": "name the output",
    "fill shop.csv -o shop.csv/out.csv": "Cannot write",
    "check shop.csv --report shop.csv/deeper/page.html": "Cannot write",
    "score MODEL shop.csv --summary shop.csv/totals.json": "Cannot write",
    "fit shop.csv -o shop.csv/model": "Cannot write",
    "update MODEL shop.csv -o shop.csv/model": "Cannot write",
    "fit shop.csv -o MODEL": "already holds",
}
SCRIPT = """
import sys
from ddde.cli.main import main
for command in sys.argv[1:]:
    assert main(command.split()) == 1, command
    assert "torch" not in sys.modules, command
"""


def test_a_mistake_is_named_before_torch_is_imported_and_nothing_is_written(shop_model):
    shop().to_csv("shop.csv", index=False)
    commands = [command.replace("MODEL", str(shop_model)) for command in MISTAKES]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (command, cause), line in zip(MISTAKES.items(), done.stderr.splitlines(), strict=True):
        assert cause in line, command
    assert [path.name for path in Path().iterdir()] == ["shop.csv"]


@pytest.mark.usefixtures("few_steps")
def test_an_output_may_go_into_folders_that_do_not_exist_yet(cli):
    shop()[:25].to_csv("shop.csv", index=False)
    cli("check", "shop.csv", "-o", "new/newer/cells.csv")
    assert Path("new/newer/cells.csv").exists()
