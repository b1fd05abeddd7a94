"""Names of places and of people in many languages, from Faker's locale data. They load on first use."""

import pkgutil
from functools import cache
from importlib import import_module

PLACES = (
    "countries",
    "states",
    "states_abbr",
    "provinces",
    "regions",
    "counties",
    "cities",
    "city_names",
)


@cache
def _listed(provider: str, attributes: tuple[str, ...]) -> frozenset[str]:
    package = import_module(f"faker.providers.{provider}")
    found: set[str] = set()
    for locale in pkgutil.iter_modules(package.__path__):
        source = import_module(f"{package.__name__}.{locale.name}").Provider
        for names in (getattr(source, attribute, ()) for attribute in attributes):
            if isinstance(names, tuple | list | dict):
                found.update(name.lower() for name in names if isinstance(name, str))
    return frozenset(found)


def places() -> frozenset[str]:
    return _listed("address", PLACES)


def given_names() -> frozenset[str]:
    return _listed("person", ("first_names", "first_names_female", "first_names_male"))


def family_names() -> frozenset[str]:
    return _listed("person", ("last_names",))
