"""The error for anything that the user, rather than the program, has to fix."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Bad data, arguments or files. The command line prints its message alone, on one line."""


class NoRowsError(InputError):
    """A table that has nothing below its header."""


@contextmanager
def as_input_error(failure: type[Exception] = ValueError) -> Iterator[None]:
    """Turn the failure of a library's check of a user's input into an ``InputError``."""
    try:
        yield
    except failure as error:
        raise InputError(str(error)) from error


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rows_in_words(rows: Any) -> str:
    """Write how many of a file's rows these positions are, and which comes first."""
    return f"{counted(len(rows), 'row')} ({'first in ' * (len(rows) > 1)}row {min(rows) + 1})"


def _check(settings: dict[str, Any], allowed: Callable[[float], bool], rule: str) -> None:
    for name, given in settings.items():
        values = given if isinstance(given, list | tuple) else [given]
        if not all(value is None or allowed(value) for value in values):
            raise InputError(f"{name} must be {rule}; got {given}.")


def check_positive(**settings: Any) -> None:
    """Each setting is None, a number or several numbers."""
    _check(settings, lambda value: value > 0, "above 0")


def check_shares(**settings: Any) -> None:
    _check(settings, lambda value: 0 <= value < 1, "at least 0 and below 1")


def check_choice(name: str, given: Any, choices: Collection[str]) -> None:
    if given not in choices:
        raise InputError(f"{name} is {given!r}; use one of {', '.join(choices)}.")
