"""The weights of the loss terms, and the schedule of the invariance term."""

from dataclasses import dataclass, field
from typing import Any

from data_tools.errors import OpmixError, require_at_least, require_choice


@dataclass(frozen=True)
class ObjectiveSettings:
    """The `objective` section of a recipe."""

    relative: bool = True  # false takes the paper's absolute forms, in physical units
    frequency: float = 0.1
    diversity: float = 1e-3
    invariance: float = 1e-3
    invariance_start: float = 0.35  # share of training with no invariance term
    invariance_ramp: float = 0.3  # share over which it then rises
    environments: str = "both"  # whose losses are compared: "parameters", "steps" or "both"
    over_persistence: bool = False  # the losses are logarithms of the error over that of persistence
    field_weights: dict[str, float] = field(default_factory=dict)  # by FIELD or FAMILY/FIELD; 1 for the others
    terms: dict[str, Any] = field(default_factory=dict)  # by name: `_target_`, `weight`, `families`, and arguments

    def __post_init__(self) -> None:
        weights = ("frequency", "diversity", "invariance", "invariance_start", "invariance_ramp")
        require_at_least(0, "objective.", self, *weights)
        require_choice("objective.environments", self.environments, ("parameters", "steps", "both"))
        if self.over_persistence and not self.relative:
            raise OpmixError(
                "objective.over_persistence=true is a relative loss. Set it to false, or relative to true."
            )
        numbers = {f"field_weights.{name}": weight for name, weight in self.field_weights.items()}
        for name, term in self.terms.items():
            numbers[f"terms.{name}.weight"] = term.get("weight", 1.0) if isinstance(term, dict) else 1.0
        for name, weight in numbers.items():
            if not (isinstance(weight, int | float) and 0 <= weight < float("inf")):
                raise OpmixError(f"objective.{name}={weight} is out of range. Use 0 or more.")
        if self.invariance_start > 1:
            raise OpmixError(f"objective.invariance_start={self.invariance_start} is a share of training: at most 1.")

    def invariance_at(self, progress: float) -> float:
        """The weight of the invariance term, when the share `progress` of training is done."""
        since_start = progress - self.invariance_start
        if since_start < 0:
            return 0.0
        return self.invariance * (since_start / self.invariance_ramp if since_start < self.invariance_ramp else 1.0)
