"""The one predictor, which `rollout`, `opmix predict`, evaluation and export all call."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from data_tools.dates import is_dated
from data_tools.errors import OpmixError
from data_tools.geometry.domain import Grid
from data_tools.notices import Notice
from data_tools.trajectory import Description
from framework.bases.tracing import can_read_values, values_of
from framework.inference.any_family import judged_grids, usual_domain, usual_family
from framework.inference.attribution import Attribution, attribution_notices
from framework.inference.ensembles import UNCALIBRATED, Key, ensemble_of
from framework.inference.inputs import Inputs, needs_float64, pose
from framework.inference.points import PointOrder, match_points
from framework.inference.self_check import self_check
from framework.inference.streaming import frames_at_once
from framework.inference.trust import Trust, TrustMonitor
from framework.models.calibration import Calibration
from framework.models.model import Model, Rollout
from framework.models.problem import Problem
from framework.models.view import unscaled_spec


class Predict(Protocol):
    """A model, or the engine that runs one."""

    def __call__(self, problem: Problem, steps: int, *, each: Callable[[Tensor], None]) -> Rollout:
        """Hand `each` the frames as they are predicted."""


class Ensemble(NamedTuple):
    """Which members to predict beside each forecast."""

    members: range
    keys: Sequence[Key]  # from which each sample's noise is drawn
    calibration: Calibration | None = None  # in place of the model's own


def require_seed(seed: int, setting: str) -> None:
    """Refuse a seed from which no noise can be drawn."""
    if seed < 0:
        raise OpmixError(f"{setting}{seed} is negative. Use 0 or more.")


class Chunk(NamedTuple):
    """Some predicted frames of some samples, in physical units."""

    samples: slice
    leads: range  # their numbers among the predicted frames, from 0
    frames: Tensor  # (copy, batch, time, field, *space): the forecast, and then any members
    error: Tensor  # (batch, time, field): the forecast's estimated error, or NaN
    shares: Mapping[str, Tensor]  # by expert, (batch, time, field), if the model fuses forecasts


def roll_out(
    model: Predict,
    problem: Problem,
    steps: int,
    each: Callable[[Chunk], None],
    monitor: TrustMonitor | None = None,
    ensemble: Ensemble | None = None,
    dtype: torch.dtype | None = None,
) -> None:
    """Predict `steps` frames, and hand them to `each` a chunk at a time, so that memory does not grow with them.

    Only a `monitor` estimates their error. They are of the type `dtype`, or else of the model's.
    """
    batch = problem.params.shape[0]  # `len` would fix it in an exported graph
    waiting: list[Tensor] = []
    errors: list[Tensor] = []
    shares: list[Mapping[str, Tensor]] = []
    done = 0

    def take(frame: Tensor) -> None:
        nonlocal done
        own = frame[..., :batch, :] if ensemble else frame
        waiting.append(frame)
        errors.append(monitor.error_of(done, own) if monitor else own.new_full(own.shape[-2:], torch.nan))
        shares.append(monitor.shares if monitor else {})
        done += 1
        if done == steps or len(waiting) == frames_at_once(frame.numel()):
            standardised = torch.stack(waiting).to(dtype or frame.dtype)
            copies = standardised.split(batch, dim=-2) if ensemble else [standardised]
            frames = torch.stack([problem.predicted(copy).to(copy.dtype) for copy in copies])
            by_expert = {name: torch.stack([one[name] for one in shares], dim=1) for name in shares[0]}
            each(Chunk(slice(0, batch), range(done - len(waiting), done), frames, torch.stack(errors, 1), by_expert))
            waiting.clear()
            errors.clear()
            shares.clear()

    posed = monitor.watching(problem) if monitor else problem
    if ensemble:
        assert monitor, "an ensemble is spread by the estimated error"
        calibration = ensemble.calibration or monitor.calibration
        posed = ensemble_of(posed, ensemble.members, ensemble.keys, calibration, monitor.estimator)
    model(posed, steps, each=take)


class Predictor:
    """Forecasts `steps` frames from batch after batch, and gathers what the user should know of them.

    Along the `judged` axes, a model that takes any family judges the boundaries of each sample on its own.

    Attributes:
        attributions: For each sample so far, the experts behind its forecast, if the model fused any.
    """

    def __init__(self, model: Model, steps: int, judged: Collection[str] = ()) -> None:
        self._model = model
        self._steps = steps
        self._judged = judged if model.takes_any_family else ()
        self._trust: list[Trust] = []
        self._notices: list[Notice] = []
        self._description: Description | None = None  # of the data so far
        self.attributions: list[Attribution] = []

    def predict(self, inputs: Inputs, each: Callable[[Chunk], None], ensemble: Ensemble | None = None) -> None:
        """Hand `each` the frames after one batch. A point that has no value in any given frame stays NaN.

        Under torch.compile and torch.func, where values cannot be looked at, the error is not estimated.
        """
        dtype = torch.float64 if needs_float64(inputs.history) else None
        for samples, part, order in self._by_boundaries(inputs):
            problem = pose(part, self._steps)
            monitor = TrustMonitor(self._model, part, problem, self._steps) if can_read_values() or ensemble else None
            members = ensemble and ensemble._replace(keys=ensemble.keys[samples])
            roll_out(
                self._model, problem, self._steps, _restoring(each, problem, samples, order), monitor, members, dtype
            )
            if monitor and not (ensemble and ensemble.members.start):  # further members repeat the same forecast
                self._note(part, monitor, ensemble)

    def self_check(self, inputs: Inputs) -> Tensor:
        """The `self_check` of each sample of a batch."""
        return torch.cat([self_check(self._model, pose(part, 1)) for _, part, _ in self._by_boundaries(inputs)])

    @property
    def good_for(self) -> np.ndarray:
        """For each sample so far, the leading frames that are expected to beat persistence."""
        return np.concatenate([np.zeros(0, int), *(trust.good_for for trust in self._trust)])

    @property
    def notices(self) -> list[Notice]:
        """How far to trust all the forecasts so far, and why."""
        if not self._description:
            return self._notices
        verdicts = Trust.joined(self._trust).notices(self._steps, self._model.takes_any_family)
        return list(dict.fromkeys(self._notices + attribution_notices(self.attributions, self._description) + verdicts))

    def _by_boundaries(self, inputs: Inputs) -> Iterator[tuple[slice, Inputs, PointOrder | None]]:
        """The batch in parts whose samples have the same boundaries, so that none changes another's forecast."""
        grid = inputs.domain
        if not (self._judged and isinstance(grid, Grid)):
            yield slice(0, inputs.params.shape[0]), inputs, None
            return
        usual = usual_family(self._model, inputs.view.description.family)
        first = 0
        judgements = [judged_grids(history, grid, self._judged) for history in values_of(inputs.history, "domain=")]
        if inputs.same_equation:  # they are searched together, on the boundaries that most of them suggest
            judgements = [max(judgements, key=judgements.count)] * len(judgements)
        for (judged, without_repeats), alike in itertools.groupby(judgements):
            samples = slice(first, first := first + len(list(alike)))
            domain, order, _ = match_points(usual_domain(without_repeats, usual), judged)
            view = self._model.view_of(unscaled_spec(replace(inputs.view.description, domain=domain)))
            yield samples, inputs.part(samples, view, order), order
            if can_read_values():
                found = ", ".join(f"{axis.name} {axis.boundary}" for axis in judged.axes if axis.name in self._judged)
                self._notices.append(Notice.note("boundaries", f"Boundaries, judged from the history: {found}."))

    def _note(self, inputs: Inputs, monitor: TrustMonitor, ensemble: Ensemble | None) -> None:
        self._description = description = inputs.view.description
        self._trust.append(monitor.trust())
        self.attributions += monitor.attributions()
        self._notices += monitor.input_notices
        if ensemble and not (monitor.calibration or self._trust[-1].is_estimated.all()):
            self._notices.append(Notice.warning("ensemble", UNCALIBRATED))
        is_seasonal = self._model.settings.cycles and is_dated(description.time_units) and not description.steady
        if is_seasonal and inputs.phases is None:
            text = "the data have no date, so the model takes that at which its climatology is most like them."
            self._notices.append(Notice.warning("date", f"{text} Give the date, as with time= in Python."))


def _restoring(
    each: Callable[[Chunk], None], problem: Problem, samples: slice, order: PointOrder | None
) -> Callable[[Chunk], None]:
    """Hand on the chunks of some `samples` with their gaps put back, and their points in the batch's order."""

    def restore(chunk: Chunk) -> None:
        frames = chunk.frames
        if problem.known is not None:
            frames = frames.where(problem.known.movedim((-2, -1), (0, 1))[:, None], torch.nan)
        each(Chunk(samples, chunk.leads, order.to_data(frames) if order else frames, chunk.error, chunk.shares))

    return restore
