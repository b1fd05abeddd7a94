"""Measuring whole commands, start-up included."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from ddde.errors import InputError


class Cost(NamedTuple):
    seconds: float
    peak_gigabytes: float


def python(*arguments: object, folder: Path | None = None) -> Cost:
    """The wall time and peak resident memory of a fresh interpreter, started in ``folder``."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    streams: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **streams) as process:
        assert process.stderr is not None
        messages = process.stderr.read().decode(errors="replace").strip()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        last_line = messages.rpartition("\n")[2]
        raise InputError(f"{' '.join(command)} failed: {last_line}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, usage.ru_maxrss * unit / 1e9)
