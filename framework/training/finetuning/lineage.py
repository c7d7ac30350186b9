"""Which family of a saved model a new one descends from, and which of its channels and scales it inherits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from data_tools.errors import require_choice
from data_tools.format.statistics import Moments
from framework.models.settings import FamilySpec
from framework.models.weight_roles import Channel

GROUPS = ("fields", "static", "forcing", "parameters")
_ALIKE = 10.0  # scales that differ by more than this factor are in other units, and are not inherited


@dataclass(frozen=True)
class Lineage:
    """A new family, the saved one that it starts from, if any, and how their channels correspond."""

    spec: FamilySpec  # the new family's, with the scales that it inherits
    parent: FamilySpec | None
    names: Mapping[str, Mapping[str, str]]  # by group: each channel that has one, to its name in the parent

    def in_parent(self, label: Hashable) -> Hashable:
        """The parent's label for a row or a column of a weight."""
        if isinstance(label, Channel) and label.group:
            return label.role, label.group, self.names[label.group].get(label.name)
        return label


def lineage_of(spec: FamilySpec, saved: Sequence[FamilySpec], chosen: str | None) -> Lineage:
    """Find the parent of a new family among the saved ones.

    It is the chosen one, that of the same name, or the only one with the same channels. Channels go by name; or, apart
    from parameters, in order if no name is shared.
    """
    families = {other.description.family: other for other in saved}
    if chosen is not None:
        require_choice("family", chosen, families)
    parent = families.get(chosen or spec.description.family) or _same_fields(spec, saved)
    if parent is None:
        return Lineage(spec, None, {})
    names = {}
    statistics = dict(spec.statistics)
    for group in GROUPS:
        new, old = (getattr(family.description, group) for family in (spec, parent))
        shared = {name: name for name in new if name in old}
        names[group] = shared if shared or group == "parameters" else dict(zip(new, old, strict=False))
        places = {new.index(name): old.index(name) for name in shared}
        for scaled in (group, "increments") if group == "fields" else (group,):
            if places and scaled in statistics and scaled in parent.statistics:
                centred = scaled not in ("increments", "parameters")
                statistics[scaled] = _inherited(statistics[scaled], parent.statistics[scaled], places, centred)
    return Lineage(FamilySpec(spec.description, statistics, parent.fusion), parent, names)


def _same_fields(spec: FamilySpec, saved: Sequence[FamilySpec]) -> FamilySpec | None:
    """The one family that has the same names for all its channels: the same data, imported under another name."""
    alike = [
        other
        for other in saved
        if all(set(getattr(other.description, group)) == set(getattr(spec.description, group)) for group in GROUPS)
    ]
    return alike[0] if len(alike) == 1 else None


def _inherited(new: Moments, old: Moments, places: Mapping[int, int], centred: bool) -> Moments:
    """The new moments, with the parent's scales where they are alike, so that its weights mean what they meant."""
    mean = list(new.mean)
    std = list(new.std)
    for here, there in places.items():
        size, old_size = (new.std[here], old.std[there]) if centred else (new.typical()[here], old.typical()[there])
        is_near = not centred or abs(new.mean[here] - old.mean[there]) <= _ALIKE * old_size
        if is_near and old_size and 1 / _ALIKE <= size / old_size <= _ALIKE:
            mean[here] = old.mean[there]
            std[here] = old.std[there]
    return replace(new, mean=tuple(mean), std=tuple(std))
