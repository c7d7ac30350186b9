"""Read a forecast's quantities from its frames, and give a readout to a model that has none."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.files import read_json, write_json
from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import same_geometry
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.notices import Notice
from data_tools.trajectory import Description
from data_tools.units import NO_CONVERSION
from framework.inference.arrays import Params, parameters_of
from framework.inference.channels import ChannelMatch
from framework.inference.describing import Given
from framework.inference.inputs import Inputs
from framework.inference.predictor import Chunk
from framework.models.model import Model
from framework.models.readout.features import Snapshots
from framework.models.readout.fitting import fit_readout, readouts_of
from framework.models.readout.readout import Readout, readout_entries, readouts_in
from framework.models.view import unscaled_spec
from framework.saving.run_folder import MODEL_FILE

QUANTITIES = "quantities"  # the kind of a notice
_POOR_MISFIT = 0.5
_FEWEST_GIVEN = 5  # frames after the first, from which a readout is fitted


def add_readout(folder: Path, dataset: Dataset) -> None:
    """Fit a readout of a dataset's quantities to its train split, and store it in a model's folder, in place.

    It does nothing if the model has one already, or if the dataset has no quantities or no train split.
    """
    content = read_json(folder / MODEL_FILE)
    readouts, family = readouts_in(content), dataset.description.family
    train = None if family in readouts else dataset.sibling("train")
    if fitted := readouts_of({family: train} if train else {}):
        write_json(folder / MODEL_FILE, content | readout_entries(readouts | fitted), indent=None)


def readout_for(model: Model, seen: Description) -> Readout | None:
    """The readout for the data that a model has `seen`. If it takes any family, they must have the readout's fields."""
    if not model.takes_any_family:
        return model.readouts.get(seen.family)
    names = {name.casefold() for name in seen.fields}
    fitting = [
        readout
        for readout in model.readouts.values()
        if {name.casefold() for name in readout.description.fields} <= names
        and same_geometry(readout.description.domain, seen.domain)
    ]
    return max(fitting, key=lambda readout: readout.description.family == seen.family, default=None)


def readout_of_given(model: Model, given: Given, ends: Mapping[int, int]) -> Readout | None:
    """For a model that takes any family, a readout of the quantities that come with some given frames, if any do.

    `ends` has, for each trajectory to learn from, the first frame that is not given.
    """
    if not (model.takes_any_family and given.description.quantities) or sum(ends.values()) - len(ends) < _FEWEST_GIVEN:
        return None
    with contextlib.suppress(OpmixError):  # a quantity has no value in those frames
        return fit_readout(given.description, [ends.get(index, 0) for index in range(len(given.lengths))], given.read)
    return None


def reader_for(model: Model, inputs: Inputs, given: Given | None, params: Params) -> "QuantityReader | None":
    """What reads the quantities of a call of `forecast`, if there are any. An xarray's own frames are `given`.

    The inputs of a model that takes any family lack the parameters, which are then the user's `params`.
    """
    readout = readout_for(model, inputs.view.description)
    if given and not readout:
        readout = readout_of_given(model, given, dict(enumerate(given.lengths)))
    if not (readout and model.takes_any_family and readout.reads_parameters):
        return QuantityReader(readout, inputs) if readout else None
    names = readout.description.parameters
    held = [given.read(index, 0, 1).params for index in range(len(given.lengths))] if given else [{}]
    found = {name: np.array([one[name] for one in held]) for name in names if name in held[0]}
    stated = () if params is None or isinstance(params, str) else params if isinstance(params, Mapping) else names
    defaults = dict(zip(names, readout.scales.params, strict=True)) | found
    view = model.view_of(unscaled_spec(readout.description))
    columns = zip(names, parameters_of(view, params, defaults, len(inputs.params))[0].unbind(1), strict=True)
    return QuantityReader(readout, inputs, {name: some for name, some in columns if name in (*found, *stated)})


