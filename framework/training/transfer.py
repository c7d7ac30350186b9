"""Start a model for new data from a saved one: find each family's parent, and copy the weights by their meaning."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Size

from data_tools.errors import OpmixError, require_choice
from data_tools.format.statistics import Moments
from framework.models.model import Model, meta_model
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.weight_roles import Channel, WeightRole
from framework.placement.parallelise import WeightShard
from framework.saving.models import SavedModel
from framework.training.settings import Pretrained

_GROUPS = ("fields", "static", "forcing", "parameters")
_ALIKE = 10.0  # scales that differ by more than this factor are in other units, and are not inherited
Places = Sequence[int | None]  # for each row or column of a new weight, the saved one's


@dataclass(frozen=True)
class _Lineage:
    """A new family, the saved one that it starts from, if any, and how their channels correspond."""

    spec: FamilySpec  # the new family's, with the scales that it inherits
    parent: FamilySpec | None
    names: Mapping[str, Mapping[str, str]]  # by group: each channel that has one, to its name in the parent

    def in_parent(self, label: Hashable) -> Hashable:
        """The parent's label for a row or a column of a weight."""
        if isinstance(label, Channel) and label.group:
            return label.role, label.group, self.names[label.group].get(label.name)
        return label


def _lineage_of(spec: FamilySpec, saved: Sequence[FamilySpec], chosen: str | None) -> _Lineage:
    """Find the parent of a new family among the saved ones.

    It is the chosen one, that of the same name, or the only one with the same channels. Channels go by name; or, apart
    from parameters, in order if no name is shared.
    """
    families = {other.description.family: other for other in saved}
    if chosen is not None:
        require_choice("family", chosen, families)
    parent = families.get(chosen or spec.description.family) or _same_fields(spec, saved)
    if parent is None:
        return _Lineage(spec, None, {})
    names = {}
    statistics = dict(spec.statistics)
    for group in _GROUPS:
        new, old = (getattr(family.description, group) for family in (spec, parent))
        shared = {name: name for name in new if name in old}
        names[group] = shared if shared or group == "parameters" else dict(zip(new, old, strict=False))
        places = {new.index(name): old.index(name) for name in shared}
        for scaled in (group, "increments") if group == "fields" else (group,):
            if places and scaled in statistics and scaled in parent.statistics:
                centred = scaled not in ("increments", "parameters")
                statistics[scaled] = _inherited(statistics[scaled], parent.statistics[scaled], places, centred)
    return _Lineage(replace(spec, statistics=statistics, fusion=parent.fusion), parent, names)


