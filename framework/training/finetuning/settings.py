"""What fine-tuning starts from, and what it may change."""

from dataclasses import dataclass
from pathlib import Path

from data_tools.errors import require_at_least, require_choice


@dataclass(frozen=True)
class FinetuneSettings:
    """The `finetune` section of a recipe."""

    weights: str = "all"  # or "adapters": the shared weights stay as they are; or "low_rank": their change has `rank`
    rank: int = 4

    def __post_init__(self) -> None:
        require_choice("finetune.weights", self.weights, ("all", "adapters", "low_rank"))
        require_at_least(1, "finetune.", self, "rank")


@dataclass(frozen=True)
class Pretrained:
    """The saved model that a run starts from."""

    folder: Path  # of a saved model that the user trusts
    family: str | None = None  # whose adapter to start from; by default that of the data's own name, if there is one
    settings: FinetuneSettings = FinetuneSettings()
