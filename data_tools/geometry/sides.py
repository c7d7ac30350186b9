"""The boundaries of an axis's two sides, written as one word for both or as LOW:HIGH, such as "inflow:outflow"."""

import re
from collections.abc import Sequence

from data_tools.errors import OpmixError, require_choice

BOUNDARIES = ("periodic", "wall", "fixed_value", "inflow", "outflow", "zero_flux", "zero_value", "open")
HOLDING_VALUES = ("fixed_value", "inflow", "zero_value")  # those at which the fields are given, and do not change
_ALIASES = {"fixed": "fixed_value", "dirichlet": "fixed_value", "inlet": "inflow", "outlet": "outflow"}
# What each says more exactly. "open" says only that the axis ends.
_VAGUER = {"zero_flux": ("wall", "outflow"), "zero_value": ("wall", "fixed_value"), "inflow": ("fixed_value",)}


def boundary_text(boundary: str | Sequence[str], setting: str) -> str:
    """A boundary, or a pair of them, as it is stored. One that is not known is refused in the name of `setting`."""
    given = boundary.split(":") if isinstance(boundary, str) else boundary
    if not isinstance(given, Sequence) or len(given) not in (1, 2):
        raise OpmixError(f"{setting}={boundary!r} must be one boundary, or one for each side, as in inflow:outflow.")
    words = (re.sub(r"[ -]", "_", str(side).strip().lower()) for side in given)
    sides = list(dict.fromkeys(_ALIASES.get(word, word) for word in words))
    for side in sides:
        require_choice(setting, side, BOUNDARIES)
    if len(sides) > 1 and "periodic" in sides:
        raise OpmixError(f"{setting}={':'.join(sides)} is periodic on one side, and an axis wraps on both or on none.")
    return ":".join(sides)


def sides_of(boundary: str) -> tuple[str, str]:
    """The boundaries at the low and at the high end of an axis."""
    return boundary.partition(":")[0], boundary.rpartition(":")[2]


def may_agree(one: str, other: str) -> bool:
    """Whether two boundaries may describe the same axis, because on each side one only says more than the other."""
    if "periodic" in (one, other):
        return one == other
    pairs = zip(sides_of(one), sides_of(other), strict=True)
    return all(a == b or "open" in (a, b) or a in _VAGUER.get(b, ()) or b in _VAGUER.get(a, ()) for a, b in pairs)
