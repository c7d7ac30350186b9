"""What a user's loss term or metric is given."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError, require_choice
from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.geometry.mesh import Mesh
from data_tools.trajectory import Description
from framework.bases.basis import Basis
from framework.bases.on_device import table_like
from framework.bases.selection import area_shares_of, basis_for, direction_names
from framework.bases.tracing import may_hold
from framework.models.gaps import interpolated
from framework.models.problem import Problem

_MOST_SPHERE_DEGREES = 128


@dataclass(frozen=True, eq=False)
class Frames:
    """Predicted frames beside the truth, in physical units. A loss term or a metric is a function of one of these.

    Attributes:
        prediction: Of shape (batch, time, field, *space). In a loss it is differentiable.
        truth: Of the same shape. NaN marks a missing value.
        previous: Of the same shape: the frame before each predicted one. The very first is the last that was given,
            with its gaps filled as the model has them.
        params: Each parameter by name, of shape (batch, 1, 1, 1, …), so that it broadcasts against the frames.
        static: The static fields, of shape (batch, 1, field, *space).
        forcing: The forcing at each predicted frame, of shape (batch, time, field, *space).
        description: The family's name, the names of its channels, their units, and its time step `dt`.
        domain: The `Grid`, `Sphere` or `Mesh` of these frames.
    """

    prediction: Tensor
    truth: Tensor
    previous: Tensor
    params: Mapping[str, Tensor]
    static: Tensor
    forcing: Tensor
    description: Description
    domain: Domain

    @property
    def basis(self) -> Basis:
        """The domain's eigenbasis. It takes fields of shape (*space, batch, channel)."""
        is_large = isinstance(self.domain, Sphere) and self.domain.exact_degrees > _MOST_SPHERE_DEGREES
        return basis_for(self.domain, _MOST_SPHERE_DEGREES if is_large else None, self.prediction)

    def mean(self, values: Tensor) -> Tensor:
        """The mean over space, weighted by area. NaN is left out.

        Args:
            values: Of shape (…, *space).

        Returns:
            Of shape (…).
        """
        shares = area_shares_of(self.domain, values)
        total, area = (
            torch.tensordot(some, shares, shares.ndim)
            for some in (values.nan_to_num(0, torch.inf, -torch.inf), (~values.isnan()).to(values))
        )
        return total / area.clamp_min(1e-30)

    def derivative(self, values: Tensor, *axes: str) -> Tensor:
        """Differentiate along each of some axes in turn, in the domain's own units of length.

        A periodic axis is differentiated exactly, and a bounded one by second-order differences. On a mesh and on the
        unit sphere it is the derivative of the part that `basis` holds. NaN stays where it is, and does not spread.

        Args:
            values: Of shape (…, *space).
            *axes: Names of a grid's axes; or "x", "y" and "z" on a mesh; or "south" and "east" on the sphere.

        Returns:
            The derivative, in the same shape.
        """
        domain = self.domain
        missing = values.isnan()
        if has_gaps := may_hold(missing):
            columns = values.reshape(-1, *domain.shape).movedim(0, -1)[None, ..., None]
            values = interpolated(columns, domain)[0, ..., 0].movedim(-1, 0).reshape(values.shape)
        names = ["south", "east"] if isinstance(domain, Sphere) else list(direction_names(domain))
        for name in axes:
            require_choice("axis", name, names)
            place = names.index(name)
            if isinstance(domain, Grid):
                values = _along_axis(values, domain.axes[place], place - len(names))
            else:
                columns = values.reshape(-1, *domain.shape).movedim(0, -1).unsqueeze(-1)
                slopes = self.basis.gradient(self.basis.analyse(columns))[..., place, 0].movedim(-1, 0)
                values = _inverse_length_unit(domain) * slopes.reshape(values.shape)
        return ignoring_gaps(values.masked_fill(missing, torch.nan) if has_gaps else values)


def ignoring_gaps(values: Tensor) -> Tensor:
    """The values, with a gradient of zero where it would be NaN.

    A term that leaves out a point of NaN still has the gradient 0 × NaN there. A loss that is NaN stays so.
    """
    if values.requires_grad:
        values = values.view_as(values)
        values.register_hook(lambda gradient: gradient.masked_fill(gradient.isnan(), 0))
    return values


def _inverse_length_unit(domain: Sphere | Mesh) -> float:
    """The factor from a basis's gradient to the domain's own units. A mesh's basis takes its longest side as π."""
    if isinstance(domain, Sphere):
        return 1
    return math.pi / float((domain.positions.max(0) - domain.positions.min(0)).max())


def _along_axis(values: Tensor, axis: Axis, dim: int) -> Tensor:
    """The derivative along one axis of a grid: spectral if it is periodic and evenly spaced, else by differences."""
    if not axis.periodic or axis.nodes:
        points = table_like(values, _points_from_origin, axis)
        return torch.gradient(values, spacing=[points], dim=dim, edge_order=min(axis.size - 1, 2))[0]
    waves = torch.arange(axis.size // 2 + 1, device=values.device)
    gains = (2 * math.pi / axis.length * waves.to(values) * (2 * waves < axis.size)).view(-1, *[1] * (-dim - 1))
    return torch.fft.irfft(torch.fft.rfft(values, dim=dim) * gains * 1j, axis.size, dim=dim)


def _points_from_origin(axis: Axis) -> np.ndarray:
    return axis.points() - axis.origin


def frames_of(problem: Problem, first: int, before: Tensor, prediction: Tensor, truth: Tensor) -> Frames:
    """The physical frames from lead `first` on, which follow the frame `before`, (batch, 1, field, *space)."""
    view = problem.view
    batch, count = prediction.shape[:2]
    physical = (problem.params * view.typical_params)[:batch].view(batch, -1, *[1] * (prediction.ndim - 1))
    forcing = view.forcing.restore(problem.forcing[view.window + first : view.window + first + count])
    static = view.static.restore(problem.static)[None]
    static, forcing = (some.movedim((-2, -1), (0, 2))[:batch] for some in (static, forcing))
    previous = torch.cat([before, prediction[:, :-1]], dim=1)
    params = dict(zip(view.description.parameters, physical.unbind(1), strict=True))
    domain = problem.domain
    if domain.shape == view.description.domain.shape and view.domain != view.description.domain:
        domain = view.description.domain  # with its walls, which model.basis=fourier hides
    return Frames(prediction, truth, previous, params, static, forcing, view.description, domain)


def by_sample(function: Callable[[Frames], Any], frames: Frames, setting: str) -> Tensor:
    """Apply a user's function to some frames, and return one number for each sample.

    A function that returns a single number is called on each sample alone.
    """
    batch = len(frames.prediction)
    value = torch.as_tensor(function(frames), device=frames.prediction.device).to(frames.prediction.dtype)
    if not value.ndim and batch > 1:
        return torch.cat([by_sample(function, _one_sample(frames, sample), setting) for sample in range(batch)])
    if value.ndim and len(value) != batch:
        raise OpmixError(
            f"{setting} returned the shape {tuple(value.shape)}. Return a number, or ({batch}, …) for this batch."
        )
    return value.reshape(batch, -1).mean(1)


def _one_sample(frames: Frames, sample: int) -> Frames:
    names = ("prediction", "truth", "previous", "static", "forcing")
    params = {name: values[sample, None] for name, values in frames.params.items()}
    return replace(frames, params=params, **{name: getattr(frames, name)[sample, None] for name in names})
