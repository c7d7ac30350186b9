"""What fine-tuning starts from, and what it may change."""

from dataclasses import dataclass
from pathlib import Path

from data_tools.errors import require_choice


@dataclass(frozen=True)
class FinetuneSettings:
    weights: str = "all"  # or "adapters": the experts' shared weights stay as they are

    def __post_init__(self) -> None:
        require_choice("finetune.weights", self.weights, ("all", "adapters"))


@dataclass(frozen=True)
class Start:
    folder: Path  # of a saved model that the user trusts
    family: str | None = None  # whose adapter to start from; by default that of the data's own name, if there is one
    settings: FinetuneSettings = FinetuneSettings()
