"""Pretrain neural operators on many PDE families at once, and forecast with them.

This package only re-exports the public names. Each is imported when it is first used, so `import opmix` loads no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_tools.errors import OpmixError
    from data_tools.format.dataset import open_dataset
    from data_tools.format.writing import write_dataset
    from data_tools.geometry.domain import Axis, Grid, Sphere
    from data_tools.geometry.mesh import Mesh
    from data_tools.geometry.solids import solid_distance
    from data_tools.importers.from_python import import_dataset
    from data_tools.notices import Notice
    from data_tools.solvers.family import Family, Range, Solution
    from data_tools.trajectory import Description, Trajectory
    from framework.bases.basis import Basis, Kind, Lines, Transform
    from framework.inference.designs.settling import DesignResult
    from framework.inference.familiarity import UnfamiliarInputWarning
    from framework.inference.forecaster import Forecast, Forecaster
    from framework.inference.loading import load, save
    from framework.layers.adopted import Adopted
    from framework.layers.backbone import Backbone
    from framework.layers.converted import from_neuraloperator
    from framework.layers.spectral_operator import SpectralOperator
    from framework.models.frames import Frames
    from framework.models.problem import Problem
    from framework.training.windows import Windows
    from launchers.from_python import Run, launch

__all__ = ["Axis", "Grid", "Mesh", "OpmixError", "Sphere", "Trajectory", "open_dataset", "write_dataset"]
__all__ += [
    "DesignResult",
    "Forecast",
    "Notice",
    "SpectralOperator",
    "UnfamiliarInputWarning",
    "import_dataset",
    "load",
]
__all__ += ["Frames", "Run", "Windows", "from_neuraloperator", "launch", "save", "solid_distance"]
# What users extend, and what their classes need.
__all__ += ["Adopted", "Backbone", "Basis", "Family", "Forecaster"]
__all__ += ["Description", "Kind", "Lines", "Problem", "Range", "Solution", "Transform"]

_NAMES_BY_MODULE = {
    "data_tools.errors": ("OpmixError",),
    "data_tools.format.dataset": ("open_dataset",),
    "data_tools.format.writing": ("write_dataset",),
    "data_tools.geometry.domain": ("Axis", "Grid", "Sphere"),
    "data_tools.geometry.mesh": ("Mesh",),
    "data_tools.geometry.solids": ("solid_distance",),
    "data_tools.importers.from_python": ("import_dataset",),
    "data_tools.solvers.family": ("Family", "Range", "Solution"),
    "data_tools.trajectory": ("Description", "Trajectory"),
    "framework.bases.basis": ("Basis", "Kind", "Lines", "Transform"),
    "framework.inference.designs.settling": ("DesignResult",),
    "framework.inference.familiarity": ("UnfamiliarInputWarning",),
    "framework.inference.forecaster": ("Forecast", "Forecaster"),
    "data_tools.notices": ("Notice",),
    "framework.inference.loading": ("load", "save"),
    "framework.layers.adopted": ("Adopted",),
    "framework.layers.backbone": ("Backbone",),
    "framework.layers.converted": ("from_neuraloperator",),
    "framework.layers.spectral_operator": ("SpectralOperator",),
    "framework.models.frames": ("Frames",),
    "framework.models.problem": ("Problem",),
    "framework.training.windows": ("Windows",),
    "launchers.from_python": ("Run", "launch"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
