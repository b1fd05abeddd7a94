"""Finding files, and writing them without harm to any other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from ddde.errors import InputError

LOCK = ".ddde.lock"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ddde"
    return Path(os.environ.get("DDDE_CACHE") or default)


def visible_files(root: Path) -> list[Path]:
    """The files under a folder, in order. Links are followed once; hidden names are not data."""
    found = []
    seen = set()
    home = root.resolve()
    for folder, inner, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        # A link back into the tree, or above it, leads to files that are found anyway.
        looped = Path(folder) != root and Path(folder).is_symlink()
        if real in seen or (looped and (home in real.parents or real in home.parents)):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(filter(Path.is_file, found))


def check_writable(path: Path) -> None:
    """Try to make a file where this one would go, or in the nearest folder above it that exists."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error


def check_destination(path: Path | None, *inputs: Path | None) -> None:
    """Refuse a file that cannot be written, or that would replace a folder, an input or part of one."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    check_writable(path)
    for source in filter(None, inputs):
        same = path.resolve() == source.resolve()
        if path.exists() and source.exists():
            inside = source.resolve() in path.resolve().parents
            same = path.samefile(source) or (inside and path.suffix.lower() == ".parquet")
        if same:
            raise InputError(
                f"{path} is also an input or output of this command; choose another name."
            )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a model's folder. The system lets go of it when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is fitting or saving a model in {folder}.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, and move it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
