"""Put the static fields and the forcing that `Forecaster.forecast` is given beside its history."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.geometry.solids import without_distance
from data_tools.importers.assembly.imported import Needs
from data_tools.notices import Notice
from data_tools.units import converted_times
from framework.inference.arrays import as_tensor, require_shape
from framework.inference.describing import Given
from framework.inference.history import History, numbered
from framework.inference.labelled import beside, describe_labelled, is_labelled, variables_for, without_positions
from framework.inference.matching import Matching
from framework.inference.time_step import EVEN, TimeStep
from framework.models.view import FamilyView, unscaled_spec

_SAME_TIME = 0.02  # of a step: times are often stored rounded
_OUTCOME = "the training mean is used, and the rollout is likely to be far off."


class Driver(NamedTuple):
    """Static fields, as one frame; or forcing, from the first frame that the model reads to the last predicted."""

    values: Tensor  # (batch, time, channel, *space)
    intervals: np.ndarray | None = None  # (batch, gap): between its own times, over the model's step
    names: tuple[str, ...] = ()  # of the channels, if an xarray gave any


def driver_of(history: History, group: str, values: Any, steps: int, domain: Domain | None) -> Driver:
    """The "static" fields or the "forcing" of a forecast of `steps` frames, on the `domain` that the user has stated.

    If no `values` are given, they are those of the history's xarray, or else their means in training. A solid's
    distance is not among them.
    """
    if is_labelled(values):
        if not (history.view.takes_any_family or _names(history, group)):
            raise OpmixError(f"{history.view.description.family} has no {group} fields. Leave {group}= out.")
        return labelled_driver(history, group, values, steps, domain)
    names = _names(history, group) if values is None else ()
    values = _left_out(history, group, steps) if values is None else _plain(history, group, values, steps)
    return Driver(values[:, history.unread :] if group == "forcing" else values, names=names)


def _names(history: History, group: str) -> tuple[str, ...]:
    return without_distance(getattr(history.view.description, group))


def _plain(history: History, group: str, values: Any, steps: int) -> Tensor:
    values = as_tensor(values, group)
    batch, frames = history.values.shape[:2]
    leading = (batch,) if group == "static" else (batch, frames + steps)
    if group == "forcing" and not steps:
        values = values[:, :frames]
    names = _names(history, group)
    if history.view.takes_any_family:
        names = numbered(group, math.prod(values.shape[len(leading) :][:1]))
    in_layout = history.order.to_data(history.values[:0]) if history.order else history.values
    require_shape(group, values, names, (*leading, len(names), *in_layout.shape[3:]))
    values = history.order.to_model(values) if history.order else values
    return values[:, None] if group == "static" else values


def _left_out(history: History, group: str, steps: int) -> Tensor:
    """What the history's xarray holds of a group. The means of training stand in for the rest, with a warning."""
    family = history.view.description.family
    names = _names(history, group)
    places = [getattr(history.view.description, group).index(name) for name in names]
    batch, frames, _, *space = history.values.shape
    shape = (batch, 1 if group == "static" else frames + steps, len(names), *space)
    labels = history.labels
    if missing := labels.matching.channels.missing(group) if labels else list(names):
        needed = f"{group}={missing}, of shape {(batch, *shape[2:]) if group == 'static' else shape} here"
        if history.view.description.steady:
            raise OpmixError(f"{family} is steady, and needs {needed}.")
        _warn(history, f"{family} was trained with {needed}. Without it {_OUTCOME}")
    if not labels or len(missing) == len(names):
        return getattr(history.view, group).mean[places].view(len(names), *[1] * len(space)).expand(shape)
    if group == "static":
        return torch.from_numpy(labels.batch.static[:, None, places])
    known = torch.from_numpy(labels.batch.forcing)
    later = known[:, -1:].expand(batch, steps, *shape[2:])
    if steps and labels.matching.channels.has_timed_forcing:
        _warn(history, f"The xarray's forcing ends with the history. Give it as forcing=, or from there on {_OUTCOME}")
        later = torch.full_like(later, torch.nan)
    return torch.cat([known, later], dim=1)


def _warn(history: History, text: str) -> None:
    history.notices.append(Notice.warning("missing_input", text))


