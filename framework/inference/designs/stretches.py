"""Forecast one stretch of a design's run, with its quantities."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from data_tools.geometry.solids import without_distance
from data_tools.loading.batches import intervals_of
from data_tools.notices import Notice
from data_tools.trajectory import Trajectory
from framework.inference.any_family import reads_solid
from framework.inference.describing import view_of_history
from framework.inference.designs.design import Surrogate
from framework.inference.inputs import Inputs
from framework.inference.predictor import Chunk, Predictor
from framework.inference.quantities import QuantityReader, readout_for
from framework.models.view import unscaled_spec


class Stretch(NamedTuple):
    """Some frames of a run."""

    frames: np.ndarray  # (time, field, *space)
    quantities: dict[str, np.ndarray]  # each (time,)
    notices: list[Notice]
    end: Trajectory  # the state from which the next stretch starts


@torch.no_grad()
def stretch_after(surrogate: Surrogate, state: Trajectory, steps: int, effort: float | None) -> Stretch:
    """The `steps` frames after a state. Any forcing stays at its last value."""
    model, family = surrogate.model, surrogate.description
    inputs = replace(_inputs(surrogate, state, steps), effort=effort)
    predictor = Predictor(model, steps)
    chunks: list[Chunk] = []
    predictor.predict(inputs, chunks.append)
    frames = torch.cat([chunk.frames[0, 0] for chunk in chunks]).cpu().numpy()
    quantities, notices = {}, predictor.notices
    if readout := readout_for(model, family):
        params = {name: torch.tensor([value]) for name, value in state.params.items()}
        # The readout follows a solid even where the model is not told of it.
        whole = replace(
            inputs, view=view_of_history(model, unscaled_spec(family), len(state.fields)), static=_static(state)
        )
        reader = QuantityReader(readout, whole, params)
        values = torch.cat([reader.following(chunk)[0, 0] for chunk in chunks]).cpu().numpy()
        quantities, notices = dict(zip(reader.names, values.T, strict=True)), notices + reader.notices
    window = len(state.fields)
    forcing = None if state.forcing is None else inputs.forcing[0, -window:].numpy()
    end = replace(state, fields=np.concatenate([state.fields, frames])[-window:], forcing=forcing, times=None)
    return Stretch(frames, quantities, notices, end)


def _inputs(surrogate: Surrogate, state: Trajectory, steps: int) -> Inputs:
    model, family = surrogate.model, surrogate.description
    if model.takes_any_family:
        names = family.static if reads_solid(model, family.family) else without_distance(family.static)
        spec = unscaled_spec(replace(family, parameters=(), static=names))
    else:
        spec = model.families[family.family]
    view = view_of_history(model, spec, len(state.fields))
    unread = len(state.fields) - view.window
    history = torch.from_numpy(np.array(state.fields[None, unread:]))
    params = torch.tensor([[state.params[name] for name in spec.description.parameters]])
    static = _static(state)[:, [family.static.index(name) for name in spec.description.static]]
    forcing = history.new_empty(1, view.window + steps, 0, *history.shape[3:])
    if state.forcing is not None:
        forcing = torch.from_numpy(np.concatenate([state.forcing[unread:], state.forcing[-1:].repeat(steps, 0)])[None])
    inputs = Inputs(view, view.seen_as(state.mesh or family.domain), history, params, static, forcing)
    if not model.takes_any_step:
        return inputs
    return replace(inputs, intervals=np.append(intervals_of([state], family.dt)[0, unread:], np.ones(steps))[None])


def _static(state: Trajectory) -> torch.Tensor:
    """(1, field, *space)."""
    return torch.from_numpy(np.array(state.fields[0, :0] if state.static is None else state.static))[None]
