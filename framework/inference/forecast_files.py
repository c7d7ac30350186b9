"""Predict from some trajectories into a file, a batch and a chunk of frames at a time, so that memory is bounded."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from data_tools.errors import OpmixError
from data_tools.forecasts.layout import Contents, Layout, plain_layout
from data_tools.forecasts.like_source import layout_like
from data_tools.forecasts.times import forecast_times
from data_tools.forecasts.writing import ForecastFile, forecast_file
from data_tools.geometry.probes import Probes
from data_tools.loading.batches import Batch
from data_tools.notices import Notice
from data_tools.outputs import Output, Writer
from data_tools.viewing.animation import Animation
from framework.inference.describing import Matched
from framework.inference.effort import checked_effort, require_use_for
from framework.inference.ensembles import require_members
from framework.inference.familiarity import UNFAMILIAR, unfamiliar
from framework.inference.inputs import Inputs, needs_float64
from framework.inference.matching import TYPICAL
from framework.inference.predictor import Chunk, Ensemble, Predictor, require_seed
from framework.inference.quantities import QUANTITIES, QuantityReader, readout_for, readout_of_given
from framework.models.model import Model

_MOST_POINTS = 2**17  # of a batch
_MOST_SAMPLES = 64
_MOST_UNFAMILIAR = 5  # warnings, since each batch has its own figures
_REMEDY = f"Give --param NAME=VALUE, or --params {TYPICAL} for typical training values."


def _first_frame(length: int, start: int | None) -> int:
    """The number of the first frame to predict, in a trajectory of `length` frames."""
    if start is None:
        return length
    return start + length if start < 0 else start


class FileForecast:
    """A forecast from the `chosen` trajectories. `start` is the first frame to predict, or None for the next one."""

    def __init__(
        self,
        model: Model,
        matched: Matched,
        chosen: Sequence[int],
        start: int | None,
        steps: int | None,
        takes_typical: bool = False,
        effort: float | None = None,
        same_equation: bool = False,
        probes: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self._effort = checked_effort(effort, "--effort ")
        require_use_for(effort, model.takes_effort, "--effort ")
        self._same_equation = same_equation and model.takes_effort and effort != 0
        if self._same_equation and len(chosen) > _MOST_SAMPLES:
            found = f"--same-equation searches all {len(chosen)} trajectories at once, and takes up to {_MOST_SAMPLES}"
            raise OpmixError(f"{found}. Choose with --trajectories START:STOP.")
        self._model = model
        self._matched = matched
        self._given = given = matched.given
        self._matching = matched.matching
        self._time = matched.matching.time
        self._family = family = matched.spec.description
        self._view = matched.view(min(_first_frame(given.lengths[index], start) for index in chosen))
        self._is_forced = self._matching.channels.has_timed_forcing
        self._time.require_in_each(given.read(index, 0, min(given.lengths[index], 2)) for index in chosen)
        self._matching.require_inputs(takes_typical, _REMEDY)
        if steps is None and not family.steady:
            raise OpmixError("Give --steps, the number of frames to predict.")
        self.steps = 1 if steps is None else steps
        if self.steps < 1 or (family.steady and self.steps > 1):
            raise OpmixError(f"--steps {steps} is out of range. Use 1{'' if family.steady else ' or more'}.")
        self._firsts = {index: self._first_predicted(index, start) for index in chosen}
        self._predictor = Predictor(model, self.steps, given.judged)
        self._notices: list[Notice] = []
        self._probes = Probes(probes or {}, given.description.domain)
        self._readout = readout_for(model, family)
        if self._readout is None and (readout := readout_of_given(model, given, self._firsts)):
            self._readout = readout
            text = f"The readout of {', '.join(readout.description.quantities)} is fitted to the given frames alone."
            self._notices.append(Notice.note(QUANTITIES, text))

    @property
    def notices(self) -> list[Notice]:
        """What was assumed or converted, and how far to trust the forecast that has been written."""
        notices = list(dict.fromkeys(self._matched.notices + self._notices + self._predictor.notices))
        too_many = [notice for notice in notices if notice.kind == UNFAMILIAR][_MOST_UNFAMILIAR:]
        return [notice for notice in notices if notice not in too_many]

    @torch.no_grad()
    def write(
        self, path: Path, writer: Writer, model_name: str, animated: Output | None, members: int | None, seed: int
    ) -> None:
        """Predict into a forecast file, and animate the first trajectory if there is an output for that."""
        if members is not None:
            require_members(members, "--members ")
            require_seed(seed, "--seed ")
        domain = self._given.description.domain
        window = self._view.window
        animation = Animation(animated, domain, self._family.fields, window + self.steps) if animated else None
        contents = self._contents()
        at_once = min(max(_MOST_POINTS // (math.prod(domain.shape) * self._view.memory_factor), 1), _MOST_SAMPLES)
        batch_size = max(at_once // (1 + (members or 0)), 1)
        if self._same_equation:  # one batch, or the equation would depend on which samples shared one
            batch_size, at_once = len(self._firsts), max(at_once // len(self._firsts), 1)
        groups = (
            [range(members)[first : first + at_once] for first in range(0, members, at_once)] if members else [range(0)]
        )
        chosen = list(self._firsts)
        origin = {"model": model_name, "family": self._family.family}
        with forecast_file(path, writer, contents, self._layout(contents, members), origin) as file:
            for first in range(0, len(chosen), batch_size):
                some = chosen[first : first + batch_size]
                inputs = self._inputs(some, contents.times[first : first + batch_size])
                shown = animation if first == 0 else None
                if shown:
                    shown.add(self._restored(inputs.history[:1])[0], ["given"] * window)
                reader = QuantityReader(self._readout, inputs) if self._readout else None
                self._notices += reader.notices if reader else []
                keys = [(seed, index) for index in some]
                for group in groups:
                    ensemble = Ensemble(group, keys) if group else None
                    each = self._writing(file, first, group, shown, contents, reader)
                    self._predictor.predict(inputs, each, ensemble)
            file.finish(self._predictor.good_for)
        if animation:
            animation.save()

    def _writing(
        self,
        file: ForecastFile,
        first: int,
        members: range,
        animation: Animation | None,
        contents: Contents,
        reader: QuantityReader | None,
    ) -> Callable[[Chunk], None]:
        """A function that writes the chunks of the batch which starts with the sample `first`."""

        def write(chunk: Chunk) -> None:
            sample = first + chunk.samples.start
            error = self._matching.in_data_units(chunk.error.cpu().numpy(), are_differences=True)
            quantities = reader.following(chunk).cpu().numpy() if reader else np.zeros((*chunk.frames.shape[:3], 0))
            for copy, member in enumerate(members or [0], 1 if members else 0):
                values = self._restored(chunk.frames[copy])
                series = np.concatenate([quantities[copy], self._probed(values)], axis=2)
                file.write(sample, chunk.leads.start, values, error, series, member)
                if animation and sample == member == 0:
                    times = contents.times[0, chunk.leads.start : chunk.leads.stop]
                    animation.add(values[0], [f"predicted, t = {time:.6g}" for time in times])

        return write

    def _probed(self, frames: np.ndarray) -> np.ndarray:
        """Each field at each probe, (sample, time, series). A probe that has no value gets a warning."""
        values = self._probes.at(frames)
        for name in itertools.compress(self._probes.names, np.isnan(values).all((1, 3)).any(0)):
            text = f"The probe {name} lies in a solid or a gap in some trajectories, and is NaN there."
            self._notices.append(Notice.warning("probes", text))
        return values.reshape(*values.shape[:2], -1)

    @property
    def series(self) -> dict[str, str]:
        """The units of each quantity and of each field at each probe, by its name in the file."""
        fitted = self._readout and self._readout.description
        series = {name: fitted.units.get(name, "") for name in fitted.quantities} if fitted else {}
        for probe, (field, in_data) in itertools.product(self._probes.names, self._matching.fields.items()):
            if (name := f"{probe}_{field}") in series:
                raise OpmixError(f"--probe {probe} would write {name}, and that name is taken. Choose another.")
            series[name] = self._given.description.units.get(in_data, "")
        return series

    def _restored(self, frames: torch.Tensor) -> np.ndarray:
        return self._matching.in_data_units(self._matching.order.to_data(frames.cpu().numpy()))

    def _first_predicted(self, index: int, start: int | None) -> int:
        length = self._given.lengths[index]
        first = _first_frame(length, start)
        stride = self._time.stride
        span = (self._view.window - 1) * stride + 1
        if first > length:
            raise OpmixError(f"--start {start} lies past the end of a trajectory of {length} frames.")
        if first < span:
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

    def _layout(self, contents: Contents, members: int | None) -> Layout:
        imported = self._given.imported
        if imported and not imported.description.has_own_meshes:
            layout = layout_like(imported, list(self._firsts), contents)
        else:
            layout = plain_layout(contents)
        layout.add_estimates(list(contents.fields))
        layout.add_series(contents.series)
        if members:
            layout.add_members(members)
        return layout

    def _contents(self) -> Contents:
        times, params, is_wide = [], [], False
        for index, first in self._firsts.items():
            # Two frames, or a time series would have no spread.
            last = self._given.read(index, max(first - 2, 0), max(first, 1))
            params.append(self._matching.batch([last]).params[0])
            is_wide |= needs_float64(torch.from_numpy(last.fields[None]))
            times.append(self._times(index, first, last.params.get("dt")))
        columns = zip(self._family.parameters, np.array(params).T, strict=True)
        by_name = {name: values / self._time.param_scales.get(name, 1) for name, values in columns}
        dtype = np.dtype(np.float64 if is_wide else np.float32)
        return Contents(self._given.description, self._matching.fields, np.array(times), by_name, dtype, self.series)

    def _times(self, index: int, first: int, own_step: float | None) -> np.ndarray:
        """The times of one trajectory's forecast. A model in continuous time follows any that are stored."""
        data = self._given.description
        is_continuous = self._model.takes_any_step
        stored, start = self._given.times_near(index, first, self.steps if is_continuous else 0)
        step = self._time.step * self._time.usual_interval if is_continuous else self._time.step_of(own_step, stored)
        earlier, offset = divmod(first - start - 1, self._time.stride)
        stored = stored[offset :: self._time.stride]
        followed = stored[earlier + 1 :][: self.steps if is_continuous else 0]
        later = forecast_times(stored, earlier + 1 + len(followed), self.steps, step, data.time_units, data.calendar)
        return np.concatenate([followed, later])[: self.steps]

    def _inputs(self, chosen: Sequence[int], times: np.ndarray) -> Inputs:
        """What some trajectories' forecasts start from. `times` are those of their predicted frames."""
        window = self._view.window
        batch = self._frames(chosen, 0, window + (self._is_forced or self._family.steady))
        self._notices += self._time.unevenness(batch.intervals)
        domain = self._view.seen_as(self._matching.domain)
        inputs = Inputs.of_batch(self._view, domain, batch, partial(self._forcing, chosen, batch))
        inputs = replace(inputs, effort=self._effort, same_equation=self._same_equation)
        if not self._model.takes_any_step:
            return inputs
        lasts = [
            np.asarray(self._given.read(index, self._firsts[index] - 1, self._firsts[index]).times) for index in chosen
        ]
        ahead = np.diff(np.hstack([lasts, times])) / self._time.step
        ahead = np.where(np.isclose(ahead, self._time.usual_interval, rtol=0.01), self._time.usual_interval, ahead)
        return replace(inputs, intervals=np.hstack([batch.intervals[:, : window - 1], ahead]))

    def _frames(self, chosen: Sequence[int], start: int, stop: int) -> Batch:
        """Read some frames of each trajectory. They are counted from the first of the model's window."""
        shift = (start + 1 - self._view.window) * self._time.stride - 1  # the window ends with the last given frame
        firsts = {index: start if self._family.steady else self._firsts[index] + shift for index in chosen}
        windows = [self._time.read(partial(self._given.read, index), at, stop - start) for index, at in firsts.items()]
        return self._matching.batch(windows)

    def _forcing(self, chosen: Sequence[int], given: Batch, start: int, stop: int) -> np.ndarray:
        """The forcing of some frames. Any that the data lack is NaN, which takes the training mean."""
        if not self._is_forced:
            return given.forcing[:, :1].repeat(stop - start, axis=1)
        forcing = self._frames(chosen, start, stop).forcing
        if not self._model.takes_any_family:
            _, notices = unfamiliar(self._view.spec, {"forcing": torch.from_numpy(forcing)}, self._matching.domain)
            self._notices += notices
        return forcing
