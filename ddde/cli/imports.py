"""Importing the large libraries quickly."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def load(name: str) -> ModuleType:
    """Import a module with the garbage collector off, and keep what it made out of later collections.

    torch and Lightning make a million objects that live as long as the process. Searching them for
    garbage, while they load and again at exit, would take a third of the start-up time.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
