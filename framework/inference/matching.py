"""Find the family of a model that some data belong to, and put the data in that family's terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_tools.errors import OpmixError, require_choice
from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Axis, Domain, Grid, same_geometry
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.loading.batches import Batch, intervals_of
from data_tools.notices import Notice
from data_tools.trajectory import Description, Trajectory
from data_tools.units import NO_CONVERSION, Conversion
from framework.inference.any_family import in_usual_order, spec_of_dataset
from framework.inference.channels import GROUPS, ChannelMatch
from framework.inference.points import axis_order, match_points
from framework.inference.solid_distances import with_measured_solids
from framework.inference.time_step import TimeStep
from framework.models.model import Model
from framework.models.settings import FamilySpec
from framework.models.view import FamilyView, unscaled_spec

TYPICAL = "typical"  # in place of parameters that are not known


def family_for(families: Mapping[str, FamilySpec], data: Description, chosen: str | None, option: str) -> FamilySpec:
    """The model's family that some data belong to: the chosen one, that of their name, or the only one that fits.

    `option` is how the user chooses one, for the messages.
    """
    if chosen is not None:
        require_choice(option.rstrip("= "), chosen, families)
    if (name := chosen or data.family) in families:
        return families[name]
    if len(families) == 1:
        return next(iter(families.values()))
    alike = [spec for spec in families.values() if same_geometry(spec.description.domain, data.domain)]
    fitting = [spec for spec in alike if set(spec.description.fields) <= set(data.fields)]
    by_parameters = [spec for spec in fitting if set(spec.description.parameters) == set(data.parameters)]
    for candidates in (fitting, by_parameters):
        if len(candidates) == 1:
            return candidates[0]
    candidates = fitting or list(families.values())
    known = "; ".join(f"{spec.description.family} ({', '.join(spec.description.fields)})" for spec in candidates)
    raise OpmixError(
        f"{'Several' if fitting else 'None'} of the model's families {'have' if fitting else 'has'} the fields and "
        f"geometry of {data.family} ({', '.join(data.fields)}). Choose with {option}NAME from: {known}."
    )


def spec_for(model: Model, data: Description, chosen: str | None, option: str) -> FamilySpec:
    """The family as which a model takes some data: their own, if it takes any family, or else `family_for` them."""
    if model.takes_any_family:
        return unscaled_spec(in_usual_order(model, data, chosen))
    return family_for(model.families, data, chosen, option)


def view_for(model: Model, dataset: Dataset, chosen: str | None) -> FamilyView:
    """How a model sees a dataset. If it takes any family, the dataset's own statistics scale the scores."""
    spec = spec_for(model, dataset.description, chosen, "family=")
    if model.takes_any_family:
        spec = spec_of_dataset(dataset, spec.description)
    return model.view(spec.description.family) if spec in model.families.values() else model.view_of(spec)


def typical_params(spec: FamilySpec, missing: Sequence[str], is_asked: bool, remedy: str) -> dict[str, float]:
    """The typical values of the `missing` parameters, if the user has asked for those. If not, it is refused."""
    if missing and not is_asked:
        found = (
            f"The model's {spec.description.family} needs the parameter(s) {', '.join(missing)}, which the data lack."
        )
        raise OpmixError(f"{found} {remedy}")
    names = spec.description.parameters
    return {name: float(spec.statistics["parameters"].typical()[names.index(name)]) for name in missing}


def typical_notices(typical: Collection[str]) -> list[Notice]:
    """A note of the parameters for which typical values stand in, if there are any."""
    text = f"Typical training values stand in for {', '.join(typical)}."
    return [Notice.note("missing_input", text)] if typical else []


