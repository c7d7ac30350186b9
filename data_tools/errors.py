"""The error for faults that a user can mend, and the wording that checks share."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any


class OpmixError(ValueError):
    """The error for all bad input, and a `ValueError`.

    Its message says what was found, why it is wrong and what to do. Commands print it with no traceback.
    """


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them when none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def require_choice(setting: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among the choices, and suggest the nearest."""
    known = list(choices)
    if value not in known:
        raise OpmixError(f"{setting}={value} is not known. {suggestion(str(value), map(str, known))}")


def require_at_least(least: float, section: str, settings: object, *names: str) -> None:
    """Refuse any named attribute of `settings` that is below `least` or not finite. `section` prefixes its name."""
    for name in names:
        value = getattr(settings, name)
        if not least <= value < float("inf"):
            raise OpmixError(f"{section}{name}={value} is out of range. Use {least} or more.")


def require_at_most(most: int, section: str, settings: object, *names: str) -> None:
    """Refuse any named attribute of `settings` that is above `most`. `section` prefixes its name."""
    for name in names:
        if (value := getattr(settings, name)) > most:
            raise OpmixError(f"{section}{name}={value} is past the limit of {most:,}.")


def differences(before: Mapping[str, Any], now: Mapping[str, Any], *, prefix: str = "") -> list[str]:
    """Each changed leaf of two nested mappings, as 'a.b: 1 -> 2'."""
    changes = []
    for key in {**before, **now}:
        old, new = before.get(key), now.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            changes += differences(old, new, prefix=f"{prefix}{key}.")
        elif old != new:
            changes.append(f"{prefix}{key}: {old} -> {new}")
    return changes
