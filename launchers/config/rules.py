"""How a recipe is completed from its inputs. Recipe files state these; they are no settings, and are not stored."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Rules:
    """The `rules` section of a recipe file."""

    trains: bool = True  # or it only scores its checkpoint
    only_imports: bool = False  # it imports `files` into `dataset`, and does nothing else
    needs: list[str] = field(default_factory=list)  # of "dataset", "checkpoint" and "files"
    from_scratch: bool = False  # it refuses a checkpoint
    needs_gpus: bool = False  # it is too slow on CPUs, so a launch there warns
    formerly: dict[str, Any] = field(default_factory=dict)  # settings by section, as a released opmix had them
    autoconfigure: bool = False  # the window, the modes and the batch follow from the dataset, within these limits:
    raise_modes: bool = True  # past the recipe's own
    most_dense_weights: float = math.inf
    points_per_batch: int | None = None  # by default the batch keeps its size
    spectral_layers: int | None = None  # of the default backbone, unless the user chose a backbone
    tiny_grid: dict[str, Any] = field(default_factory=dict)  # settings by section, for a grid of up to 64 points
    seasonal: dict[str, Any] = field(default_factory=dict)  # the same, for dated data that span many years or days
    short_record: dict[str, Any] = field(default_factory=dict)  # the same, for such data of very few frames
    any_family: dict[str, Any] = field(default_factory=dict)  # the same, for a model that takes any family
