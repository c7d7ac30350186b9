"""The mixture in continuous time."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from framework.bases.calculus import calculus_for, has_other_size
from framework.bases.on_device import constant_like
from framework.bases.selection import area_shares_of
from framework.bases.tracing import can_read_values, may_hold
from framework.models.continuous.assimilation import assimilated
from framework.models.continuous.discovery.search import discover
from framework.models.continuous.equation import CLEAR_MISFIT, MOST_SUBSTEPS, MOST_TERMS, Equation
from framework.models.continuous.flow import Flow
from framework.models.continuous.units import Units
from framework.models.continuous.wording import lines_of, misfits_of, physical_terms
from framework.models.mixture.adapter import Adapter
from framework.models.mixture.model import Mixture, Prepared, Step
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView

logger = logging.getLogger(__name__)

_BOUND = 4.0  # times the largest standardised value in training, or at the start
_FITS = 0.3  # a misfit below which a field may grow past that bound, by up to the same factor in each frame
_OVERFLOW = 1e15  # a standardised value that no field passes
_MATERIAL = 0.1  # a bound has acted if it takes away this share of a field's largest change in the frame
_MORE_SUBSTEPS = 4  # for a step that has blown up
_LARGEST_SHIFT_UNIT = 0.2  # the misfit up to which a poorer equation's values may move more in training
_ESTIMATING_ROUNDS = 6  # for the gaps of a history
_LEAST_GAIN = 0.02  # of the error on val, for which the experts are kept


class Shifts(nn.Module):
    """What training adds to the logarithm of each term's value, in units of the equation's misfit."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(MOST_TERMS))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Leave the values as they were found."""
        nn.init.zeros_(self.weight)

    def forward(self, equation: Equation) -> Tensor:
        """The values of the terms, (term,)."""
        values = constant_like(self.weight, [term.value for term in equation.terms])
        misfits = constant_like(self.weight, [equation.misfit[term.field] for term in equation.terms])
        units = misfits.clamp_max(_LARGEST_SHIFT_UNIT) * (not equation.keeps_values)
        return values * (self.weight[: len(equation.terms)] * units).exp()


class Context(NamedTuple):
    """What all the steps of a rollout share."""

    experts: Prepared
    flow: Flow | None  # None if the equation has no terms
    units: Units
    history: Tensor  # the given frames, with the equation's estimates in their gaps
    bound: Tensor  # (batch, field), standardised
    may_grow: Tensor | None  # (field,): whether the equation fits well enough to pass the bound; None in training
    correction: Tensor | None  # (field,): the typical size of what the experts add; None if they are not needed


