"""A design, and the surrogate that is to run it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from data_tools.errors import OpmixError, require_choice, suggestion
from data_tools.geometry.mesh import Mesh
from data_tools.notices import Notice
from framework.inference.arrays import as_tensor
from framework.inference.matching import TYPICAL, typical_notices, typical_params
from framework.models.model import Model
from framework.models.starts import Starts


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where a design lies, and what is fixed there. An input that it lacks is that of the nearest training state."""

    mesh: Mesh | None = None  # its own, if the family has one for each trajectory
    static: Mapping[str, np.ndarray] = field(default_factory=dict)  # by name, each in the domain's shape
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True, eq=False)
class Design:
    """All of a family's parameters, and a geometry."""

    params: Mapping[str, float]
    geometry: Geometry
    notices: tuple[Notice, ...] = ()


class Surrogate:
    """One family of a model, with the states from which its designs start.

    Attributes:
        model: The model.
        description: Of the family.
        states: Its starting states. Only a steady family may have none.
    """

    def __init__(self, model: Model, starts: Starts) -> None:
        self.model = model
        self.description = starts.description
        self.states = starts.states

    @classmethod
    def of(cls, model: Model, family: str | None, option: str, remedy: str) -> "Surrogate":
        """With the model's own states. `option` is how the user names a family, and `remedy` how to give states."""
        known = list(model.starts if model.takes_any_family else model.families)
        if family is None and len(known) > 1:
            raise OpmixError(f"This model knows several families. Give {option}NAME, one of: {', '.join(known)}.")
        if family is not None and known:
            require_choice(option.rstrip("= "), family, known)
        name = family or next(iter(known), "")
        if name in model.starts:
            return cls(model, model.starts[name])
        if known and model.families[name].description.steady:
            return cls(model, Starts(model.families[name].description, []))
        cause = "They may have been left out, or too large; and a checkpoint or a pretrained model has none"
        raise OpmixError(f"The model has no states of its training data to start a design from. {cause}. {remedy}")

    def design(self, params: Mapping[str, float], geometry: Geometry, takes_typical: bool, remedy: str) -> Design:
        """A design with these parameters. Any that it lacks are refused, unless it `takes_typical` ones."""
        family, names = self.description.family, self.description.parameters
        for name, value in params.items():
            if name not in names:
                hint = suggestion(name, names) if names else "It has none."
                raise OpmixError(f"{family} has no parameter {name}. {hint}")
            if not math.isfinite(value):
                raise OpmixError(f"The parameter {name} is {value}, and must be finite.")
        missing = [name for name in names if name not in params]
        if missing and not takes_typical:
            raise OpmixError(f"{family} needs the parameter(s) {', '.join(missing)}. {remedy}")
        if self.model.takes_any_family:
            typical = {name: float(np.mean([state.params[name] for state in self.states])) for name in missing}
        else:
            typical = typical_params(self.model.families[family], missing, True, remedy)
        return Design({**params, **typical}, geometry, (*typical_notices(typical), *geometry.notices))

    def design_in_python(self, params: Any, geometry: Geometry) -> Design:
        """The design with the `params` of `Forecaster.settle`."""
        remedy = f'Give params={{NAME: VALUE}}, or params="{TYPICAL}" for typical training values.'
        if is_typical := isinstance(params, str) and params == TYPICAL:
            params = None
        if not (params is None or hasattr(params, "items")):
            raise OpmixError(f"params={params!r} names no parameters. {remedy}")
        values = {
            name: as_tensor(value, f"The parameter {name}")
            for name, value in dict({} if params is None else params).items()
        }
        if several := [name for name, value in values.items() if value.numel() != 1]:
            raise OpmixError(f"The parameter {several[0]} must be one number. Call `settle` once for each design.")
        return self.design({name: float(value) for name, value in values.items()}, geometry, is_typical, remedy)