def _same_fields(spec: FamilySpec, saved: Sequence[FamilySpec]) -> FamilySpec | None:
    """The one family that has the same names for all its channels: the same data, imported under another name."""
    alike = [
        other
        for other in saved
        if all(set(getattr(other.description, group)) == set(getattr(spec.description, group)) for group in _GROUPS)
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


@dataclass(frozen=True)
class _Origin:
    """The saved weight that a new one starts from."""

    name: str
    rows: Places
    columns: Places | None  # None takes all of each row

    @property
    def reused(self) -> float:
        """The fraction of the new weight that comes from the saved one."""
        return _share_found(self.rows) * (_share_found(self.columns) if self.columns else 1.0)


def _share_found(places: Places) -> float:
    return 1 - list(places).count(None) / len(places)


class Transfer:
    """Plans which saved weights a model with `settings` and `families` starts from.

    Attributes:
        families: The new families, with the scales that they inherit. The new model must be built with these.
        low_ranks: By name, the rank to which a weight's change is limited. Under `finetune.weights=low_rank`, it has
            the shared matrices that are wider than that rank.
    """

    def __init__(
        self, saved: SavedModel, settings: ModelSettings, families: Sequence[FamilySpec], pretrained: Pretrained
    ) -> None:
        self._saved = saved
        self._adapters_only = pretrained.settings.weights == "adapters"
        old = meta_model(saved.settings, saved.families)
        self._has_adapters = not old.takes_any_family
        if not self._has_adapters and (self._adapters_only or pretrained.family):
            option = "finetune.weights=adapters" if self._adapters_only else f"family={pretrained.family}"
            raise OpmixError(f"{option} does not apply: no weight of this model belongs to a family. Leave it out.")
        parents = saved.families if self._has_adapters else []
        self._lineages = {spec.description.family: _lineage_of(spec, parents, pretrained.family) for spec in families}
        self.families = [lineage.spec for lineage in self._lineages.values()]
        self._new = _weights_of(meta_model(settings, self.families))
        self._old = _weights_of(old)
        self._old_names = {(role.family, role.key): name for name, (role, _) in self._old.items()}
        self._origins = {name: self._origin(role, shape) for name, (role, shape) in self._new.items()}
        rank = pretrained.settings.rank
        self.low_ranks = {
            name: rank
            for name, (role, shape) in self._new.items()
            if pretrained.settings.weights == "low_rank"
            and role.family is None
            and self._origins[name]
            and len(shape) > 1
            and min(shape[-2:]) > rank
        }

    @torch.no_grad()
    def fill(self, shards: Iterable[WeightShard]) -> None:
        """Copy the saved values into an initialised model, and freeze what must not learn.

        New inputs and new modes start at zero, so that they leave what was learned as it is.
        """
        for shard in shards:
            origin = self._origins[shard.name]
            role, _ = self._new[shard.name]
            shard.parameter.requires_grad_(shard.parameter.requires_grad and not self._is_frozen(shard.name))
            if role.axes.starts_at_zero and (origin or role.family is None):
                shard.parameter.zero_()
            if origin is None:
                continue
            rows = {here: there for here, row in enumerate(shard.rows) if (there := origin.rows[row]) is not None}
            if not rows:
                continue
            first = min(rows.values())
            stored = self._saved.weights.read(origin.name, range(first, max(rows.values()) + 1))
            values = torch.atleast_1d(stored)[[there - first for there in rows.values()]]
            if origin.columns is not None:
                values = values[:, [there or 0 for there in origin.columns]]
                values[:, [here for here, there in enumerate(origin.columns) if there is None]] = role.axes.new_column
            torch.atleast_1d(shard.parameter)[list(rows)] = values

    def findings(self) -> dict[str, Any]:
        """The saved model's findings, for each new family that has its parent's channels and domain."""
        if not self._has_adapters:  # then they belong to no family
            return dict(self._saved.findings)
        findings = {}
        for family, lineage in self._lineages.items():
            if lineage.parent and (old := lineage.parent.description).family in self._saved.findings:
                new = lineage.spec.description
                if all(getattr(old, name) == getattr(new, name) for name in (*_GROUPS, "domain")):
                    findings[family] = self._saved.findings[old.family]
        return findings

    def describe(self) -> str:
        """Tell the user where each family starts from, and how many weights of each part are reused, new or frozen."""
        sizes: Counter[tuple[str, bool]] = Counter()
        reused: Counter[tuple[str, bool]] = Counter()
        for name, (role, shape) in self._new.items():
            origin = self._origins[name]
            sizes[role.part, self._is_frozen(name)] += shape.numel()
            reused[role.part, self._is_frozen(name)] += round(shape.numel() * origin.reused) if origin else 0
        lines = [f"Starting from step {self._saved.step} of {self._saved.folder}."]
        for family, lineage in self._lineages.items() if self._has_adapters else ():
            source = f"starts from that of {lineage.parent.description.family}" if lineage.parent else "is new"
            pairs = [f"{new} as {old}" for names in lineage.names.values() for new, old in names.items() if new != old]
            lines.append(f"The adapter of {family} {', '.join([source, *pairs])}.")
        width = max(len(part) for part, _ in sizes)
        lines.append(f"  {'weights':<{width}}{'reused':>12}{'new':>12}")
        for (part, frozen), size in sorted(sizes.items()):
            old = reused[part, frozen]
            lines.append(f"  {part:<{width}}{old:>12,}{size - old:>12,}  {'frozen' if frozen else 'trained'}")
        if self.low_ranks:
            lines.append(f"{len(self.low_ranks)} shared matrices change by a rank of {max(self.low_ranks.values())}.")
        return "\n".join(lines)

    def _is_frozen(self, name: str) -> bool:
        """Whether a weight must not learn. One with no origin, such as a kernel for a new basis, always learns."""
        return self._adapters_only and self._new[name][0].family is None and self._origins[name] is not None

    def _origin(self, role: WeightRole, shape: Size) -> _Origin | None:
        """The saved weight with the same role, if there is one whose shape fits."""
        lineage = self._lineages[role.family] if role.family else None
        if lineage and not lineage.parent:
            return None
        parent = lineage.parent.description.family if lineage and lineage.parent else None
        if (name := self._old_names.get((parent, role.key))) is None:
            return None
        old_role, old_shape = self._old[name]
        rows = _places(role.axes.rows, old_role.axes.rows, lineage)
        columns = _places(role.axes.columns, old_role.axes.columns, lineage) if len(shape) > 1 else None
        matched = [axis for axis, places in enumerate((rows, columns)) if places is not None]
        if any(size != old_shape[axis] for axis, size in enumerate(shape) if axis not in matched):
            return None
        return _Origin(name, rows or range(shape[0] if shape else 1), columns)


def _weights_of(model: Model) -> dict[str, tuple[WeightRole, Size]]:
    roles = model.weight_roles()
    return {name: (roles[weight], weight.shape) for name, weight in model.named_parameters()}


def _places(new: Sequence[Hashable] | None, old: Sequence[Hashable] | None, lineage: _Lineage | None) -> Places | None:
    """Where each new label stands among the old ones."""
    if new is None or old is None:
        return None
    where = {label: place for place, label in enumerate(old)}
    return [where.get(lineage.in_parent(label) if lineage else label) for label in new]
