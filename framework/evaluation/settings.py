"""What is scored, and how."""

from dataclasses import dataclass, field
from typing import Any

from data_tools.errors import OpmixError, require_at_least, require_choice
from data_tools.format.manifest import SPLITS
from framework.inference.effort import checked_effort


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

    def __post_init__(self) -> None:
        require_at_least(1, "evaluate.", self, "max_steps", "rollouts_per_trajectory", "batch_size")
        require_choice("evaluate.params", self.params, ("given", "typical"))
        checked_effort(self.effort, "evaluate.effort=")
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
