"""The manual's reference of commands, made from the parser. ``make docs`` writes it."""

from ddde.cli.parser import parser_of

OPENING = """\
# Commands

This page is made from the parser by `make docs`. `ddde COMMAND --help-all` prints the same text.
`fit`, `sweep`, `validate`, `test` and `predict` also take [any key of their config](experiments.md#configs).
"""


def markdown() -> str:
    _, commands = parser_of([], is_brief=False)
    sections = [
        f"## ddde {name}\n\n```text\n{parser.format_help()}```\n"
        for name, parser in commands.items()
    ]
    return "\n".join([OPENING, *sections])


if __name__ == "__main__":
    print(markdown(), end="")
