"""A batch of one family as the mixture works on it: standardised, and laid out (…, *space, batch, channel)."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from data_tools.batches import Batch
from data_tools.domain import Domain
from data_tools.errors import OpmixError, suggestion
from framework.mixture.adapter import Adapter

Params = Mapping[str, float | Tensor] | Tensor | None


@dataclass(frozen=True, eq=False)
class Problem:
    adapter: Adapter
    domain: Domain
    frames: Tensor  # (time, *space, batch, field): the adapter's window, then any targets
    params: Tensor  # (batch, parameter)
    static: Tensor  # (*space, batch, field)
    forcing: Tensor  # (time, *space, batch, field), from the first frame to the last that is predicted

    @classmethod
    def of_batch(cls, adapter: Adapter, batch: Batch) -> "Problem":
        like = adapter.scales.increment
        fields, params, static, forcing = (
            torch.from_numpy(array).to(like) for array in (batch.fields, batch.params, batch.static, batch.forcing)
        )
        return cls._standardised(adapter, fields, params / adapter.scales.parameter, static, forcing)

    @classmethod
    def of_user(
        cls,
        adapter: Adapter,
        history: Tensor,
        steps: int,
        params: Params,
        static: Tensor | None,
        forcing: Tensor | None,
    ) -> "Problem":
        """See Mixture.rollout. Everything is checked."""
        about, like = adapter.description, adapter.scales.increment
        history = torch.as_tensor(history).to(like)
        if (
            history.ndim != 3 + len(about.domain.shape)
            or history.shape[1] < adapter.window
            or history.shape[2] != len(about.fields)
        ):
            raise OpmixError(
                f"history has shape {tuple(history.shape)}, but {about.family} needs (batch, time, field, *space) with "
                f"{adapter.window} or more frames, the fields {list(about.fields)} and {len(about.domain.shape)} axes."
            )
        batch, given, _, *space = history.shape
        static = _driver(adapter, "static", static, (batch, len(about.static), *space))
        forcing = _driver(adapter, "forcing", forcing, (batch, given + steps, len(about.forcing), *space))
        start = given - adapter.window
        relative = _relative_params(adapter, params, batch)
        return cls._standardised(adapter, history[:, start:], relative, static, forcing[:, start:])

    @classmethod
    def _standardised(
        cls, adapter: Adapter, fields: Tensor, params: Tensor, static: Tensor, forcing: Tensor
    ) -> "Problem":
        scales = adapter.scales
        return cls(
            adapter,
            adapter.domain.resized(fields.shape[3:]),
            scales.fields(fields.movedim((0, 2), (-2, -1)).contiguous()),
            params if params.shape[1] else params.new_ones(len(params), 1),
            scales.static(static.movedim((0, 1), (-2, -1))),
            scales.forcing(forcing.movedim((0, 2), (-2, -1))),
        )

    def physical(self, frames: Tensor) -> Tensor:
        """Standardised (time, *space, batch, field) as physical (batch, time, field, *space)."""
        return self.adapter.scales.fields.restore(frames).movedim((-2, -1), (0, 2)).contiguous()


def _driver(adapter: Adapter, name: str, values: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    """The static fields or the forcing; if they are unknown, their means in training."""
    names, mean = getattr(adapter.description, name), getattr(adapter.scales, name).mean
    if values is not None:
        return _checked(name, values, names, shape, mean)
    if names:
        warnings.warn(
            f"{adapter.description.family} was trained with {name}={list(names)}, of shape {shape} here. Without it "
            "the training mean is used, and the rollout is likely to be far off.",
            stacklevel=4,
        )
    return mean.view(len(names), *[1] * len(adapter.domain.shape)).expand(shape)


def _checked(name: str, values: Tensor, names: tuple[str, ...], shape: tuple[int, ...], like: Tensor) -> Tensor:
    if tuple(values.shape) != shape:
        raise OpmixError(f"{name} has shape {tuple(values.shape)}, but the channels {list(names)} need {shape}.")
    return torch.as_tensor(values).to(like)


def _relative_params(adapter: Adapter, params: Params, batch: int) -> Tensor:
    names, scale = adapter.description.parameters, adapter.scales.parameter
    if isinstance(params, Mapping):
        for name in params:
            if name not in names:
                hint = suggestion(name, names) if names else "It has none."
                raise OpmixError(f"{adapter.description.family} has no parameter {name}. {hint}")
        if params and (missing := [name for name in names if name not in params]):
            raise OpmixError(f"params lacks {', '.join(missing)}. Give all of them, or None if they are unknown.")
        columns = [torch.as_tensor(params[name]).to(scale).reshape(-1) for name in names if params]
        if any(len(column) not in (1, batch) for column in columns):
            raise OpmixError(f"Each parameter must be one number, or one for each of the {batch} samples.")
        params = torch.stack([column.expand(batch) for column in columns], dim=1) if columns else None
    if params is None:
        return scale.new_ones(batch, len(names))
    return _checked("params", params, names, (batch, len(names)), scale) / scale
