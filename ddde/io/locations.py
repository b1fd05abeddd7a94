"""Where a table is: at a path, or at a database's URL. A URL's password is kept out of everything."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ddde.errors import InputError

URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://")
# An argument that is a URL of any kind, perhaps after its option's name.
ANY_URL = re.compile(r"(?:--[\w.]+=)?[\w+]+://")
# A password may hold any mark, so it runs to the last @ that comes before the host. A port is none.
PASSWORD = re.compile(
    rf"(?s)^(?P<start>{ANY_URL.pattern}[^:/?]*):(?!\d+/\w*\?)(?P<password>.*)@(?=[^@/?]*(?:[/?]|$))"
)
PASSWORD_PARAMETER = re.compile(r"(?<=[?&])password=([^&]*)&?")

if TYPE_CHECKING:
    _Path = Path
else:
    _Path = type(Path())


class Url(_Path):
    """A URL in the place of a path. No file is there, and its ``name`` is the database's."""

    text: str

    def __str__(self) -> str:
        return getattr(self, "text", None) or super().__str__()


def is_url(text: object) -> bool:
    return URL.match(str(text)) is not None


def _split(text: str) -> tuple[str, str | None]:
    """Return any text without the password of a URL in it, and that password."""
    if not ANY_URL.match(text):
        return text, None
    password = None
    if found := PASSWORD_PARAMETER.search(text):
        password = found[1]
        text = PASSWORD_PARAMETER.sub("", text).rstrip("?&")
    if found := PASSWORD.search(text):
        password = password or found["password"]
        text = PASSWORD.sub(r"\g<start>@", text)
    return text, password and unquote(password)


def without_password(argument: str) -> str:
    """Move the password of a URL in a command's argument into PGPASSWORD, where the driver finds it."""
    argument, password = _split(argument)
    if password:
        os.environ["PGPASSWORD"] = password
    return argument


def location(text: str | os.PathLike[str]) -> Path:
    """Return a path, or a URL that stands in for one."""
    if not is_url(text):
        if other := ANY_URL.match(str(text)):
            raise InputError(
                f"{other[0]} cannot be read. Give a file's path, or a postgresql:// URL."
            )
        return Path(text)
    if _split(str(text))[1]:
        raise InputError(
            "A URL in a config would be saved with its password. Put that in PGPASSWORD or ~/.pgpass."
        )
    url = Url(str(text).partition("?")[0])
    url.text = URL.sub("postgresql://", str(text), 1)
    return url
