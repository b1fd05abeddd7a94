"""Where a table is: at a path, or at a database's URL. A URL's secrets are kept out of everything."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from ddde.errors import InputError

URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://")
# The start of an argument that is a URL of any kind, perhaps after its option's name.
ANY_URL = re.compile(r"(?:--[\w.]+=)?\w[\w+:]+://")
# Each secret parameter, and the variable that carries it to this job's other processes.
SECRETS = {
    "password": "PGPASSWORD",
    "sslpassword": "PGSSLPASSWORD",
    "oauth_client_secret": "PGOAUTHCLIENTSECRET",
}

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


def _with_parameters(url: str, parameters: dict[str, str]) -> str:
    # The driver would end the user's name at an @ in the query, so that is escaped too.
    query = urlencode(parameters, quote_via=quote, safe="/:,")
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def _split(text: str) -> tuple[str, dict[str, str]]:
    """Return any text without the secrets of a URL in it, and those secrets by parameter."""
    if not (start := ANY_URL.match(text)):
        return text, {}
    try:
        url = urlsplit("//" + text[start.end() :].replace("#", "%23"))
        # The driver takes a plus sign as it stands.
        parameters = dict(parse_qsl(url.query.replace("+", "%2B"), strict_parsing=True))
    except ValueError:
        url = None
    if url is None or "@" in url.path:
        # The message must not quote what may be a password.
        raise InputError(
            "The URL cannot be read. In a name or a password, write /, ?, [ and ] as %2F, %3F, %5B and %5D."
        )
    secrets = {name: parameters.pop(name) for name in SECRETS if name in parameters}
    if url.password:
        secrets.setdefault("password", unquote(url.password))
    user = f"{quote(unquote(url.username))}@" if url.username else ""
    host = url.netloc.rpartition("@")[2]
    return _with_parameters(f"{start[0]}{user}{host}{url.path}", parameters), secrets


def without_secrets(argument: str) -> str:
    """Move the secrets of a URL in a command's argument into the environment."""
    argument, secrets = _split(argument)
    os.environ.update({SECRETS[name]: secret for name, secret in secrets.items()})
    return argument


def with_secrets(url: str) -> str:
    """Return the URL to connect to, with the secrets that the environment holds."""
    secrets = {name: os.environ[key] for name, key in SECRETS.items() if os.environ.get(key)}
    return _with_parameters(url, secrets)


def location(text: str | os.PathLike[str]) -> Path:
    """Return a path, or a URL that stands in for one."""
    if not is_url(text):
        if other := ANY_URL.match(str(text)):
            raise InputError(
                f"{other[0]} cannot be read. Give a file's path, or a postgresql:// URL."
            )
        return Path(text)
    plain, secrets = _split(str(text))
    for name in secrets:
        raise InputError(
            f"A URL in a config would be saved with its {name}. Put that in {SECRETS[name]}."
        )
    url = Url(plain.partition("?")[0])
    url.text = URL.sub("postgresql://", plain, 1)
    return url
