"""Convert between the standardised samples of a problem and the record of their equation."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.geometry.domain import Grid
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView, Standardiser
from framework.models.zero_shot.equation.ends import without_false_periods
from framework.models.zero_shot.equation.record import Record, by_field, moments_of

_GROUPS = ("fields", "static", "forcing")
_OPERATOR = r"∂\w+ |Δ[²³ₕ]?|\^[\d.]+ "
_LARGEST_MEAN = 25.0  # over the spread. Beyond it, a field's powers are too alike, so the mean is taken out.


class Conversion:
    """Converts between some samples of a problem, which are standardised, and the units of their equation."""

    def __init__(self, problem: Problem, samples: slice) -> None:
        self.samples = samples
        view = problem.view
        description = replace(view.description, domain=problem.domain, parameters=(), symmetries=(), units={})
        if "dt" in view.description.parameters:  # each trajectory has a step of its own
            own = (problem.params * view.typical_params)[samples, view.description.parameters.index("dt")]
            description = replace(description, dt=float(own.mean()))
        self._names: dict[str, str] = {}  # as they were given, by those in the record
        statistics = {}
        renamed: dict[str, Any] = {}
        self._maps: dict[str, tuple[Tensor, Tensor]] = {}  # by group: a factor and a shift, (sample, channel)
        for group, values in zip(_GROUPS, _groups(problem, 0, view.window), strict=True):
            if not (names := getattr(description, group)):
                continue
            mean, std = self._scaler(getattr(view, group), len(problem.params))
            physical = _fields_first(values[..., samples, :].detach().cpu().double() * std + mean)
            moments = moments_of(physical)
            centres = np.array([_centre(*pair) for pair in zip(moments.mean, moments.std, strict=True)])
            statistics[group] = moments = moments_of(physical - by_field(physical, centres))
            sizes = torch.from_numpy(np.hypot(moments.mean, moments.std))
            sizes = sizes.where(sizes > 0, 1)
            self._maps[group] = std / sizes, (mean - torch.from_numpy(centres)) / sizes
            renamed[group] = tuple(map(_centred_name, names, centres))
            self._names |= zip(renamed[group], names, strict=True)
        description = replace(description, **renamed)
        if isinstance(grid := description.domain, Grid):
            history = _fields_first(problem.frames[: view.window, ..., samples, :].detach().cpu().float())
            description = replace(description, domain=without_false_periods(history.numpy(), grid))
        spec = FamilySpec(description, statistics | {"increments": statistics["fields"]})
        self._equation_view = FamilyView(spec, ModelSettings())

    def record(self, problem: Problem) -> Record:
        """The history of a problem with the same standardisation, which may have more frames or fewer."""
        window = problem.view.window
        frames = self._converted("fields", problem.frames[:window])
        measured = None if problem.measured is None else _fields_first(problem.measured[..., self.samples, :].cpu())
        measured = None if measured is None or measured.all() else measured
        return Record(self._equation_view, frames, self.inputs(problem, 0, window), measured)

    def inputs(self, problem: Problem, start: int, stop: int) -> Tensor:
        """The static fields and the forcing of some frames, (time, channel, trajectory, *space)."""
        _, static, forcing = _groups(problem, start, stop)
        parts = [self._converted(*pair) for pair in (("static", static), ("forcing", forcing))]
        return torch.cat([part.expand(stop - start, *part.shape[1:]) for part in parts], dim=1)

    def converted(self, frame: Tensor) -> Tensor:
        """From a frame of the whole problem, (*space, batch, field), to these samples' (field, trajectory, *space)."""
        return self._converted("fields", frame[None])[0]

    def standardised(self, frame: Tensor) -> Tensor:
        """From (field, trajectory, *space) to the problem's (*space, sample, field), on the CPU."""
        factor, shift = self._maps["fields"]
        return (frame.movedim((0, 1), (-1, -2)).double() - shift) / factor

    def without_needless_centres(self, line: str) -> str:
        """A line of an equation, in which a derivative of (T − 300) is written as one of T."""
        for centred, name in self._names.items():
            line = re.sub(f"({_OPERATOR}){re.escape(centred)}", r"\g<1>" + name.replace("\\", r"\\"), line)
        return line

    def _converted(self, group: str, values: Tensor) -> Tensor:
        factor, shift = self._maps.get(group, (1.0, 0.0))
        return _fields_first(values[..., self.samples, :].cpu().double() * factor + shift).float()

    def _scaler(self, scaler: Standardiser, batch: int) -> list[Tensor]:
        return [some.cpu().double().expand(batch, -1)[self.samples] for some in (scaler.mean, scaler.std)]


def _groups(problem: Problem, start: int, stop: int) -> tuple[Tensor, Tensor, Tensor]:
    static = problem.static[None]
    forcing = problem.forcing[start:stop] if problem.view.description.forcing else static[..., :0]
    return problem.frames[start:stop], static, forcing


def _centre(mean: float, std: float) -> float:
    """What is taken out of a channel: nothing, or its mean to a tenth of its spread, which is short to print."""
    return round(mean, 1 - int(np.floor(np.log10(std)))) if 0 < _LARGEST_MEAN * std < abs(mean) else 0.0


def _centred_name(name: str, centre: float) -> str:
    return f"({name} {'−' if centre > 0 else '+'} {abs(centre):.10g})" if centre else name


def _fields_first(values: Tensor) -> Tensor:
    """From (time, *space, sample, field) to (time, field, sample, *space)."""
    return values.movedim((-1, -2), (1, 2)).contiguous()
