"""Sizes and durations, as people read and write them."""

import re

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def format_size(size: int) -> str:
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def format_duration(seconds: float) -> str:
    """Whole seconds, such as `45s`, `10m` or `1d 2h 5s`."""
    left, parts = max(0, int(seconds)), []
    for unit, length in _SECONDS.items():
        count, left = divmod(left, length)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts) or "0s"


def parse_duration(text: str) -> int:
    """Seconds, from `90`, `10m`, `2h` or `7d`. Raises `ValueError`."""
    if not (match := re.fullmatch(r"(\d{1,12}) ?([smhd]?)", text.strip().lower(), re.ASCII)):
        raise ValueError(f"{text!r} is not a duration: write a whole number such as 90s, 10m, 2h or 7d")
    return int(match[1]) * _SECONDS[match[2] or "s"]
