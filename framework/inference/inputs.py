"""What a forecast starts from, in a model's terms, and the standardised problem that it poses."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Domain
from data_tools.loading.batches import Batch
from framework.bases.tracing import can_read_values
from framework.inference.points import PointOrder
from framework.inference.streaming import ReadForcing, with_forcing_from
from framework.models.problem import Problem
from framework.models.view import FamilyView

_LOST_IN_FLOAT32_FROM = 1000  # a field's mean over its spread: float32 then rounds by about 1e-4 of the spread
_NOISE = 30  # roundings: a spread below that is none


@dataclass(frozen=True, eq=False)
class Inputs:
    """A batch in the channels, units and order of a model's `view`, not yet standardised. NaN marks a missing value."""

    view: FamilyView
    domain: Domain
    history: Tensor  # (batch, window, field, *space)
    params: Tensor  # (batch, parameter)
    static: Tensor  # (batch, field, *space)
    forcing: Tensor  # (batch, time, field, *space), from the first frame of the window to the first predicted or later
    phases: np.ndarray | None = None  # (batch, 2): the shares of the year and of the day at the last given frame
    intervals: np.ndarray | None = None  # (batch, gap): between the frames, over `dt`; the last serves later gaps
    read_forcing: ReadForcing | None = None  # if `forcing` does not hold all the frames
    effort: float | None = None  # as in `Problem`
    same_equation: bool = False

    @classmethod
    def of_batch(cls, view: FamilyView, domain: Domain, batch: Batch, read_forcing: ReadForcing | None) -> "Inputs":
        """The inputs in a batch that starts with the view's window."""
        arrays = (batch.fields[:, : view.window], batch.params, batch.static, batch.forcing)
        history, params, static, forcing = map(torch.from_numpy, arrays)
        phases = batch.phases[:, view.window - 1] if batch.phases.size else None
        return cls(view, domain, history, params, static, forcing, phases, None, read_forcing)

    def by_group(self) -> dict[str, Tensor]:
        """The values by the groups of the training statistics, each with an axis of time but the parameters."""
        return {
            "parameters": self.params,
            "fields": self.history,
            "static": self.static[:, None],
            "forcing": self.forcing,
        }

    def part(self, samples: slice, view: FamilyView, order: PointOrder) -> "Inputs":
        """Some of the samples, as another view takes them, whose points lie in another `order`."""
        history, static, forcing = (order.to_model(some[samples]) for some in (self.history, self.static, self.forcing))
        phases, intervals = (None if some is None else some[samples] for some in (self.phases, self.intervals))
        whole = self.read_forcing
        read = whole and (lambda start, stop: np.ascontiguousarray(order.to_model(whole(start, stop)[samples])))
        part = Inputs(view, view.domain, history, self.params[samples], static, forcing, phases, intervals, read)
        return replace(part, effort=self.effort, same_equation=self.same_equation)


def pose(inputs: Inputs, steps: int) -> Problem:
    """Standardise the inputs of a forecast of `steps` frames, fill their gaps, and move them to the model's device."""
    given = (inputs.history, inputs.static, inputs.forcing)
    has_gaps = not can_read_values() or any(bool(values.isnan().any()) for values in given)
    like = inputs.view.increment
    # float64 is narrowed only once it has been centred.
    history, static, forcing = (some.to(like.device, torch.promote_types(some.dtype, like.dtype)) for some in given)
    view = inputs.view
    if view.is_foreign and can_read_values():
        view = _with_own_scales(view, history, static, forcing)
    problem = Problem.of_tensors(view, (history, inputs.params.to(like), static, forcing), inputs.domain, has_gaps)
    problem = replace(problem, effort=inputs.effort, same_equation=inputs.same_equation)
    if inputs.read_forcing:
        problem = with_forcing_from(problem, view.window + steps, inputs.read_forcing)
    if inputs.intervals is not None:
        problem = problem.with_intervals(inputs.intervals)
    return problem if inputs.phases is None else replace(problem, phases=torch.tensor(inputs.phases).to(like))


def needs_float64(history: Tensor) -> bool:
    """Whether a history (batch, time, field, *space) is in float64, with a mean so large that float32 would blur it."""
    if history.dtype != torch.float64 or not history.numel() or not can_read_values():
        return False
    mean, spread = _own_scales(history)
    return bool((mean.abs() > _LOST_IN_FLOAT32_FROM * spread).any())


def _with_own_scales(view: FamilyView, history: Tensor, static: Tensor, forcing: Tensor) -> FamilyView:
    """The view of data that the model was not trained on, which standardises each sample by its own history."""
    view = view.unscaled()
    if not any(view.conserved + view.positive):  # which hold in physical units
        for scaler, values in ((view.fields, history), (view.static, static[:, None]), (view.forcing, forcing)):
            scaler.mean, scaler.std = _own_scales(values[:, : view.window])
    return view


def _own_scales(values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the spread (batch, field) of values (batch, time, field, *space); 0 and 1 if they are constant."""
    rows = values.detach().transpose(1, 2).flatten(2).double()
    mean = rows.nanmean(2)
    spread = (rows - mean[..., None]).square().nanmean(2).sqrt()
    varies = spread > _NOISE * torch.finfo(values.dtype).eps * mean.abs()
    return mean.where(varies, 0), spread.where(varies, 1)
