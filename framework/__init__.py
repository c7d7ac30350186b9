"""Neural operators, and what is done with them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from framework.forecasting.inputs.familiarity import UnfamiliarInputWarning
    from framework.operators.spectral_operator import SpectralOperator
    from framework.saving.models import load

__all__ = ["SpectralOperator", "UnfamiliarInputWarning", "load"]

_HOMES = {
    "UnfamiliarInputWarning": "framework.forecasting.inputs.familiarity",
    "SpectralOperator": "framework.operators.spectral_operator",
    "load": "framework.saving.models",
}


def __getattr__(name: str) -> Any:
    # On first use, so that reading settings does not cost the seconds that importing torch takes.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
