"""Self-contained pages. Jinja escapes everything that came from the user."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ddde.io.files import replacing


def script(*names: str) -> dict[str, str]:
    """Join shipped scripts, and give the digest by which a page allows that text and no other."""
    text = "".join(files("ddde.reports").joinpath(name).read_text("utf-8") for name in names)
    return {
        "text": text,
        "digest": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(),
    }


def write(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("ddde.reports", "."), autoescape=True)
    with replacing(path) as scratch:
        page = pages.get_template(template).render(**values)
        scratch.write_text(page, encoding="utf-8", errors="replace", newline="")
