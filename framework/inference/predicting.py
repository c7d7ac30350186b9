"""Predict from some trajectories, a batch and a stretch of frames at a time, so that memory is bounded."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from data_tools.errors import OpmixError
from data_tools.forecasts.layout import Contents
from data_tools.forecasts.times import forecast_times
from data_tools.forecasts.writing import forecast_file
from data_tools.loading.batches import Batch
from data_tools.outputs import Output, Writer
from data_tools.viewing.animation import Animation
from framework.inference.arguments import problem_of
from framework.inference.ensembles import UNCALIBRATED, Disturbance, require_members, with_members
from framework.inference.familiarity import unfamiliar
from framework.inference.forecaster import Forecaster
from framework.inference.initial_states import InitialStates
from framework.inference.matching import ChannelMap
from framework.inference.self_check import self_check_warning
from framework.inference.streaming import frames_at_once, with_forcing_from
from framework.models.calibration import Calibration
from framework.models.view import FamilyView

_MOST_POINTS = 2**17  # of a batch
_MOST_WARNINGS = 5


def _first_frame(length: int, start: int | None) -> int:
    """The number of the first frame to predict, in a trajectory of `length` frames."""
    if start is None:
        return length
    return start + length if start < 0 else start


def _view_for(model: Forecaster, states: InitialStates, chosen: Sequence[int], start: int | None) -> FamilyView:
    """The model's view of the data. A model with no fixed window suits it to the frames that lie before the start."""
    given = max(min(_first_frame(states.lengths[index], start) for index in chosen), 1)
    spec = states.spec
    if model.takes_any_family:
        spec = replace(spec, description=replace(spec.description, given_frames=given))
    view = model.view_of(spec)
    return view.with_window(min(view.window, given)) if model.takes_any_step else view


