"""A fitted readout, and its entry in model.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from data_tools.trajectory import Description
from framework.models.readout.features import Block, Features, Scales, Snapshots


class Regression(NamedTuple):
    """One quantity, as a weighted sum of some blocks of features about their means."""

    blocks: Sequence[Block]
    means: Sequence[float]
    weights: Sequence[float]
    mean: float  # of the quantity in training
    spread: float
    misfit: float  # the root mean square error on training data that were held out in turn, over their spread


@dataclass(frozen=True, eq=False)
class Readout:
    """Gives a family's quantities from a frame, the one before it, and the inputs. It never reads a quantity."""

    description: Description  # of the data that it was fitted to
    scales: Scales
    regressions: Sequence[Regression]  # for each quantity

    def __call__(self, snapshots: Snapshots) -> Tensor:
        """The quantities of some snapshots, (batch, time, quantity)."""
        features = Features(snapshots, self.description, self.scales)
        columns = []
        for regression in self.regressions:
            values = torch.cat([features(block) for block in regression.blocks], 2)
            centred = values - values.new_tensor(regression.means)
            columns.append((centred * values.new_tensor(regression.weights)).sum(2) + regression.mean)
        return torch.stack(columns, 2)

    @property
    def means(self) -> list[float]:
        """The mean of each quantity in training."""
        return [regression.mean for regression in self.regressions]

    @property
    def reads_parameters(self) -> bool:
        """Whether any quantity depends on the parameters, beside the fields."""
        return any(block.power for regression in self.regressions for block in regression.blocks)

    def to_json(self) -> dict[str, Any]:
        """The readout as model.json stores it."""
        regressions = [regression._asdict() for regression in self.regressions]
        return {"description": self.description.to_json(), "scales": self.scales._asdict(), "regressions": regressions}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Readout":
        """Read what `to_json` gave."""
        regressions = [
            Regression(**one | {"blocks": [Block(*block) for block in one["blocks"]]}) for one in content["regressions"]
        ]
        return cls(Description.from_json(content["description"]), Scales(**content["scales"]), regressions)


def readout_entries(readouts: Mapping[str, Readout]) -> dict[str, Any]:
    """The entry of model.json that holds some readouts, if there are any. Earlier releases pass over it."""
    return {"readouts": {family: readout.to_json() for family, readout in readouts.items()}} if readouts else {}


def readouts_in(content: Mapping[str, Any]) -> dict[str, Readout]:
    """The readouts in the content of a model.json, by family."""
    return {family: Readout.from_json(stored) for family, stored in content.get("readouts", {}).items()}
