"""Take arrays as people have them: tensors, lists, and NumPy's of any byte order, stride or mask."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError, suggestion
from data_tools.notices import Notice
from framework.bases.tracing import can_read_values
from framework.inference.matching import TYPICAL, typical_notices, typical_params
from framework.models.view import FamilyView

Params = Mapping[str, Any] | Sequence[Any] | Tensor | str | None
_REMEDY = f'Give params={{NAME: VALUE}}, or params="{TYPICAL}" for typical training values.'


def as_tensor(values: Any, name: str) -> Tensor:
    """The values as a tensor, with NaN where they are masked. A tensor stays as it is, with its graph."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, int | float):
        return torch.tensor(float(values), dtype=torch.float64)
    try:
        if isinstance(values, list | tuple) and values:
            return torch.stack([as_tensor(item, name) for item in values])
        array = np.ma.asarray(values.to_numpy() if hasattr(values, "to_numpy") else values)
        floats = array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        raise OpmixError(f"{name} is no array of real numbers: {error}") from None
    return torch.from_numpy(np.ma.filled(floats, np.nan).copy(order="C"))


def require_shape(name: str, values: Tensor, channels: Sequence[str], shape: Sequence[int]) -> None:
    """Refuse values that do not have the shape which some channels need."""
    if tuple(values.shape) != tuple(shape):
        found = f"{name} has shape {tuple(values.shape)}"
        raise OpmixError(f"{found}, but the channels {list(channels)} need {tuple(shape)}.")


def samples_in(params: Params) -> int:
    """How many samples some parameters are for."""
    if isinstance(params, Mapping):
        return max([as_tensor(values, f"The parameter {name}").numel() for name, values in params.items()] or [1])
    return 1 if params is None or isinstance(params, str) else len(torch.atleast_2d(as_tensor(params, "params")))


def parameters_of(
    view: FamilyView, params: Params, found: Mapping[str, Any], batch: int
) -> tuple[Tensor, list[Notice]]:
    """The parameters as (batch, parameter), in the family's order: those of `params`, or else those `found`.

    One that neither has is refused, unless `params` asks for typical values.
    """
    names = view.description.parameters
    if isinstance(params, str) and params != TYPICAL:
        raise OpmixError(f'params="{params}" is not known. {_REMEDY}')
    typical: dict[str, float] = {}
    if params is None or isinstance(params, str | Mapping):
        given = {**found, **(params if isinstance(params, Mapping) else {})}
        for name in (name for name in given if name not in names):
            hint = suggestion(name, names) if names else "It has none."
            raise OpmixError(f"{view.description.family} has no parameter {name}. {hint}")
        typical = typical_params(
            view.spec, [name for name in names if name not in given], isinstance(params, str), _REMEDY
        )
        values = _by_name(view, given | typical, batch)
    else:
        values = torch.atleast_2d(as_tensor(params, "params"))
        if values.shape == (1, len(names)):  # the same for all
            values = values.expand(batch, -1)
        elif values.shape == (1, batch) and len(names) == 1:  # a flat list of the only one
            values = values.T
        require_shape("params", values, names, (batch, len(names)))
    if can_read_values() and not values.isfinite().all():
        sample, place = (~values.isfinite()).nonzero()[0].tolist()
        raise OpmixError(
            f"The parameter {names[place]} is {float(values[sample, place])} in sample {sample}. {_REMEDY}"
        )
    return values, typical_notices(typical)


def _by_name(view: FamilyView, params: Mapping[str, Any], batch: int) -> Tensor:
    names = view.description.parameters
    columns = [as_tensor(params[name], f"The parameter {name}").to(view.increment).reshape(-1) for name in names]
    if any(len(column) not in (1, batch) for column in columns):
        raise OpmixError(f"Each parameter must be one number, or one for each of the {batch} samples.")
    return torch.stack([column.expand(batch) for column in columns], 1) if names else view.increment.new_empty(batch, 0)