class Prediction:
    """A forecast from the `chosen` trajectories. `start` is the first frame to predict, or None for the next one."""

    def __init__(
        self,
        model: Forecaster,
        states: InitialStates,
        chosen: Sequence[int],
        start: int | None,
        steps: int | None,
        members: int | None = None,
        seed: int = 0,
    ) -> None:
        self._model = model
        self._states = states
        self._family = family = states.spec.description
        self._view = _view_for(model, states, chosen, start)
        self._window = self._view.window
        self._self_checks: list[float] = []
        self._is_forced = bool(family.forcing and states.description.forcing)
        reads_one_frame = self._window == 1 and not self._is_forced  # so the data's time step does not matter
        self._channels = ChannelMap(states.spec, states.description, model.takes_any_step or reads_one_frame)
        self._time = self._channels.time
        self._time.require_in_each(states.read(index, 0, min(states.lengths[index], 2)) for index in chosen)
        if steps is None and not family.steady:
            raise OpmixError("Give --steps, the number of frames to predict.")
        self.steps = 1 if steps is None else steps
        if self.steps < 1 or (family.steady and self.steps > 1):
            raise OpmixError(f"--steps {steps} is out of range. Use 1{'' if family.steady else ' or more'}.")
        self._firsts = {index: self._first_predicted(index, start) for index in chosen}
        self.notes = list(map(str, self._channels.notices))
        self._members = members or 0
        self._seed = seed
        stored = model.calibration_of(self._view)
        self._calibration = stored or Calibration.guessed(len(family.fields))
        if members is not None:
            require_members(members, "--members ")
            if not stored:
                self.notes.append(f"Warning: {UNCALIBRATED}")

    def _first_predicted(self, index: int, start: int | None) -> int:
        length = self._states.lengths[index]
        first = _first_frame(length, start)
        stride = self._time.stride
        span = (self._window - 1) * stride + 1
        if not span <= first <= length:
            raise OpmixError(
                f"The model reads {span} frame(s) before the first that it predicts, which here is frame "
                f"{first} of a trajectory of {length}. Give more frames, or another --start."
            )
        if self._is_forced and first + self.steps * stride > length:
            raise OpmixError(
                f"{self._family.family} needs its forcing up to frame {first + self.steps * stride - 1}, and the "
                f"input has {length} frames. Give an earlier --start, or fewer --steps."
            )
        return first

    def write(self, path: Path, writer: Writer, film: Output | None, model_name: str) -> None:
        """Predict into a forecast file, and animate the first trajectory if there is a `film` for that."""
        fields = self._family.fields
        domain = self._states.description.domain
        animation = Animation(film, domain, fields, self._window + self.steps) if film else None
        contents = self._contents()
        origin = {"model": model_name, "family": self._family.family}
        at_once = min(max(_MOST_POINTS // (math.prod(domain.shape) * self._view.memory_factor), 1), 64)
        batch_size = max(at_once // (1 + self._members), 1)
        members = range(self._members)
        member_groups = [members[first : first + at_once] for first in members[::at_once]] or [range(0)]
        frames_read = self._window + 1 if self._is_forced or self._family.steady else self._window
        chosen = list(self._firsts)
        layout = self._states.layout(chosen, contents)
        if self._members:
            layout.add_members(self._members)
        with forecast_file(path, writer, contents, layout, origin) as write:
            for first in range(0, len(chosen), batch_size):
                some = chosen[first : first + batch_size]
                batch = self._frames(some, 0, frames_read)
                if animation and first == 0:
                    given = self._channels.restored(batch.fields[:1, : self._window])[0]
                    animation.add(given, ["given"] * self._window)
                for group in member_groups:
                    for member, frame, values in self._roll_out(some, batch, group):
                        write(first, frame, values, member)
                        if animation and first == 0 and member == 0:
                            shown = contents.times[0, frame : frame + values.shape[1]]
                            animation.add(values[0], [f"predicted, t = {time:.6g}" for time in shown])
        if animation:
            animation.save()
        if self._self_checks:
            self._report_self_checks()

    def _contents(self) -> Contents:
        data = self._states.description
        times, params = [], []
        for index, first in self._firsts.items():
            last = self._states.read(index, max(first - 1, 0), max(first, 1))
            params.append(self._channels.batch([last]).params[0])
            stored, start = self._states.times_near(index, first)
            step = self._step(stored, last.params)
            earlier, offset = divmod(first - start - 1, self._time.stride)
            stored = stored[offset :: self._time.stride]
            times.append(forecast_times(stored, earlier + 1, self.steps, step, data.time_units, data.calendar))
        by_name = dict(zip(self._family.parameters, np.array(params).T, strict=True))
        return Contents(data, self._channels.fields, np.array(times), by_name)

    def _step(self, times: np.ndarray, params: Mapping[str, float]) -> float:
        """The time between predicted frames.

        It is the model's time step, unless the model takes any step, or has the trajectory's own as its parameter dt.
        """
        if self._model.takes_any_step:
            return self._input_step()
        own = params.get("dt", math.nan) if "dt" in self._family.parameters else math.nan
        is_step = len(times) > 1 and math.isclose(own, np.diff(times).mean(), rel_tol=0.02)
        return own if is_step else self._time.step

    def _input_step(self) -> float:
        """The input's time step; or the model's, if the input is a single frame that states none."""
        is_stated = max(self._states.lengths) > 1 or self._states.description.dt != 1
        return self._states.description.dt if is_stated else self._time.step

    def _frames(self, chosen: Sequence[int], start: int, stop: int) -> Batch:
        """Read some frames of each trajectory. They are counted from the first of the model's window."""
        shift = (start + 1 - self._window) * self._time.stride - 1  # the window ends with the last given frame
        firsts = {index: start if self._family.steady else self._firsts[index] + shift for index in chosen}
        windows = [self._time.read(partial(self._states.read, index), at, stop - start) for index, at in firsts.items()]
        return self._channels.batch(windows)

    @torch.no_grad()
    def _roll_out(self, chosen: Sequence[int], batch: Batch, members: range) -> Iterator[tuple[int, int, np.ndarray]]:
        """Predict one batch, and yield (member, first frame, values), with values (sample, time, field, *space)."""
        history, params, static = map(torch.from_numpy, (batch.fields[:, : self._window], batch.params, batch.static))
        forcing = torch.from_numpy(batch.forcing) if self._is_forced else None
        with warnings.catch_warnings(record=True, action="always") as caught:
            problem = problem_of(self._view, history, 1, params, static, forcing, self._channels.domain)
        self._warn([str(warning.message) for warning in caught or ()])
        self._warn([notice.text for notice in self._time.unevenness(batch.intervals)])
        problem = with_forcing_from(problem, self._window + self.steps, partial(self._forcing, chosen, batch))
        if self._model.takes_any_step:
            ahead = np.full((len(chosen), 1), self._input_step() / self._time.step)
            problem = problem.with_intervals(np.hstack([batch.intervals[:, : self._window - 1], ahead]))
        if batch.phases.size and self._window:
            problem = replace(problem, phases=torch.from_numpy(batch.phases[:, self._window - 1]).to(problem.params))
        if self._model.takes_any_family and not members.start:
            self._self_checks += self._model.check_on(problem).tolist()
        if members:
            keys = [(self._seed, index) for index in chosen]
            problem = with_members(problem, Disturbance(problem, self._calibration, members, keys))
        frames = self._model.frames_after(problem, self.steps, self._model.prepare(problem))
        stretch = frames_at_once(batch.fields[:, 0].size * (1 + len(members)))
        has_diverged = False
        for done in range(0, self.steps, stretch):
            standardised = torch.stack(list(itertools.islice(frames, stretch)))
            is_lost = ~problem.physical(standardised).isfinite()  # before the gaps are put back, which are NaN too
            if is_lost.any() and not has_diverged:
                has_diverged = True
                first_lost = done + int(is_lost.nonzero()[:, 1].min()) + 1
                self._warn([f"the rollout diverged, by frame {first_lost}."], one_more=True)
            values = self._channels.restored(problem.predicted(problem.with_gaps(standardised)).cpu().numpy())
            control, *disturbed = np.split(values, 1 + len(members))
            for member, own in zip(members or [0], disturbed or [control], strict=True):
                yield member, done, own

    def _forcing(self, chosen: Sequence[int], given: Batch, start: int, stop: int) -> np.ndarray:
        """The forcing of some frames; or NaN, which takes the training mean, if the data have none."""
        if not self._is_forced:
            return np.full((len(chosen), stop - start, *given.forcing.shape[2:]), np.nan, np.float32)
        forcing = self._frames(chosen, start, stop).forcing
        if stop > self._window + 1:  # earlier frames were checked with the history
            self._warn(list(unfamiliar(self._view.spec, {"forcing": torch.from_numpy(forcing)}, self._view.domain)))
        return forcing

    def _warn(self, messages: Sequence[str], one_more: bool = False) -> None:
        """Add the warnings that are new to the notes, up to a limit."""
        allowed = _MOST_WARNINGS + len(self._channels.notices) - len(self.notes) + one_more
        new = [text for message in messages if (text := f"Warning: {message}") not in self.notes]
        if allowed > 0:
            self.notes += new[-allowed:]

    def _report_self_checks(self) -> None:
        ratios = np.array(self._self_checks)
        if not np.isnan(ratios).any():
            found = f"{np.median(ratios):.3g} times the error of persistence"
            self.notes.append(f"Self-check: on the last given frame, the model has {found} (the median).")
        if message := self_check_warning(ratios):
            self.notes.append(f"Warning: {message}")
