"""Check the work that is asked of a model that searches as it forecasts."""

from numbers import Real
from typing import Any

from data_tools.errors import OpmixError

MOST_EFFORT = 100


def checked_effort(effort: Any, setting: str) -> float | None:
    """An effort as a float, or None for the model's own. Anything else is refused."""
    if effort is None:
        return None
    if isinstance(effort, bool) or not isinstance(effort, Real):
        raise OpmixError(f"{setting}{effort!r} is no number. Use 0 for the network alone, or 1 for the usual search.")
    if not 0 <= float(effort) <= MOST_EFFORT:  # which refuses NaN too
        remedy = f"Use 0 for the network alone, 1 for the usual search, or up to {MOST_EFFORT} for a longer one."
        raise OpmixError(f"{setting}{effort} is out of range. {remedy}")
    return float(effort)


def require_use_for(effort: float | None, takes_effort: bool, setting: str) -> None:
    """Refuse an effort above 0, unless the model `takes_effort`."""
    if effort and not takes_effort:
        found = f"{setting}{effort:g} is for a model that searches as it forecasts, such as opmix-base"
        raise OpmixError(f"{found}, and this one does not. Leave it out.")
