"""The class that gives a model its `forecast` and its `rollout`."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.probes import checked_points
from data_tools.notices import Notice, warnings_among
from framework.bases.tracing import can_read_values
from framework.inference.arguments import match_arguments, with_search
from framework.inference.arrays import Params
from framework.inference.designs.design import Surrogate
from framework.inference.designs.geometries import geometry_of
from framework.inference.designs.settling import MOST_STEPS, TOLERANCE, DesignResult, Settling, settle
from framework.inference.effort import checked_effort, require_use_for
from framework.inference.ensembles import require_members
from framework.inference.familiarity import UnfamiliarInputWarning
from framework.inference.predictor import Chunk, Ensemble, Predictor, require_seed
from framework.inference.quantities import reader_for
from framework.models.model import Model


class _Unpacked(NamedTuple):
    frames: Tensor
    error: Tensor
    good_for: Tensor
    notices: list[Notice]


class Forecast(_Unpacked):
    """Predicted frames, and how far to trust them. It unpacks as a tuple of the first four.

    Attributes:
        frames: (batch, step, field, *space); for an ensemble, (member, batch, step, field, *space).
        error: (batch, step, field): each frame's estimated root mean square error, in the field's units. It is NaN
            where nothing could be tested.
        good_for: (batch,): how many of the leading frames are expected to beat persistence; 0 if that is unknown.
        notices: What was assumed or converted, and any reasons for doubt. Each has a `kind`, a `severity`, which is
            "note" or "warning", and a `text`.
        shares: For opmix-base, each expert's share by its name, as (batch, step, field). They sum to one. It is empty
            for a network alone.
        equations: For each sample, the equation that opmix-base found, with a line for each field; or None.
        quantities: Each of the family's quantities by its name, such as a drag, as (batch, step); for an ensemble,
            (member, batch, step).
    """

    shares: Mapping[str, Tensor] = MappingProxyType({})
    equations: Sequence[str | None] = ()
    quantities: Mapping[str, Tensor] = MappingProxyType({})


class Forecaster(Model):
    """A model that takes a user's data. `opmix.load` returns one, and a model of your own subclasses it.

    A subclass is built as `Subclass(settings, families, **arguments)`, and needs only `next_frame`. It is built on
    the meta device and then given memory, so it can have no buffers, and each module with parameters of its own needs
    a `reset_parameters`.

    Attributes:
        takes_any_family: Set it if no weight belongs to a family, so that the model takes any fields on any domain.
        takes_any_step: Set it if the model is continuous in time, and follows `Problem.intervals`.
    """

    def forecast(
        self,
        history: Any,
        steps: int,
        *,
        family: str | None = None,
        params: Params = None,
        static: Any = None,
        solid: Any = None,
        forcing: Any = None,
        domain: Domain | None = None,
        time: Any = None,
        members: int | None = None,
        seed: int = 0,
        dt: float | Sequence[float] | None = None,
        effort: float | None = None,
        same_equation: bool = False,
    ) -> Forecast:
        """Predict the frames after `history`, in its units and at its resolution, with an estimate of their error.

        The frames are differentiable. A model that takes any family needs no `family` and reads no `params`. Arrays
        may be tensors, NumPy's, lists, or xarray's, which go by their names, units and coordinates.

        Args:
            history: (batch, time, field, *space). NaN or a mask marks a missing value, and a point with no other stays
                NaN. A steady family takes None.
            steps: How many frames to predict; 1 for a steady family.
            family: Which of the model's families, if it has several.
            params: By name, each a number or (batch,); or an array (batch, parameter). An xarray.Dataset may hold
                them. Any that are missing are refused, unless this is "typical".
            static: (batch, field, *space), if the family has static fields. An xarray.Dataset may hold them.
            solid: (*space) or (batch, *space): a mask or a fraction of the points inside a solid. The history's values
                there are not read, and the forecast is NaN. By default it is an xarray's own mask, the sign of a
                `solid_distance` in `static`, or else the points that are NaN throughout the history.
            forcing: (batch, time + steps, field, *space), if the family has forcing.
            domain: Where the points lie, if not as in training. A model that takes any family takes any domain; with
                none, it uses that of its only family, or judges a grid from each sample's history.
            time: For a model with `model.cycles`, the date of the last frame of the history, or one for each sample:
                a date, its text, or a number in the family's time units. By default it is an xarray's own.
            members: The size of an ensemble.
            seed: Of the ensemble's noise.
            dt: For a model in continuous time, the time from each frame to the next, in the history too. Give one
                number, or one for each such gap. By default it is an xarray's own, or that of training.
                opmix-base takes one number, which only sets the unit of time in its equations.
            effort: For opmix-base, a factor on the work of its search for an equation. At 0 the network forecasts
                alone. By default it is the model's own, which is 1.
            same_equation: Whether all the samples obey one equation, with the same coefficients and boundaries. They
                are then searched together. By default no sample affects another.

        Returns:
            The frames, their estimated error, how many of them are good, the notices, and any experts and equations.
        """
        if isinstance(steps, float):
            raise OpmixError(f"steps={steps} counts frames, so it must be an int.")
        if steps < 1:
            raise OpmixError(f"steps={steps} leaves nothing to predict. Use 1 or more.")
        inputs, given = match_arguments(self, history, steps, family, params, static, forcing, domain, time, dt, solid)
        inputs = with_search(self, inputs, effort, same_equation)
        batch = len(inputs.params)
        ensemble = None
        if members is not None:
            require_members(members, "members=")
            require_seed(seed, "seed=")
            ensemble = Ensemble(range(members), [(seed, sample) for sample in range(batch)])
        predictor = Predictor(self, steps, given.judged)
        chunks: list[Chunk] = []
        predictor.predict(inputs, chunks.append, ensemble)
        frames, error, shares = _joined(chunks)
        frames, error = given.restored((frames[1:] if ensemble else frames).flatten(0, 1), error)
        good_for = torch.from_numpy(predictor.good_for) if can_read_values() else torch.zeros(batch, dtype=torch.long)
        frames = frames.unflatten(0, (-1, batch)) if ensemble else frames
        forecast = Forecast(frames, error, good_for.to(error.device), given.notices + predictor.notices)
        if can_read_values():
            forecast.shares = {name: given.in_users_order(share) for name, share in shares.items()}
            forecast.equations = [one.equation for one in predictor.attributions] or [None] * batch
        if can_read_values() and (reader := reader_for(self, inputs, given.labels and given.labels.given, params)):
            values = _end_to_end(chunks, list(map(reader.following, chunks)))
            forecast.quantities = dict(
                zip(reader.names, (values[1:] if ensemble else values[0]).unbind(-1), strict=True)
            )
            forecast.notices.extend(reader.notices)
        return forecast

    def rollout(
        self,
        history: Any,
        steps: int,
        *,
        family: str | None = None,
        params: Params = None,
        static: Any = None,
        solid: Any = None,
        forcing: Any = None,
        domain: Domain | None = None,
        time: Any = None,
        members: int | None = None,
        seed: int = 0,
        dt: float | Sequence[float] | None = None,
        effort: float | None = None,
        same_equation: bool = False,
    ) -> Tensor:
        """The frames of `forecast`, with an `UnfamiliarInputWarning` for each reason not to trust them.

        It takes the same arguments, and returns (batch, steps, field, *space); with `members`, those come first.
        """
        inputs = {"family": family, "params": params, "static": static, "forcing": forcing, "domain": domain}
        options: dict[str, Any] = {"members": members, "seed": seed, "effort": effort, "same_equation": same_equation}
        forecast = self.forecast(history, steps, **inputs, solid=solid, time=time, dt=dt, **options)
        for notice in warnings_among(forecast.notices) if not torch.compiler.is_compiling() else ():
            warnings.warn(UnfamiliarInputWarning(notice), stacklevel=2)
        return forecast.frames

    def settle(
        self,
        params: Mapping[str, float] | str | None = None,
        *,
        solid: Any = None,
        static: Any = None,
        domain: Mesh | None = None,
        family: str | None = None,
        probes: Mapping[str, Sequence[float]] | None = None,
        steps: int = MOST_STEPS,
        tolerance: float = TOLERANCE,
        effort: float | None = None,
    ) -> DesignResult:
        """Run one new design, with no history: from the nearest training state, until its statistics settle.

        Args:
            params: A number for each parameter, by name; or "typical".
            solid: A mask or a fraction that covers the domain, at any resolution: an array with the model's axes, an
                xarray, or a file that `opmix import` reads. By default it is that of the nearest training state.
            static: The other static inputs, (field, *space), in the same forms.
            domain: The design's mesh, if each trajectory of training had its own and no file gives it.
            family: Which of the model's families, if it has several.
            probes: Points at which to follow each field, by name, such as {"wake": [8, 4]}.
            steps: The most frames to run.
            tolerance: By what share of its spread a series' mean or standard deviation may still change.
            effort: As for `forecast`.

        Returns:
            The mean, amplitude and frequency of each quantity and probe, whether they settled, and the notices.
        """
        settings = Settling(steps, tolerance, checked_points(probes or {}, "probes"), checked_effort(effort, "effort="))
        require_use_for(effort, self.takes_effort, "effort=")
        surrogate = Surrogate.of(self, family, "family=", "Train it further, or give `forecast` a history.")
        geometry = geometry_of(surrogate, solid, static, domain)
        return settle(surrogate, surrogate.design_in_python(params, geometry), settings)

    def self_check(
        self,
        history: Tensor,
        *,
        family: str | None = None,
        static: Tensor | None = None,
        solid: Any = None,
        forcing: Tensor | None = None,
        domain: Domain | None = None,
        effort: float | None = None,
        same_equation: bool = False,
    ) -> Tensor:
        """Forecast the last frame of `history` from those before it. Only a model that takes any family can.

        It tests one step. The `error` of `forecast` tells far more of a rollout.

        Args:
            history: (batch, time, field, *space), with three frames or more.
            family: As for `forecast`.
            static: As for `forecast`.
            solid: As for `forecast`.
            forcing: As for `forecast`, with at least the frames of the history.
            domain: As for `forecast`.
            effort: As for `forecast`.
            same_equation: As for `forecast`.

        Returns:
            (batch,): the error over that of persistence. At one or more, do not trust a forecast. It is NaN if the
            last frame is missing or repeats the one before, or if fewer than three frames have values.
        """
        if not self.takes_any_family:
            raise OpmixError("Only a model that takes any family, such as that of recipe=shared, can check itself.")
        inputs, given = match_arguments(self, history, 0, family, None, static, forcing, domain, solid=solid)
        return Predictor(self, 1, given.judged).self_check(with_search(self, inputs, effort, same_equation))


def _joined(chunks: Sequence[Chunk]) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The frames (copy, batch, step, field, *space), errors and shares of chunks, which come sample by sample."""
    frames = _end_to_end(chunks, [chunk.frames for chunk in chunks])
    error = _end_to_end(chunks, [chunk.error[None] for chunk in chunks])[0]
    shares: dict[str, Tensor] = {}
    for chunk in chunks:
        for name, share in chunk.shares.items():
            if name not in shares:  # an expert may suit the boundaries of only some samples
                shares[name] = torch.zeros_like(error)
            shares[name][chunk.samples, chunk.leads.start : chunk.leads.stop] = share
    return frames, error, shares


def _end_to_end(chunks: Sequence[Chunk], values: Sequence[Tensor]) -> Tensor:
    """Join some values (copy, batch, time, …) of each chunk."""
    parts: list[list[Tensor]] = []
    for chunk, own in zip(chunks, values, strict=True):
        if not chunk.leads.start:
            parts.append([])
        parts[-1].append(own)
    return torch.cat([torch.cat(part, dim=2) for part in parts], dim=1)


def as_forecaster(model: Model) -> Forecaster:
    """Give a model the methods of `Forecaster`, in place. Its weights keep their names."""
    if not isinstance(model, Forecaster):
        model.__class__ = _forecaster_class(type(model))
    return cast(Forecaster, model)


@functools.cache
def _forecaster_class(model_class: type[Model]) -> type[Forecaster]:
    # Pickle finds a class by its name, and this one has none in any module.
    members = {"__reduce_ex__": lambda model, _: (_empty_forecaster, (model_class,), model.__getstate__())}
    return type(model_class.__name__, (model_class, Forecaster), members | {"__doc__": Forecaster.__doc__})


def _empty_forecaster(model_class: type[Model]) -> Forecaster:
    return object.__new__(_forecaster_class(model_class))