class QuantityReader:
    """Reads the quantities of one batch's forecast. It sees the inputs and the predicted frames, and no truth.

    Attributes:
        names: Those of the quantities.
        notices: What had to be assumed, and which quantities the fields tell little of.
    """

    def __init__(self, readout: Readout, inputs: Inputs, params: Mapping[str, Tensor] | None = None) -> None:
        """Read a forecast from `inputs`. By default the parameters are those of the inputs."""
        if params is None:
            params = dict(zip(inputs.view.description.parameters, inputs.params.unbind(1), strict=False))
        self._readout = readout
        self._inputs = inputs
        fitted = readout.description
        self.names = fitted.quantities
        self._channels = ChannelMatch(fitted, inputs.view.description)
        ones = inputs.params.new_ones(inputs.params.shape[0])
        typical = zip(fitted.parameters, readout.scales.params, strict=True)
        columns = [params[name].to(ones) if name in params else value * ones for name, value in typical]
        self._params = torch.stack(columns, 1) if columns else inputs.params
        self._last: Tensor | None = None  # of the chunk before
        self.notices = misfit_notices(readout)
        lacking = [name for name in fitted.parameters if name not in params and readout.reads_parameters]
        if lacking := lacking + self._channels.missing("static", "forcing"):
            text = f"The quantities depend on {', '.join(lacking)}, which the data lack: do not trust them."
            self.notices.append(Notice.note(QUANTITIES, text))

    def following(self, chunk: Chunk) -> Tensor:
        """The quantities (copy, batch, time, quantity) of each of a predictor's chunks in turn."""
        frames = chunk.frames
        if not chunk.leads.start:
            history = self._inputs.history[chunk.samples].to(frames)
            self._last = history[:, -1:].expand(len(frames), *[-1] * history.ndim) if history.shape[1] else frames
        assert self._last is not None
        copies = [self.read(*pair, chunk.leads, chunk.samples) for pair in zip(frames, self._last, strict=True)]
        self._last = frames[:, :, -1:]
        return torch.stack(copies)

    def read(self, frames: Tensor, before: Tensor, leads: range, samples: slice = slice(None)) -> Tensor:
        """The quantities (batch, time, quantity) of predicted frames (batch, time, field, *space), after one `before`.

        They are NaN where the forecast is not finite.
        """
        inputs = self._inputs
        frames = frames.to(torch.promote_types(frames.dtype, torch.float32))
        given = {"static": inputs.static[samples, None].to(frames), "forcing": self._forcing(leads)[samples].to(frames)}
        static = self._chosen("static", given | {"fields": frames})[:, 0]
        history = inputs.history[samples].to(frames)
        is_gap = (
            history.isnan().all(1, keepdim=True) if history.shape[1] else torch.zeros_like(frames, dtype=torch.bool)
        )
        if SOLID_DISTANCE in (names := self._readout.description.static):
            is_gap = is_gap | (static[:, names.index(SOLID_DISTANCE), None, None] < 0)
        is_sound = (frames.isfinite() | is_gap).flatten(2).all(2, keepdim=True)
        series = torch.cat([before.to(frames), frames], 1)
        now, earlier = (some.masked_fill(is_gap, torch.nan) for some in (series[:, 1:], series[:, :-1]))
        snapshots = Snapshots(
            inputs.domain,
            self._chosen("fields", {"fields": now}),
            self._chosen("fields", {"fields": earlier}),
            frames.new_tensor(self._intervals(leads, samples)),
            self._chosen("forcing", given | {"fields": frames}),
            static,
            self._params[samples].to(frames),
        )
        return self._readout(snapshots).where(is_sound, torch.nan)

    def _chosen(self, group: str, values: Mapping[str, Tensor]) -> Tensor:
        """One group of the readout's channels in its units, from the model's. A channel that those lack is NaN."""
        like = values["fields"][:, : 1 if group == "static" else None, :1]
        channels = [like[:, :, :0]]
        for source in self._channels.sources[group]:
            if source is None or (source.group == "fields" != group):
                channels.append(torch.full_like(like, torch.nan))
                continue
            channel = values[source.group][:, : like.shape[1], source.place, None].expand_as(like)
            scale, offset = source.convert
            channels.append(channel if source.convert == NO_CONVERSION else channel * scale + offset)
        return torch.cat(channels[1:] or channels, 2)

    def _forcing(self, leads: range) -> Tensor:
        inputs = self._inputs
        start, stop = (inputs.view.window + lead for lead in (leads.start, leads.stop))
        if inputs.read_forcing and inputs.view.description.forcing:
            return torch.from_numpy(inputs.read_forcing(start, stop))
        return inputs.forcing[:, start:stop]

    def _intervals(self, leads: range, samples: slice) -> Any:
        """The time before each of some predicted frames, over the readout's step: (batch or 1, time)."""
        inputs = self._inputs
        step = inputs.view.description.dt
        ratio = 1.0 if step == 1 else step / self._readout.description.dt  # data with no times have a step of one
        if inputs.intervals is None or not inputs.view.takes_any_step or not inputs.intervals.size:
            return [[ratio] * len(leads)]
        gaps = np.minimum(inputs.view.window - 1 + np.array(leads), inputs.intervals.shape[1] - 1)
        return ratio * inputs.intervals[samples][:, gaps]


def misfit_notices(readout: Readout) -> list[Notice]:
    """A note on each quantity that the fields and the inputs do not determine."""
    return [
        Notice.note(
            QUANTITIES,
            f"The fields tell little of {name}: on training data that were held out, its error was {one.misfit:.0%} of "
            "its spread. If it drives the fields, import it with --inputs.",
        )
        for name, one in zip(readout.description.quantities, readout.regressions, strict=True)
        if one.misfit > _POOR_MISFIT
    ]