class ContinuousMixture(Mixture):
    """Integrates an equation that it has found in the data. Neural experts then add what the equation misses.

    Args:
        settings: Those of the experts.
        families: Each gets an equation of its own.
        order: The most factors in a term: 1 for a linear equation, 2 or 3.
        tolerance: An error of the integrator that is always small enough, over the change in one frame.
        effort: A factor on the work that is spent on finding an equation.
        enough: If an equation's error over the change in one frame is below this, the experts are left out.
    """

    takes_any_step = True
    needs_full_float32 = True

    def __init__(
        self,
        settings: ModelSettings,
        families: Sequence[FamilySpec],
        order: int = 3,
        tolerance: float = 1e-4,
        effort: float = 1.0,
        enough: float = 0.01,
    ) -> None:
        if steady := [spec.description.family for spec in families if spec.description.steady]:
            raise OpmixError(f"{steady[0]} is steady, and this model integrates in time. Use recipe=fit.")
        if varying := [spec.description.family for spec in families if spec.description.has_own_meshes]:
            raise OpmixError(
                f"{varying[0]} has a mesh for each trajectory, and this model needs one for all. Use recipe=fit."
            )
        if settings.cycles:
            raise OpmixError("model.cycles does not apply to the model in continuous time. Use recipe=fit.")
        if order not in (1, 2, 3) or not (tolerance > 0 and effort > 0 and enough >= 0):
            raise OpmixError(
                "model.forecaster needs an order of 1 to 3, a tolerance and an effort above 0, and enough of 0 or more."
            )
        super().__init__(settings, families)
        self._search = order, tolerance, effort
        self._enough = enough
        self._equations: dict[str, Equation] = {}

    def new_adapter(self, view: FamilyView) -> Adapter:
        """Build an adapter that reads the equation's forecast as a further frame, and holds its `Shifts`."""
        adapter = Adapter(view.with_window(view.window + 1), self.settings)
        adapter.shifts = Shifts()
        return adapter

    def discover(self, datasets: Mapping[str, Dataset], earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Find each family's equation."""
        found = {}
        for family, view in zip(self.families, self.views, strict=True):
            if family not in datasets:
                raise OpmixError(f"{family} is solved on the fly, and an equation is found only in a stored dataset.")
            start = replace(Equation.from_json(earlier[family]), stands_alone=False) if family in earlier else None
            equation = discover(view, datasets[family], *self._search, start)
            logger.info("The search for the equation of %s gave:\n  %s", family, "\n  ".join(lines_of(equation, view)))
            found[family] = equation.to_json()
            self._shifts(view).reset_parameters()  # any were for another equation
        return found

    def adopt(self, findings: Mapping[str, Any]) -> None:
        """Take each family's equation."""
        super().adopt(findings)
        self._equations = {family: Equation.from_json(content) for family, content in findings.items()}

    def review(self, family: str, validation_error: Callable[[], float]) -> None:
        """Leave out experts that gain nothing on an equation that is clearly right. They could only do harm."""
        equation = self._equations.get(family)
        if not (self._enough and equation and equation.terms) or self._is_complete(family):
            return
        if max(equation.misfit) >= CLEAR_MISFIT:
            return
        found = self.findings
        with_experts = validation_error()
        self.adopt(found | {family: replace(equation, stands_alone=True).to_json()})
        if with_experts < (1 - _LEAST_GAIN) * validation_error():
            self.adopt(found)
        else:
            logger.info("The neural experts gain nothing on val for %s, and are left out.", family)

    @property
    def needs_training(self) -> bool:
        """False if every family's equation leaves nothing to the experts."""
        return not all(map(self._is_complete, self.families))

    def _is_complete(self, family: str) -> bool:
        equation = self._equations.get(family)
        return bool(equation and equation.terms and (equation.stands_alone or max(equation.misfit) < self._enough))

    def _shifts(self, view: FamilyView) -> Shifts:
        return cast(Shifts, self.adapter(view).shifts)

    def terms(self, family: str | None = None) -> dict[str, dict[str, float]]:
        """For each field, the coefficient of each term of its rate in physical units, by the term's text."""
        return physical_terms(self._trained(self.view(family)), self.view(family))

    def equation(self, family: str | None = None) -> str:
        """The equation as text, with a line for each field that ends in its misfit, or says that none was found."""
        return "\n".join(lines_of(self._trained(self.view(family)), self.view(family)))

    def misfit(self, family: str | None = None) -> dict[str, float | None]:
        """For each field, its equation's error after one frame over that of persistence; None if none was found."""
        return misfits_of(self._trained(self.view(family)), self.view(family))

    def _trained(self, view: FamilyView) -> Equation:
        equation = self._equations.get(view.description.family, Equation())
        return equation.with_values(self._shifts(view)(equation).tolist())

    def prepare(self, problem: Problem) -> Context:  # type: ignore[override]
        """The experts' masks, and the equation with the batch's parameters."""
        view = problem.view
        family = view.description.family
        fields = len(view.description.fields)
        units = Units(view)
        start = problem.persistence().detach()
        bound = _BOUND * torch.maximum(_largest(start), constant_like(start, units.largest))
        equation = self._equations.get(family)
        history = problem.frames[: view.window]
        self._require_any_size(problem)
        if not (equation and equation.terms):
            return Context(super().prepare(problem), None, units, history, bound, None, view.increment)
        calculus = calculus_for(problem.domain, view.domain, equation.discretisation, start)
        substeps = min(math.ceil(equation.substeps * calculus.refinement - 0.1), MOST_SUBSTEPS)
        equation = replace(equation, substeps=substeps) if substeps > equation.substeps else equation
        values = self._shifts(view)(equation).expand(problem.params.shape[0], -1)
        if problem.measured is not None and view.window > 1 and can_read_values():
            history = _with_estimates(problem, equation.with_values(values[0].tolist()), units)
        is_forecast = problem.lesson is None
        flow = Flow(equation, calculus, values, problem.params, units.scales, fields, is_forecast)
        errors = constant_like(start, equation.errors) * constant_like(start, units.scales[:fields]) / view.fields.std
        correction = None if self._is_complete(family) else errors
        may_grow = (constant_like(start, equation.misfit) < _FITS) | (correction is None) if is_forecast else None
        return Context(super().prepare(problem), flow, units, history, bound, may_grow, correction)

    def _require_any_size(self, problem: Problem) -> None:
        """Refuse a domain of another size than in training, if a part of the model was learned for that one alone."""
        view = problem.view
        family = view.description.family
        if not has_other_size(problem.domain, view.domain):
            return
        if not self._is_complete(family):
            part = "neural experts"
        elif self._equations[family].has_patterned_source:
            part = "equation's source terms"
        else:
            return
        raise OpmixError(
            f"The data lie on a {problem.domain}, and {family} was trained on a {view.domain}. This model's {part} "
            "hold only for a domain of that size. Give data on the domain of training, or train on this one."
        )

    def frames_after(self, problem: Problem, steps: int, context: Context, recompute: bool = False) -> Iterator[Tensor]:
        """Yield the predicted frames, starting from the equation's estimates of any gaps."""
        return super().frames_after(replace(problem, frames=context.history), steps, context, recompute)

    @staticmethod
    def penalty(context: Context) -> Tensor:  # type: ignore[override]
        """How alike the experts' masks are."""
        return Mixture.penalty(context.experts)

    def next_frame(self, problem: Problem, frames: Sequence[Tensor], step: int, context: Context) -> Tensor:  # type: ignore[override]
        """Integrate the equation over one frame, and add the experts' rate for that long."""
        before = frames[-1]
        frame, cut = _bounded(problem, before, self._integrated(problem, before, step, context), step, context)
        if context.correction is not None:
            outputs = self._corrections(problem, frames, frame, step, context)
            corrected = frame + self._fused(problem, outputs, step, context.correction)
            frame, further_cut = _bounded(problem, before, corrected, step, context)
            cut = cut + further_cut
        if problem.on_bound:
            problem.on_bound(step, (cut > _MATERIAL * _largest(frame - before)).any(-1))
        return frame

    def _integrated(self, problem: Problem, frame: Tensor, step: int, context: Context) -> Tensor:
        """The equation's forecast of the next frame. Outside training, a sample that blows up gets more substeps."""
        if (flow := context.flow) is None:
            return frame
        now = problem.view.window - 1 + step
        arguments = context.units.state(frame), context.units.inputs(problem, now), _interval(problem, now)
        after = context.units.standardised(flow.advance(*arguments))
        if problem.lesson is None and can_read_values() and not after.is_meta:
            _, cut = _bounded(problem, frame, after, step, context)
            if (is_unstable := (cut > 0).any(-1, keepdim=True)).any():
                again = flow.advance(*arguments, _MORE_SUBSTEPS * flow.equation.substeps)
                after = context.units.standardised(again).where(is_unstable, after)
        return after

    def _corrections(
        self, problem: Problem, frames: Sequence[Tensor], forecast: Tensor, step: int, context: Context
    ) -> Tensor:
        """Each expert's output. It reads the forecast, and the rates before it as if frames were evenly spaced."""
        view = problem.view
        now = view.window - 1 + step
        known = [frame.clamp(-context.bound, context.bound) for frame in (*frames, forecast)]  # they saw no larger
        even = known[-1:]
        for ago in range(view.full_window):
            ago = min(ago, len(frames) - 1)  # the earliest rate stands in for those of frames that were not given
            change = known[-ago - 1] - known[-ago - 2]
            interval = _interval(problem, now - ago)
            even.insert(0, even[0] - (change if interval is None else change / interval[:, None]))
        if problem.known is not None:  # so that the experts see where land is, or a solid
            even = [frame * problem.known for frame in even]
        return self.expert_outputs(problem, Step(step, even, view.increment, None), context.experts, even[-1])

    def _fused(self, problem: Problem, outputs: Tensor, step: int, size: Tensor) -> Tensor:
        adapter = self.adapter(problem.view)
        rate = size * adapter.fusion(outputs, adapter.basis(problem))
        rate = rate if problem.known is None else rate * problem.known
        interval = _interval(problem, problem.view.window - 1 + step)
        return rate if interval is None else rate * interval[:, None]

    def explain(self, problem: Problem) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The equation and its misfit; and any experts' outputs and their share of the change in the first step."""
        view = problem.view
        context = self.prepare(problem)
        equation = self._trained(view)
        facts: dict[str, Any] = {"equation": lines_of(equation, view), "misfit": misfits_of(equation, view)}
        facts["neural_share"] = None  # which experts that are left out do not have
        facts["stages"] = context.flow.equation.order * context.flow.equation.substeps if context.flow else 0
        if context.correction is None:
            return facts, {}
        frames = list(context.history)
        forecast, _ = _bounded(problem, frames[-1], self._integrated(problem, frames[-1], 0, context), 0, context)
        outputs = self._corrections(problem, frames, forecast, 0, context)
        shares = area_shares_of(problem.domain, forecast)
        neural, found = (
            float(torch.tensordot(shares, change.square(), shares.ndim).sum().sqrt())
            for change in (self._fused(problem, outputs, 0, context.correction), forecast - frames[-1])
        )
        facts |= {"neural_share": neural / (neural + found or 1), "derivatives": self.adapter(view).derivatives}
        return facts | {"masks": context.experts.masks.int().tolist()}, {"experts": outputs}


def _bounded(problem: Problem, before: Tensor, after: Tensor, step: int, context: Context) -> tuple[Tensor, Tensor]:
    """A predicted frame within its bounds, and the most that they took from each field, (batch, field).

    A field whose equation fits is held only in a step in which it blows up, and then at its size before that step.
    """
    bound = context.bound
    if context.may_grow is not None:
        size = _largest(before)
        interval = _interval(problem, problem.view.window - 1 + step)
        factor = _BOUND if interval is None else _BOUND ** interval.clamp_min(1)[:, None]
        reach = (factor * size.maximum(bound / _BOUND)).clamp_max(_OVERFLOW)
        bound = reach.where(_largest(after) <= reach, size.maximum(bound)).where(context.may_grow, bound)
    within = after.clamp(-bound, bound)
    return within, _largest(after - within)


def _largest(frame: Tensor) -> Tensor:
    """From (*space, batch, field) to the largest size at any point, (batch, field)."""
    return frame.detach().abs().reshape(-1, *frame.shape[-2:]).amax(0)


def _with_estimates(problem: Problem, equation: Equation, units: Units) -> Tensor:
    """The given frames, with the equation's estimates in their gaps."""
    assert problem.measured is not None
    view = problem.view
    history = problem.frames[: view.window]
    measured = problem.measured
    if problem.solid is not None:  # in which the equation does not hold
        has_values = measured.any(tuple(range(1, measured.ndim - 2)), keepdim=True)
        measured = measured | (problem.solid & has_values)
        if not may_hold(~measured):
            return history
    inputs = [one for step in range(view.window - 1) if (one := units.inputs(problem, step)) is not None]
    states = assimilated(
        torch.stack([units.state(frame) for frame in history.detach()]),
        measured.movedim((-1, -2), (1, 2)),
        equation,
        view,
        problem.domain,
        problem.params,
        torch.stack(inputs) if inputs else None,
        None if problem.intervals is None else problem.intervals[: view.window - 1],
        _ESTIMATING_ROUNDS,
    )
    return history.where(measured, torch.stack([units.standardised(state) for state in states]))


def _interval(problem: Problem, frame: int) -> Tensor | None:
    """(batch,): the time from a frame to the next, unless it is the usual step. The last one serves later frames."""
    return None if problem.intervals is None else problem.intervals[min(frame, len(problem.intervals) - 1)]