class Matching:
    """Puts data in the terms of one of a model's families: by the names and units of channels, and by coordinates.

    Attributes:
        channels: Where in the data the model's fields and inputs are.
        domain: The data's domain, in the model's order and units.
        order: Turns and rolls the data's points to that.
        time: The model's time step beside the data's.
        fields: The data's name for each of the model's fields.
        missing_params: The model's parameters that the data lack. `require_inputs` settles them.
        notices: What was converted, and what still differs.
    """

    def __init__(
        self,
        spec: FamilySpec,
        data: Description,
        judged: Collection[str] = (),
        is_continuous: bool = False,
        reads_one_frame: bool = False,
        states_step: bool = True,
        measures_solid: bool = False,
    ) -> None:
        """Match the data, or refuse them. The boundaries of their `judged` axes are guesses.

        A model that `is_continuous` takes any time step and any length. To one that `reads_one_frame`, the data's time
        step does not matter. Unless their source `states_step`, it is a guess. With `measures_solid`, the data's
        distance to a solid only says where that lies, since it was taken before their coordinates were settled.
        """
        self._spec = spec
        self._model = model = spec.description
        self._data = data
        if not same_geometry(model.domain, data.domain):
            raise OpmixError(
                f"{data.family} lies on a {data.domain}, but the model's {model.family} on a {model.domain}. "
                "Fine-tune the model for that geometry."
            )
        self.channels = ChannelMatch(model, data)
        self._sources = [source for source in self.channels.sources["fields"] if source]
        self.fields = {name: source.name for name, source in zip(model.fields, self._sources, strict=True)}
        self.domain, self.order, of_points = match_points(model.domain, self._in_model_units(), judged, is_continuous)
        self.time = TimeStep(model, data, is_continuous or reads_one_frame, _is_told_its_step(spec), states_step)
        self._defaults = self.time.params
        self._keeps_distance = data.has_solid and not measures_solid and data.domain == self._in_model_units()
        self.missing_params = [name for name in model.parameters if name not in (*data.parameters, *self._defaults)]
        self.notices = [*self.channels.notices, *of_points, *self.time.notices]
        if data.family != model.family:
            self.notices.insert(0, Notice.note("family", f"{data.family} is taken as the model's {model.family}."))

    def require_inputs(self, takes_typical: bool, remedy: str) -> None:
        """Refuse the lack of parameters, unless typical ones may stand in. Warn of the lack of other inputs.

        `remedy` says how the user gives parameters, or asks for typical ones.
        """
        typical = typical_params(self._spec, self.missing_params, takes_typical, remedy)
        self._defaults = self._defaults | typical
        self.notices += typical_notices(typical)
        if self._model.steady and self._model.has_solid and not self._data.has_solid:
            found = f"The steady {self._model.family} needs a solid, and the data have no mask of a usual name."
            raise OpmixError(f"{found} Name it with --solid.")
        if missing := self.channels.missing("static", "forcing"):
            if self._model.steady:
                raise OpmixError(f"The steady {self._model.family} needs the inputs {missing}, which the data lack.")
            text = f"the data lack {', '.join(missing)}; typical training values stand in."
            self.notices.append(Notice.warning("missing_input", text))

    def batch(self, windows: Sequence[Trajectory]) -> Batch:
        """Stack windows of the data in the model's terms. An input or a parameter that they lack is NaN."""
        given = Batch.of(windows, self._data)
        scales = self.time.param_scales
        scaled = [{name: value * scales.get(name, 1) for name, value in window.params.items()} for window in windows]
        known = [self._defaults | own for own in scaled]
        params = np.array([[own.get(name, np.nan) for name in self._model.parameters] for own in known], np.float32)
        values = {"fields": given.fields, "static": given.static[:, None], "forcing": given.forcing}
        frames = {group: 1 if group == "static" else given.fields.shape[1] for group in GROUPS}
        fields, static, forcing = (self._turned(self.channels.chosen(group, values, frames[group])) for group in GROUPS)
        if self._model.has_solid and not self._keeps_distance:
            domains = [(self._data.has_own_meshes and window.mesh) or self.domain for window in windows]
            static = with_measured_solids(self._model, static, fields, domains)
        if self._model.has_solid:
            fields = np.where(static[:, :, [self._model.static.index(SOLID_DISTANCE)]] < 0, np.nan, fields)
        return Batch(fields, params, static[:, 0], forcing, given.phases, intervals_of(windows, self.time.step or 1.0))

    def converted(self, fields: np.ndarray) -> np.ndarray:
        """The data's fields, (sample, time, field, *space), in the model's terms."""
        return self._turned(self.channels.chosen("fields", {"fields": fields}, fields.shape[1]))

    def in_data_units(self, fields: Any, are_differences: bool = False) -> Any:
        """An array or a tensor of the model's fields, (sample, time, field, …), in the data's units."""
        if all(source.convert == NO_CONVERSION for source in self._sources):
            return fields
        conversions = np.array([source.convert.inverse() for source in self._sources])
        factors = conversions.T.reshape(2, -1, *[1] * (fields.ndim - 3))
        scales, offsets = factors if isinstance(fields, np.ndarray) else fields.new_tensor(factors)
        return fields * abs(scales) if are_differences else fields * scales + offsets

    def _turned(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.order.to_model(values))

    def _in_model_units(self) -> Domain:
        given, trained = self._data.domain, self._model.domain
        if not isinstance(given, Grid):
            return given
        names = dict(zip(axis_order(trained, given), trained.axis_names, strict=True))
        conversions = [self.channels.conversion_of(axis.name, names[place]) for place, axis in enumerate(given.axes)]
        return Grid(tuple(map(_converted, given.axes, conversions)))


def _is_told_its_step(spec: FamilySpec) -> bool:
    """Whether the family's trajectories had time steps of their own, which the model reads as the parameter dt."""
    if "dt" not in (names := spec.description.parameters):
        return False
    steps, place = spec.statistics["parameters"], names.index("dt")
    return 0.99 * steps.min[place] <= spec.description.dt <= 1.01 * steps.max[place]


def _converted(axis: Axis, convert: Conversion) -> Axis:
    if convert == NO_CONVERSION:
        return axis
    nodes = axis.nodes and tuple(convert(np.array(axis.nodes)))
    return replace(axis, length=axis.length * convert.scale, origin=float(convert(np.array(axis.origin))), nodes=nodes)
