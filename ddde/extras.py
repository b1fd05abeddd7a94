"""The optional dependencies."""

from importlib import import_module
from types import ModuleType

from ddde.errors import InputError


def with_extra(extra: str, name: str) -> ModuleType:
    """Import a module that needs one of the package's extras."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}; in a checkout, run pip install '.[{extra}]'."
        ) from error
