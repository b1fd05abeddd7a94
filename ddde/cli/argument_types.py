"""Reading the values of options that have a notation of their own."""

import re
from argparse import ArgumentTypeError


def kind(text: str) -> tuple[str, str]:
    column, equals, name = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError("write COLUMN=KIND, such as zip=category")
    return column, name


def device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise ArgumentTypeError("write auto, cpu, cuda or cuda:N")
    return text


def share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ArgumentTypeError("write a share, such as 0.01 or 1%") from None


def varied(text: str) -> tuple[str, list[str]]:
    key, _, listed = text.partition("=")
    # It is slow to import, and only this option needs it.
    import yaml

    # As items of a YAML list, values may hold commas of their own: model.hidden=[64,64],[128].
    try:
        items = yaml.compose(whole := f"[{listed}]").value
    except yaml.YAMLError:
        items = []
    values = [whole[item.start_mark.index : item.end_mark.index] for item in items]
    if not values or "." not in key:
        raise ArgumentTypeError("write KEY=A,B, such as model.objective=dv,nwj")
    return key.lstrip("-"), [*dict.fromkeys(values)]


def seeds(text: str) -> list[int]:
    numbers = [part.strip() for part in text.removesuffix(",").split(",")]
    chosen = []
    if all(part.isdecimal() for part in numbers):
        chosen = list(dict.fromkeys(map(int, numbers)) if "," in text else range(int(text)))
    if not chosen:
        raise ArgumentTypeError("give a number of at least 1, or a list such as 7,8")
    return chosen
