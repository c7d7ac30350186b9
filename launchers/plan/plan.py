"""What is left to do of a recipe, as stages that any executor can start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from data_tools.notices import Notice
from data_tools.sources.mix import DatasetBuilder, MixedDataset
from framework.evaluation.results import Case
from framework.models.settings import FamilySpec
from launchers.config.recipe import Recipe
from launchers.plan.data_sizes import AssumedDataset, DataSize


class Stage(NamedTuple):
    """One of "generate", "train", "evaluate" and "report"."""

    name: str
    tasks: int = 1  # the most that can work side by side, each on its own
    ranks: int = 1  # of each task; they work together
    checkpoint_bytes: int = 0  # that it writes when it is told to stop


@dataclass(frozen=True)
class Plan:
    """A checked recipe, its stages in order, and plain descriptions of what they work on."""

    recipe: Recipe
    stages: Sequence[Stage]
    missing: Sequence[DatasetBuilder | AssumedDataset] = ()  # of the datasets that are not there yet
    datasets: Sequence[MixedDataset] = ()
    families: Sequence[FamilySpec] = ()  # with stand-in statistics for missing datasets
    cases: Sequence[Case] = ()
    notes: Sequence[Notice] = ()  # what was chosen or assumed, for the user
    sizes: Mapping[str, DataSize] = field(default_factory=dict)  # by family
    inner_runs: Sequence[str] = ()  # the folders of a study's runs

    @property
    def trains(self) -> bool:
        """Whether any training is left."""
        return any(stage.name == "train" for stage in self.stages)


def generate_stage(missing: Sequence[DatasetBuilder | AssumedDataset]) -> list[Stage]:
    """The stage that makes the `missing` datasets, if there are any."""
    return [Stage("generate", max(len(builder.plan()) for builder in missing))] if missing else []
