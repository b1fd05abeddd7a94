"""Backbone features on disk, by a hash of the pixels and the weights. Those least lately used make room."""

import math
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ddde.errors import InputError
from ddde.io.files import cache_folder

DEFAULT_GIGABYTES = 2.0
TABLES = """
    DROP TABLE IF EXISTS features;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, size INT, crc INT, value BLOB);
    CREATE INDEX IF NOT EXISTS by_use ON entries (used, size);
"""
EVICT = """
    DELETE FROM entries WHERE rowid IN (
        SELECT rowid FROM (SELECT rowid, sum(size) OVER (ORDER BY used DESC, rowid) AS newer FROM entries)
        WHERE newer > ?)
"""


def cache_file() -> Path:
    return cache_folder() / "features.sqlite"


def _limit() -> float:
    given = os.environ.get("DDDE_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given) * 1e9
    raise InputError(
        f"DDDE_CACHE_GB is {given!r}; give the cache's size in gigabytes, or 0 for none."
    )


def is_on() -> bool:
    return _limit() > 0


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    """The cache only saves time. A damaged one starts again, and one that is busy or full is passed over."""
    try:
        with closing(sqlite3.connect(cache_file(), timeout=10)) as cache, cache:
            yield cache
    except sqlite3.OperationalError:
        pass
    except sqlite3.DatabaseError:
        cache_file().unlink(missing_ok=True)


def get(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    found = {}
    marks = ",".join("?" * len(keys))
    if _limit() and cache_file().is_file():
        with _opened() as cache:
            rows = cache.execute(
                f"SELECT key, crc, value FROM entries WHERE key IN ({marks})", keys
            )
            found = {
                key: value
                for key, crc, value in rows
                if isinstance(value, bytes) and zlib.crc32(value) == crc
            }
            cache.execute(
                f"UPDATE entries SET used = ? WHERE key IN ({marks})", [time.time(), *keys]
            )
    return found


def put(entries: Mapping[bytes, bytes]) -> None:
    if not (entries and (limit := _limit())):
        return
    rows = [
        (key, time.time(), len(value), zlib.crc32(value), value) for key, value in entries.items()
    ]
    with suppress(OSError, sqlite3.OperationalError):
        cache_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _opened() as cache:
            cache.executescript(TABLES)
            cache.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)
            pages, free, size = (
                cache.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * size > limit:
                cache.execute(EVICT, [0.9 * limit])