def labelled_driver(
    history: History, group: str, data: Any, steps: int, domain: Domain | None, takes_all: bool = False
) -> Driver:
    """Match an xarray to the history, by its names, samples, coordinates and times.

    Its channels are the model's, unless it `takes_all` that the xarray has.
    """
    description = history.view.description
    given = _described(history, variables_for(group, data), domain)
    names = given.description.fields if takes_all or history.view.takes_any_family else _names(history, group)
    on = history.labels.matching.domain if history.labels else history.domain
    wanted = replace(description, domain=on, fields=names, parameters=(), static=(), forcing=(), given_frames=1)
    given = given.settled(wanted)
    matching = Matching(unscaled_spec(wanted), given.description, given.judged, history.view.takes_any_step, True)
    history.notices += [notice.about(group) for notice in matching.notices if notice.is_warning]
    batch = len(history.values)
    if len(given.lengths) not in (1, batch):
        raise OpmixError(f"{group} has {len(given.lengths)} samples, and the history {batch}. Give as many, or one.")
    if group == "static" and given.lengths[0] > 1:
        raise OpmixError(f"static has {given.lengths[0]} times. Give one, or give it as forcing=.")
    values, times = [], []
    for sample in range(batch):
        own = sample % len(given.lengths)
        stored = given.times_near(own, 0, 0)[0]
        frames = _forcing_frames(history, sample, given, stored, steps) if group == "forcing" else np.zeros(1, int)
        read = given.read(own, frames[0], frames[-1] + 1).fields[frames - frames[0]]
        values.append(torch.from_numpy(matching.converted(read[None])[0]))
        times.append(stored[frames])
    joined = torch.stack(values)
    require_shape(group, joined, names, (*joined.shape[:3], *history.domain.shape))
    if group == "static" or not given.is_timed:
        return Driver(joined, names=names)
    intervals = np.diff(times) / TimeStep(description, given.description, takes_any_step=True).step
    return Driver(joined, np.where(abs(intervals - 1) < 0.01, 1, intervals), names)


def _described(history: History, data: Any, domain: Domain | None) -> Given:
    """The stated `domain` overrules the coordinates only if they are the history's, or if there are none."""
    axes = len(history.domain.shape)
    is_overruled = False
    if history.labels:
        data, is_overruled = beside(history.labels.xarray, history.labels.given, data)
    elif history.judged:  # nobody has said where the history lies, so the two go point for point
        data = without_positions(data)
    given = describe_labelled(data, Needs(), axes, takes_all=True)
    if domain and (is_overruled or len(given.unplaced) == axes):
        return describe_labelled(data, Needs(), axes, domain, takes_all=True)
    return given


def _forcing_frames(history: History, sample: int, forcing: Given, stored: np.ndarray, steps: int) -> np.ndarray:
    """Which frames of the forcing, at its `stored` times, go with those that the model reads and predicts."""
    labels, view = history.labels, history.view
    if labels and labels.given.is_timed and forcing.is_timed and len(stored) > 1:
        return _frames_by_time(history, sample, forcing, stored, steps)
    if labels and not forcing.is_timed:  # frame for frame with the history
        first, stride = labels.frames.start, labels.frames.step
    else:
        first, stride = 0, TimeStep(view.description, forcing.description, _has_any_step(view)).stride
    return _among(stored, first + stride * (history.unread + np.arange(view.window + steps)))


def _frames_by_time(history: History, sample: int, forcing: Given, stored: np.ndarray, steps: int) -> np.ndarray:
    assert history.labels
    step = history.labels.matching.time.step
    times = history.labels.times(sample)[history.unread :]
    converted = _in_units_of(forcing, history.labels.given, np.append(times, times[-1] + step))
    times, step = converted[:-1], converted[-1] - converted[-2]
    distances = abs(stored - times[:, None])
    if (distances.min(1) > _SAME_TIME * np.diff(stored).min()).any():
        lacked = f"{times[distances.min(1).argmax()]:g} {forcing.description.time_units}".strip()
        raise OpmixError(
            f"The forcing has no frame at the time {lacked}, which the history has. Give it for those too."
        )
    read = distances.argmin(1)
    if _has_any_step(history.view):
        stride = np.diff(read).min() if len(read) > 1 else 1
        step = stored[read[-1]] - stored[read[-1] - stride] if len(read) > 1 else forcing.description.dt
    else:
        stride = max(round(step / forcing.description.dt), 1)
    frames = _among(stored, np.append(read, read[-1] + stride * np.arange(1, steps + 1)))
    gaps = np.diff(stored[frames[len(read) - 1 :]])
    if not history.view.takes_any_step and (abs(gaps / step - 1) > EVEN).any():  # that follows the forcing's times
        found = f"The forcing goes on in steps of {gaps[abs(gaps - step).argmax()]:g}, and the forecast of {step:g}."
        raise OpmixError(f"{found} Give it at the times of the forecast.")
    return frames


def _has_any_step(view: FamilyView) -> bool:
    return view.takes_any_step or view.takes_any_family or "dt" in view.description.parameters


def _among(stored: np.ndarray, frames: np.ndarray) -> np.ndarray:
    if frames[-1] >= len(stored):
        found = f"The forcing has {len(stored)} frame(s), and the history and the forecast need {frames[-1] + 1}."
        raise OpmixError(f"{found} Give more of it, or fewer steps.")
    return frames


def _in_units_of(forcing: Given, history: Given, times: np.ndarray) -> np.ndarray:
    old, new = history.description.time_units, forcing.description.time_units
    if old == new or not (old and new):
        return times
    try:
        return converted_times(times, old, new, history.description.calendar)
    except ValueError:
        raise OpmixError(f"The history counts time in {old}, and the forcing in {new}. Give both alike.") from None
