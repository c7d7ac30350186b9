"""Find the family of a model that some data belong to, and put the data in that family's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError, require_choice
from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Axis, Domain, Grid, same_geometry
from data_tools.loading.batches import Batch, intervals_of
from data_tools.notices import Notice
from data_tools.trajectory import Description, Trajectory
from data_tools.units import NO_CONVERSION, Conversion, conversion
from framework.inference.any_family import spec_of_dataset
from framework.inference.time_step import TimeStep
from framework.models.model import Model
from framework.models.settings import FamilySpec
from framework.models.view import FamilyView

_GROUPS = ("fields", "static", "forcing")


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


def view_for(model: Model, dataset: Dataset, chosen: str | None) -> FamilyView:
    """How a model sees a dataset: as it is, if the model takes any family, and else as its `family_for` it."""
    if model.takes_any_family:
        return model.view_of(spec_of_dataset(dataset))
    return model.view_of(family_for(model.families, dataset.description, chosen, "family="))


class ChannelMap:
    """Puts data in the terms of one of a model's families. `notices` tell the user what differs.

    Channels go by name; or in order, if no name is shared and their numbers agree. Axes go by name, if the names are
    the model's. Values and lengths are converted to the model's units.

    Attributes:
        domain: The data's domain, with the model's order and units of axes.
        time: The model's time step beside the data's.
        fields: The data's name for each of the model's fields.
    """

    def __init__(self, spec: FamilySpec, data: Description, takes_any_step: bool = False) -> None:
        self.spec = spec
        self._data = data
        model = spec.description
        self.notices: list[Notice] = []
        if data.family != model.family:
            self.notices.append(Notice.note("family", f"{data.family} is taken as the model's {model.family}."))
        if not same_geometry(model.domain, data.domain):
            raise OpmixError(
                f"{data.family} lies on a {data.domain}, but the model's {model.family} on a {model.domain}. "
                "Fine-tune the model for that geometry."
            )
        self._channels = {group: self._places(group) for group in _GROUPS}
        if None in self._channels["fields"]:
            raise OpmixError(
                f"{data.family} has the fields {list(data.fields)}, but the model's {model.family} needs "
                f"{list(model.fields)}. Rename them with --fields NEW=OLD, or fine-tune the model."
            )
        if model.steady and None in self._channels["static"]:
            raise OpmixError(f"The steady {model.family} needs the inputs {list(model.static)}, which the data lack.")
        pairs = zip(model.fields, self._channels["fields"], strict=True)
        self.fields = {name: data.fields[at] for name, at in pairs if at is not None}
        self._conversions = {group: self._conversions_of(group) for group in _GROUPS}
        self._axes = self._order_of_axes()
        self.domain = self._converted_domain()
        self.time = TimeStep(model, data, takes_any_step)
        self.notices += self.time.notices
        self._note_differences(model, data)

    def batch(self, windows: Sequence[Trajectory]) -> Batch:
        """Stack windows of the data with the family's channels. A parameter that they lack takes its typical value."""
        given = Batch.of(windows, self._data)
        names = self.spec.description.parameters
        moments = self.spec.statistics.get("parameters")
        typical = dict(zip(names, moments.typical(), strict=True)) if moments else {}
        params = [[window.params.get(name, typical[name]) for name in names] for window in windows]
        static = self._chosen("static", given.static[:, None])[:, 0]
        forcing = self._chosen("forcing", given.forcing)
        intervals = intervals_of(windows, self.time.step or 1.0)
        fields = self.converted(given.fields)
        return Batch(fields, np.array(params, np.float32), static, forcing, given.phases, intervals)

    def converted(self, fields: np.ndarray) -> np.ndarray:
        """The data's fields, (sample, time, field, *space), in the model's order, units and order of axes."""
        return self._chosen("fields", fields)

    def restored(self, fields: np.ndarray) -> np.ndarray:
        """The model's fields, (sample, time, field, *space), in the data's units and order of axes."""
        fields = fields.transpose(0, 1, 2, *(3 + np.argsort(self._axes)))
        if set(self._conversions["fields"]) == {NO_CONVERSION}:
            return fields
        channels = [convert.inverse()(fields[:, :, at]) for at, convert in enumerate(self._conversions["fields"])]
        return np.stack(channels, axis=2).astype(np.float32)

    def _chosen(self, group: str, values: np.ndarray) -> np.ndarray:
        """Take the model's channels of one group from values (sample, time, channel, *space), in its units.

        A channel that the data lack is NaN, and so takes its mean.
        """
        places = self._channels[group]
        conversions = self._conversions[group]
        if self._axes != sorted(self._axes):
            values = np.ascontiguousarray(values.transpose(0, 1, 2, *(3 + axis for axis in self._axes)))
        if places == list(range(values.shape[2])) and set(conversions) <= {NO_CONVERSION}:
            return values
        chosen = np.full((*values.shape[:2], len(places), *values.shape[3:]), np.nan, np.float32)
        for channel, place in enumerate(places):
            if place is not None:
                chosen[:, :, channel] = conversions[channel](values[:, :, place])
        return chosen

    def _places(self, group: str) -> list[int | None]:
        """The place in the data of each of the model's channels of one group, or None."""
        wanted = getattr(self.spec.description, group)
        present = getattr(self._data, group)
        if wanted and len(wanted) == len(present) and not set(wanted) & set(present):
            text = f"{', '.join(present)} taken, in order, as the model's {', '.join(wanted)}."
            self.notices.append(Notice.note("channels", text))
            return list(range(len(wanted)))
        return [present.index(name) if name in present else None for name in wanted]

    def _conversion(self, in_data: str, in_model: str) -> Conversion:
        """From the data's units of a channel or an axis to the model's."""
        given = self._data.units.get(in_data, "")
        trained = self.spec.description.units.get(in_model, "")
        if (convert := conversion(given, trained)) is None:
            found = f"The data have {in_data} in {given}, and the model has {in_model} in {trained}"
            raise OpmixError(f"{found}, which do not convert. Correct the data's units, or fine-tune the model.")
        if convert != NO_CONVERSION:
            self.notices.append(Notice.note("units", f"{in_data} is converted from {given} to the model's {trained}."))
        return convert

    def _conversions_of(self, group: str) -> list[Conversion]:
        present = getattr(self._data, group)
        pairs = zip(getattr(self.spec.description, group), self._channels[group], strict=True)
        return [NO_CONVERSION if at is None else self._conversion(present[at], name) for name, at in pairs]

    def _order_of_axes(self) -> list[int]:
        """The place in the data of each of the model's axes."""
        trained, given = self.spec.description.domain.axis_names, self._data.domain.axis_names
        if trained == given or sorted(trained) != sorted(given):
            return list(range(len(given)))
        text = f"The axes ({', '.join(given)}) are put in the model's order, ({', '.join(trained)})."
        self.notices.append(Notice.note("axes", text))
        return [given.index(name) for name in trained]

    def _converted_domain(self) -> Domain:
        given = self._data.domain
        if not isinstance(given, Grid):
            return given
        pairs = zip([given.axes[at] for at in self._axes], self.spec.description.domain.axis_names, strict=True)
        return Grid(tuple(_converted(axis, self._conversion(axis.name, name)) for axis, name in pairs))

    def _note_differences(self, model: Description, data: Description) -> None:
        lacking = [name for name in model.parameters if name not in data.parameters]
        for group in ("static", "forcing"):
            lacking += [n for n, at in zip(getattr(model, group), self._channels[group], strict=True) if at is None]
        if lacking:
            text = f"the data lack {', '.join(lacking)}; typical training values stand in."
            self.notices.append(Notice.warning("missing_input", text))
        if isinstance(model.domain, Grid) and isinstance(self.domain, Grid):
            for trained, given in zip(model.domain.axes, self.domain.axes, strict=True):
                if trained.periodic != given.periodic:
                    found, taken = f"is {given.boundary}", trained.boundary
                elif abs(trained.length - given.length) > 1.5 * max(trained.spacing, given.spacing):
                    found, taken = f"has length {given.length:g}", f"{trained.length:g}"
                else:
                    continue
                text = f"{given.name} {found} in the data, but the model takes it as {taken}."
                self.notices.append(Notice.warning("domain", text))


def _converted(axis: Axis, convert: Conversion) -> Axis:
    if convert == NO_CONVERSION:
        return axis
    nodes = axis.nodes and tuple(convert(np.array(axis.nodes)))
    return replace(axis, length=axis.length * convert.scale, origin=float(convert(np.array(axis.origin))), nodes=nodes)
