"""Pretrain neural operators on many PDE families at once, and forecast with them.

This package only re-exports the public names. Each is imported when it is first used, so `import opmix` loads no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_tools import Axis, Grid, Mesh, OpmixError, Sphere, Trajectory, open_dataset, write_dataset
    from data_tools.importers.from_python import import_dataset
    from data_tools.solvers.family import Family, Range, Solution
    from data_tools.trajectory import Description
    from framework import SpectralOperator, UnfamiliarInputWarning, load
    from framework.bases.basis import Basis, Kind, Lines, Transform
    from framework.forecasting.forecaster import Forecaster
    from framework.forecasting.frames import Frames
    from framework.forecasting.problem import Problem
    from framework.operators.adopted import Adopted
    from framework.operators.backbone import Backbone
    from framework.operators.converted.converting import from_neuraloperator
    from framework.saving.models import save
    from framework.windows import Windows
    from launchers.from_python import Run, launch

__all__ = ["Axis", "Grid", "Mesh", "OpmixError", "Sphere", "Trajectory", "open_dataset", "write_dataset"]
__all__ += ["SpectralOperator", "UnfamiliarInputWarning", "import_dataset", "load"]
__all__ += ["Frames", "Run", "Windows", "from_neuraloperator", "launch", "save"]
# What users extend, and what their classes need.
__all__ += ["Adopted", "Backbone", "Basis", "Family", "Forecaster"]
__all__ += ["Description", "Kind", "Lines", "Problem", "Range", "Solution", "Transform"]

_MODULES = (  # searched in this order, so that a name which needs no torch does not load it
    "data_tools",
    "data_tools.trajectory",
    "data_tools.importers.from_python",
    "launchers.from_python",
    "framework",
    "framework.bases.basis",
    "framework.operators.adopted",
    "framework.forecasting.forecaster",
    "framework.forecasting.frames",
    "framework.saving.models",
    "framework.windows",
    "framework.operators.converted.converting",
    "data_tools.solvers.family",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return next(getattr(module, name) for module in map(importlib.import_module, _MODULES) if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted(__all__)
