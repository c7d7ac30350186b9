"""Match the fields and inputs of some data to those of a model, by their names and units."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.solids import without_distance
from data_tools.notices import Notice
from data_tools.trajectory import Description
from data_tools.units import NO_CONVERSION, Conversion, conversion

GROUPS = ("fields", "static", "forcing")
# Where in the data a channel of each group is looked for. A file does not say which of its fields are inputs.
_SEARCHED = {
    "fields": ("fields",),
    "static": ("static", "forcing", "fields"),
    "forcing": ("forcing", "fields", "static"),
}
_NUMBERED = re.compile(r"(.+)[_ ](-?\d+(?:\.\d*)?(?:e[+-]\d+)?)")
_LEVEL_FACTORS = (100, 1 / 100, 1000, 1 / 1000)  # from Pa to hPa, from m to km, and back


class Source(NamedTuple):
    """Where in the data one of the model's channels is."""

    group: str
    place: int
    name: str
    convert: Conversion  # to the model's units


class ChannelMatch:
    """The `sources` in the data of each group of a model's channels; None for an input that the data lack.

    Channels go by name, in any case, and levels in any unit. If no name is shared and the numbers agree, they go in
    order.
    """

    def __init__(self, model: Description, data: Description) -> None:
        self._model = model
        self._data = data
        self.notices: list[Notice] = []
        self.sources: dict[str, list[Source | None]] = {}
        self._taken: set[tuple[str, str]] = set()
        by_name = {group: self._by_name(group) for group in GROUPS}
        for group, found in by_name.items():
            found = found if without_distance(list(found)) else found | self._in_order(group)
            self.sources[group] = [
                self._source(name, *found[name]) if name in found else None for name in self._of(group)
            ]
        if None in self.sources["fields"]:
            raise OpmixError(
                f"{data.family} lacks {', '.join(self.missing('fields'))}, with the fields {list(data.fields)}, "
                f"but the model's {model.family} needs {list(model.fields)}. Rename them, as with --fields NEW=OLD, or "
                "fine-tune the model."
            )

    @property
    def has_timed_forcing(self) -> bool:
        """Whether the data have any of the model's forcing frame by frame, and not as one field for all times."""
        return any(source and source.group != "static" for source in self.sources["forcing"])

    def missing(self, *groups: str) -> list[str]:
        """The model's channels of these groups that the data lack. A solid's distance can be made from their NaN."""
        lacked = [n for group in groups for n, at in zip(self._of(group), self.sources[group], strict=True) if not at]
        return list(without_distance(lacked))

    def chosen(self, group: str, values: Mapping[str, np.ndarray], frames: int) -> np.ndarray:
        """One group of the model's channels in its units, from the data's groups. A channel that they lack is NaN.

        All are (sample, time, channel, *space). A source with one frame stands for all the `frames`.
        """
        sources = self.sources[group]
        own = values[group]
        as_stored = [Source(group, place, name, NO_CONVERSION) for place, name in enumerate(getattr(self._data, group))]
        if sources == as_stored:
            return own
        channels = [source and _converted(source, values[source.group][:, :frames]) for source in sources]
        dtype = np.result_type(np.float32, *(channel for channel in channels if channel is not None))
        chosen = np.full((len(own), frames, len(sources), *own.shape[3:]), np.nan, dtype)
        for place, channel in enumerate(channels):
            if channel is not None:
                chosen[:, :, place] = channel
        return chosen

    def conversion_of(self, in_data: str, in_model: str) -> Conversion:
        """From the data's units of a channel or an axis to the model's."""
        given = self._data.units.get(in_data, "")
        trained = self._model.units.get(in_model, "")
        if (convert := conversion(given, trained)) is None:
            found = f"The data have {in_data} in {given}, and the model has {in_model} in {trained}"
            raise OpmixError(f"{found}, which do not convert. Correct the data's units, or fine-tune the model.")
        if convert != NO_CONVERSION:
            self.notices.append(Notice.note("units", f"{in_data} is converted from {given} to the model's {trained}."))
        return convert

    def _of(self, group: str) -> tuple[str, ...]:
        return getattr(self._model, group)

    def _source(self, name: str, group: str, in_data: str) -> Source:
        return Source(group, getattr(self._data, group).index(in_data), in_data, self.conversion_of(in_data, name))

    def _free(self, group: str) -> list[str]:
        return [name for name in getattr(self._data, group) if (group, name) not in self._taken]

    def _by_name(self, group: str) -> dict[str, tuple[str, str]]:
        """The group and the name in the data of each of the model's channels that they have."""
        found: dict[str, tuple[str, str]] = {}
        for searched in _SEARCHED[group]:
            wanted = [name for name in self._of(group) if name not in found]
            for name, in_data in _same_names(wanted, self._free(searched)).items():
                found[name] = searched, in_data
                self._taken.add(found[name])
                if name != in_data:
                    self.notices.append(Notice.note("channels", f"{in_data} is taken as the model's {name}."))
        return found

    def _in_order(self, group: str) -> dict[str, tuple[str, str]]:
        wanted, present = without_distance(self._of(group)), without_distance(self._free(group))
        if not wanted or len(wanted) != len(present) or _are_other_levels(wanted, present):
            return {}
        text = f"{', '.join(present)} taken, in order, as the model's {', '.join(wanted)}."
        could_be_swapped = len(wanted) > 1 and not (_only_count(wanted) or _only_count(present))
        self.notices.append(Notice("channels", "warning" if could_be_swapped else "note", text))
        return {name: (group, in_data) for name, in_data in zip(wanted, present, strict=True)}


def _converted(source: Source, values: np.ndarray) -> np.ndarray:
    channel = values[:, :, source.place]
    return channel if source.convert == NO_CONVERSION else source.convert(channel)


def _same_names(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """The present name of each wanted one that has one: the same, or that in another case or unit of levels."""
    found = {name: name for name in wanted if name in present}
    others = {name.casefold(): name for name in present if name not in wanted}
    found = {
        name: others.pop(name.casefold()) for name in wanted if name not in found and name.casefold() in others
    } | found
    ours, theirs = _levels(wanted), _levels(present)
    for stem in ours.keys() & theirs.keys():
        for factor in _LEVEL_FACTORS if not all(name in found for name in ours[stem].values()) else ():
            scaled = {float(f"{level * factor:g}"): name for level, name in theirs[stem].items()}
            if ours[stem].keys() <= scaled.keys():
                found |= {name: scaled[level] for level, name in ours[stem].items()}
    return found


def _levels(names: Sequence[str]) -> dict[str, dict[float, str]]:
    """Names such as t_500, by their stems and their numbers."""
    levels: dict[str, dict[float, str]] = {}
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            levels.setdefault(match[1], {})[float(match[2])] = name
    return levels


def _only_count(names: Sequence[str]) -> bool:
    """Whether names such as u_0 and u_1 only number the channels, and so say nothing of them."""
    numbers = [match and float(match[2]) for match in map(_NUMBERED.fullmatch, names)]
    return numbers == list(range(len(names)))


def _are_other_levels(wanted: Sequence[str], present: Sequence[str]) -> bool:
    """Whether both name the same quantity at levels, of which none is shared."""
    return bool(_levels(wanted).keys() & _levels(present).keys()) and not (_only_count(wanted) or _only_count(present))
