"""The training data's time zone, so that the same instants give the same hours however they are written."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.cells import Parsed
from ddde.schema.time_features import DAY

# Text gives offsets and no zone. These are the rules for summer time that most of the world follows.
SUMMER_ZONES = (
    "Europe/London", "Europe/Paris", "Europe/Athens", "America/St_Johns", "America/Halifax",
    "America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles",
    "America/Anchorage", "America/Santiago", "Australia/Adelaide", "Australia/Sydney", "Pacific/Auckland",
)  # fmt: skip
UTC = "+00:00"
AGREEMENT = 0.9


def _offsets(zone: str, instants: Array) -> Array:
    utc = pd.DatetimeIndex(instants.clip(-2e9, 9e9).astype("datetime64[s]"))
    return np.asarray(
        (utc.tz_localize("UTC").tz_convert(zone).tz_localize(None) - utc).total_seconds()
    )


def _instants(parsed: Parsed) -> Array:
    """Seconds since 1970 in UTC; not finite for a cell without an offset."""
    return np.asarray(parsed.values - parsed.offsets)


def explaining(parsed: Parsed, zones: Sequence[str]) -> list[str]:
    """List the zones that best account for the cells' offsets, if any does for nearly all."""
    instants = _instants(parsed)
    filled = max(np.isfinite(parsed.values).sum(), 1)
    known = np.isfinite(instants)
    offsets = np.rint(parsed.values[known] - instants[known])
    shares = [(_offsets(zone, instants[known]) == offsets).sum() / filled for zone in zones]
    return [
        zone for zone, share in zip(zones, shares, strict=True) if share >= max(AGREEMENT, *shares)
    ]


def learned(parsed: Parsed) -> list[str]:
    """The zones that the training data could be in, its commonest offset first. UTC is taken to be just that."""
    offsets = pd.Series(parsed.offsets).dropna()
    if offsets.empty:
        return []
    usual = int(offsets.mode()[0]) // 60
    fixed = f"{'-' if usual < 0 else '+'}{abs(usual) // 60 % 24:02d}:{abs(usual) % 60:02d}"
    found = explaining(parsed, [fixed, *SUMMER_ZONES])
    return [UTC] if UTC in found else found


def converted(parsed: Parsed, zone: str) -> Parsed:
    """Put times on a zone's clock. Cells without an offset are taken to be on it already."""
    instants = _instants(parsed)
    seconds = parsed.values.copy()
    offsets = np.array(parsed.offsets)
    known = np.isfinite(instants)
    wanted = _offsets(zone, instants[known])
    seconds[known] += wanted - offsets[known]
    offsets[known] = wanted
    return Parsed(seconds, offsets)


def skip_an_hour(starts: Array, ends: Array) -> Array:
    """Say which spans of wall-clock seconds are of one night, in which summer time begins somewhere."""
    found = np.zeros(len(starts), bool)
    for zone in SUMMER_ZONES if len(starts) else ():
        # Read as UTC, a wall-clock time is within a day of its instant.
        ahead = _offsets(zone, starts - DAY)
        found |= _offsets(zone, ends - ahead) > _offsets(zone, starts - ahead)
    return found & (ends - starts < DAY)
