from pathlib import Path

import pytest

from ddde.constraints.rules.file import Rules
from ddde.errors import InputError
from tests.samples import loans


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("rules:\n  - fee > 0\n  - amuont > 0\n", 3, "'amuont' is missing"),
        ("rules:\n  - fee >\n", 2, "not a SQL condition"),
        ("rules:\n  - fee + amount\n", 2, "one condition"),
        ("rules:\n  - fee > 0; drop table loans\n", 2, "not a SQL condition"),
        ("rules:\n  - fee > (select 1)\n", 2, "cannot be used"),
        ("rules:\n  - __import__('os').system('touch ran') = 0\n", 2, "cannot be used"),
        ("rules:\n  - closed <> null\n", 2, "IS NULL"),
        ("rules:\n  - fee < 'small'\n", 2, "'small' is not"),
        ("rules:\n  - opened > 2024-01-01\n", 2, "a date in quotes"),
        ("rules:\n  - town > country\n", 2, "text"),
        ("columns:\n  fee: {maxmum: 3}\n", 2, "did you mean maximum"),
        ("columns:\n  fee: {maximum: 3,5}\n", 2, "'5' is unknown"),
        ("columns:\n  fee:\n    required: perhaps\n", 3, "true or false"),
        ("columns:\n  town: {pattern: '(a'}\n", 2, "regular expression"),
        ("rule:\n  - fee > 0\n", 1, "did you mean rules"),
        ("columns:\n\tfee: {}\n", 2, "not YAML"),
        ("rules:\n  - 0 <= fee <= 9\n", 2, "cannot be chained"),
        ("rules:\n  - fee > 0\n    - amount > 0\n", 2, "cannot be chained"),
        ("rules:\n  - fee = amount\n    - fee is not null\n", 2, "indent both alike"),
        ("rules:\n  - fee > 0 is not null\n", 2, "cannot be chained"),
        ("rules:\n  - fee = 1 or 2\n", 2, "2 is no condition"),
        ("rules:\n  - fee > 0 -- positive\n    and fee < 5\n", 2, "start a comment with #"),
        ("rules:\n  - ! fee > 0\n", 2, "write NOT"),
        ("rules:\n  - closed < opened + interval '3 moons'\n", 2, "MOONS"),
        ("columns:\n  fee: {required, unique}\n", 2, "write required: true"),
        ("columns:\n  town: {enum: []}\n", 2, "no value"),
        ("determines:\n  town: []\n", 2, "that town determines"),
        ("determines:\n  - town\n", 2, "postcode: [city, state]"),
    ],
)
@pytest.mark.parametrize("command", ["check", "fit"])
def test_a_bad_rule_is_refused_with_its_line_before_any_fit(cli, command, text, line, cause):
    loans(40).to_csv("loans.csv", index=False)
    Path("rules.yaml").write_text(text)
    message = cli(command, "loans.csv", "--rules", "rules.yaml", fails=True)
    assert f"rules.yaml, line {line}" in message and cause in message
    assert sorted(path.name for path in Path().iterdir()) == ["loans.csv", "rules.yaml"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    text = "columns:\n  größe: {enum: [no, 007, NA]}\nrules:\n  - a > 1\nrules:\n  - b > 1\n"
    Path("rules.yaml").write_text(text, encoding, newline="\r\n")
    rules = [rule.text for rule in Rules.of("rules.yaml")]
    assert rules == ["größe is one of no, 007, NA", "a > 1", "b > 1"]


def test_aliases_are_counted_as_if_they_were_written_out():
    one = f"&e {{enum: &v {[*range(100)]}{', enum: *v' * 100}}}"
    Path("rules.yaml").write_text(f"columns: {{w: {one}{', w: *e' * 100}}}")
    with pytest.raises(InputError, match="over the limit"):
        Rules.of("rules.yaml")
