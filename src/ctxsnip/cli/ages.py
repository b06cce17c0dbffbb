"""How old, as people write it."""

import re

_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?)\s*(min|minutes?|h|hours?|d|days?|w|weeks?|)")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "": 86400}


def seconds_in(age: str) -> float | None:
    """Read 90min, 12h, 30d, 2w, or a bare number of days. A bare `m` could be months, so it is not read."""
    found = _AGE.fullmatch(age.strip().lower())
    return float(found[1]) * _SECONDS[found[2][:1]] if found else None
