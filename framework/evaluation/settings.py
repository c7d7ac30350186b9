"""What is scored, and how."""

from dataclasses import dataclass, field
from typing import Any

from data_tools.errors import OpmixError, require_at_least, require_choice
from data_tools.format.manifest import SPLITS
from data_tools.geometry.probes import checked_points
from framework.inference.effort import checked_effort

# The points along a side at which each left-out equation is solved for a report.
LEFT_OUT_RESOLUTIONS = {
    "allen_cahn": 32,
    "fisher_kpp": 32,
    "gray_scott": 32,
    "kolmogorov": 32,
    "swift_hohenberg": 32,
    "korteweg_de_vries": 128,
    "kuramoto_sivashinsky": 128,
    "wave": 128,
}
_MOST_ZERO_SHOT = 32  # trajectories, which are forecast as one batch


@dataclass(frozen=True)
class ZeroShotSettings:
    """The `zero_shot` section of a recipe: the left-out equations that its report shows.

    The run's own model forecasts them if it takes any family, and else opmix-base does.
    """

    trajectories: int = 0  # of each equation; 0 leaves them out
    equations: list[str] = field(default_factory=lambda: list(LEFT_OUT_RESOLUTIONS))

    def __post_init__(self) -> None:
        if not 0 <= self.trajectories <= _MOST_ZERO_SHOT:
            remedy = f"Use 1 to {_MOST_ZERO_SHOT}, or 0 to leave those equations out."
            raise OpmixError(f"zero_shot.trajectories={self.trajectories} is out of range. {remedy}")
        for name in self.equations:
            require_choice("zero_shot.equations", name, LEFT_OUT_RESOLUTIONS)


@dataclass(frozen=True)
class EvaluationSettings:
    """The `evaluate` section of a recipe."""

    splits: list[str] = field(default_factory=lambda: ["id", "ood"])  # those of them that a dataset has
    checkpoints: list[str] = field(default_factory=lambda: ["last"])  # "last", "best" on val; the first is reported
    max_steps: int = 50  # frames to predict, or as many as the split's shortest trajectory has
    rollouts_per_trajectory: int = 1  # the most, where it is long enough for more that share no frame
    every: int | None = None  # in place of that, start one at every so many frames
    skip_share: float = 0.0  # of a rollout's time, from its first given frame on, that is not scored
    batch_size: int = 16  # the most; a large grid takes fewer
    members: int = 0  # of an ensemble that is scored too
    effort: float | None = None  # of a model that searches as it forecasts: 0 is its network alone; by default its own
    params: str = "given"  # or "typical", which lets training values stand in for those that a dataset lacks
    metrics: dict[str, Any] = field(default_factory=dict)  # the user's, by name: `_target_` and arguments
    probes: dict[str, Any] = field(default_factory=dict)  # the points at which the fields are followed, by name

    def __post_init__(self) -> None:
        require_at_least(1, "evaluate.", self, "max_steps", "rollouts_per_trajectory", "batch_size")
        require_choice("evaluate.params", self.params, ("given", "typical"))
        checked_effort(self.effort, "evaluate.effort=")
        checked_points(self.probes, "evaluate.probes")
        if self.members and not 2 <= self.members <= 1000:
            raise OpmixError(f"evaluate.members={self.members} is out of range. Use 2 to 1,000, or 0 for no ensemble.")
        if self.every is not None:
            require_at_least(1, "evaluate.", self, "every")
        if not 0 <= self.skip_share < 1:
            raise OpmixError(f"evaluate.skip_share={self.skip_share} is out of range. Use 0 or more, and less than 1.")
        for name, choices in (("splits", SPLITS), ("checkpoints", ("last", "best"))):
            chosen = getattr(self, name)
            if not chosen or len(set(chosen)) < len(chosen):
                raise OpmixError(f"evaluate.{name}={chosen} must name one or more of {', '.join(choices)}, once each.")
            for choice in chosen:
                require_choice(f"evaluate.{name}", choice, choices)
