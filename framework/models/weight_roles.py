"""How a model says what its weights hold, so that fine-tuning can carry them over to other families and channels."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


class Channel(NamedTuple):
    """What one row or column of a weight stands for, such as the first derivative of the field u."""

    role: str
    group: str = ""  # "fields", "static", "forcing" or "parameters", if it comes from one of a family's channels
    name: str = ""  # of that channel


class WeightAxes(NamedTuple):
    """Labels for the first two axes of a weight. An axis with none is carried over whole, or not at all."""

    rows: Sequence[Hashable] | None = None
    columns: Sequence[Hashable] | None = None
    new_column: float = 0.0  # the value of a column that the saved weight lacks
    starts_at_zero: bool = False  # whether rows that it lacks are zero too, and not as initialised


class WeightRole(NamedTuple):
    """The place of one weight in its model."""

    part: str  # as fine-tuning lists it for the user
    key: str  # equal for the weights that do the same job, in any model and for any family
    family: str | None = None  # the one family that uses it, if they do not all share it
    axes: WeightAxes = WeightAxes()


def labelled(module: Module, axes: WeightAxes) -> Module:
    """Note on a module, as `weight_axes`, what the rows and columns of its own weights stand for."""
    module.weight_axes = axes  # type: ignore[assignment]
    return module
