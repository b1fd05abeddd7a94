"""Figures made without pyplot, so that no window or global state is involved."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ddde.io.files import replacing


def grid(rows: int, columns: int, size: tuple[float, float] = (4.6, 3.8)) -> tuple[Figure, Any]:
    """A figure and its axes, (rows, columns)."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(text: object) -> str:
    """A user's text as a label. Between dollar signs matplotlib would read it as a formula."""
    return str(text)[:40].replace("$", r"\$")


@contextmanager
def without_font_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def unclaimed(path: Path) -> Path:
    """This PNG's name or a numbered one: the first that is free, or holds a plot of this package."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(
        name
        for name in names
        if not name.exists() or (name.is_file() and b"Software\0ddde" in name.read_bytes())
    )


def save(figure: Figure, path: Path) -> None:
    signed = {"Software": "ddde"} if path.suffix.lower() == ".png" else None
    with replacing(path) as scratch, without_font_warnings():
        figure.savefig(scratch, dpi=110, format=path.suffix[1:] or "png", metadata=signed)


def data_uri(figure: Figure) -> str:
    """Encode a figure for a page that stands alone."""
    with without_font_warnings():
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
