"""Make a dataset from the user's own arrays."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_tools.errors import OpmixError, require_choice
from data_tools.format.building import require_addable
from data_tools.format.dataset import Dataset
from data_tools.format.destination import Destination
from data_tools.format.keeping_apart import SplitKeeper, StoredFrames
from data_tools.format.lazy import lazily
from data_tools.format.manifest import SPLITS, WARNINGS, Manifest
from data_tools.format.samples import Sample, samples_of
from data_tools.format.shards import group_into_shards, shard_name, write_shard
from data_tools.format.solids import any_has_solid, with_stored_solid
from data_tools.format.statistics import Statistics
from data_tools.format.storage import Storage
from data_tools.format.value_checks import ValueChecks
from data_tools.geometry.domain import Domain
from data_tools.geometry.mesh import Meshes
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.notices import Notice
from data_tools.outputs import Writer
from data_tools.stores.locations import store_at
from data_tools.stores.store import ShardRecord
from data_tools.symmetries import symmetries_of
from data_tools.trajectory import Description, Trajectory

_Written = tuple[ShardRecord, Statistics]
_Shards = Iterator[tuple[str, Iterator[Sample]]]


def write_dataset(
    path: str | os.PathLike[str],
    splits: Mapping[str, Iterable[Trajectory]],
    *,
    family: str,
    domain: Domain | None,
    fields: Sequence[str],
    dt: float = 1.0,
    given_frames: int = 1,
    parameters: Sequence[str] = (),
    static: Sequence[str] = (),
    forcing: Sequence[str] = (),
    quantities: Sequence[str] = (),
    symmetries: Sequence[str] = (),
    units: Mapping[str, str] | None = None,
    time_units: str = "",
    calendar: str = "",
    keeps_faces: bool = False,
    allow_missing: bool = False,
    solid: ArrayLike = False,
    source: Mapping[str, Any] | None = None,
    precision: str = "float32",
    compress: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> None:
    """Stream trajectories into a dataset. They appear all together, or not at all.

    It warns of a trajectory that blows up, and of a field whose variation float32 would round away. Frames that
    two splits are given stay only in the one that is held out, with a warning.

    Args:
        path: The folder to make, or an address such as `s3://bucket/name`. It must not exist, or be empty.
        splits: The trajectories of any of "train", "val", "id" and "ood". Generators are read one item at a time.
        family: A name for the equation or the source of the data.
        domain: The `Grid`, `Sphere` or `Mesh` on which the fields lie; or None, if each trajectory has its `mesh`.
        fields: The names of the channels of `Trajectory.fields`.
        dt: The time from one frame to the next.
        given_frames: How many frames evaluation shows a model before it scores the rest; 0 for steady data.
        parameters: The keys of `Trajectory.params`.
        static: The names of the channels of `Trajectory.static`.
        forcing: The names of the channels of `Trajectory.forcing`.
        quantities: The names of the columns of `Trajectory.quantities`.
        symmetries: Changes that take solutions to other solutions, such as "x=-x, u=-u". `train.augment` trains on
            those solutions too.
        units: The unit of each field, input and axis that has one, by name, such as {"u": "m s-1"}.
        time_units: The units of `Trajectory.times`, such as "hours since 2020-01-01". `dt` is then in hours.
        calendar: The calendar of those times, such as "noleap". By default, the standard one.
        keeps_faces: Whether the values of a staggered grid lie on the cells' faces, as with `--staggered keep`.
        allow_missing: Let NaN mark a missing value, such as land in an ocean field. Without it, NaN is refused.
        solid: A mask or a fraction of shape (*space), for the trajectories with no `solid` of their own; or True, if
            their NaN mark it. The fields are stored as NaN inside it, and `solid_distance` joins the static inputs.
        source: A free record of where the data came from, kept in the manifest as JSON.
        precision: "float16" halves the size, with an error of at most 1/8,192 of a field's range in each frame.
        compress: Compress the frames without loss.
        append: Add the trajectories to the dataset at `path`, which must have the same names, domain and time step.
            It keeps its family, given frames, symmetries, source and storage. Frames that it has already are left out,
            with a warning, and a trajectory that has grown is continued.
        overwrite: Replace any dataset at `path`, once the new one is whole. Other files there stay.

    Raises:
        OpmixError: The folder is in use, there is no trajectory, one does not fit the names and the domain or has a
            value that is not finite, or the splits cannot be kept apart.
    """
    if domain is None:
        domain, splits = _with_first_mesh(splits)
    has_solid, splits = any_has_solid(splits)
    shared_solid = solid if np.ndim(solid) else None
    names: Any = (fields, float(dt), given_frames, parameters, static, forcing, symmetries)
    stated: Any = {"units": units or {}, "time_units": time_units, "calendar": calendar, "quantities": quantities}
    description = replace(Description(family, domain, *names, **stated), keeps_faces=keeps_faces)
    if has_solid or shared_solid is not None or solid:
        description = _with_solid_distance(description)
    for split in splits:
        require_choice("split", split, SPLITS)
    symmetries_of(description)  # refuses any that is malformed
    checks = ValueChecks()
    place = Destination(store_at(path), Writer("write_dataset", overwrite, "overwrite=True"), append)
    with place.writing_alone() as store:
        if append:
            manifest = Manifest.read(store)
            if manifest.description.has_solid:
                description = _with_solid_distance(description)
            require_addable(description, manifest.description, str(store))
        else:
            manifest = Manifest(description, {}, (), dict(source or {}), Storage(precision, compress))
        keeper = SplitKeeper(manifest.description, StoredFrames(store, manifest) if append else None)
        written: list[_Written] = []
        for split in SPLITS:
            samples = _new_samples(splits.get(split, ()), split, manifest, keeper, checks, allow_missing, shared_solid)
            for name, content in _shards_of(place, manifest.description, split, samples):
                with store.scratch(name) as draft:
                    written.append(write_shard(draft, split, content, manifest.description))
                    store.put(draft, name)
        for split, kept in keeper.cuts().items():
            trajectories = keeper.cut_anew(Dataset(store, manifest.extended(written), split), split, kept)
            written = _with_split_replaced(place, manifest, written, split, trajectories)
        if not (written or keeper.known):
            raise OpmixError("There is no trajectory to write.")
        if odd := [str(Notice.warning("values", message)) for message in checks.warnings()]:
            manifest = replace(manifest, source=manifest.source | {WARNINGS: manifest.source.get(WARNINGS, []) + odd})
        place.publish(manifest.extended(written))
    for message in [*keeper.warnings, *checks.warnings()]:
        warnings.warn(message, stacklevel=2)


def _with_solid_distance(description: Description) -> Description:
    return replace(description, static=tuple(dict.fromkeys([*description.static, SOLID_DISTANCE])))


def _with_first_mesh(splits: Mapping[str, Iterable[Trajectory]]) -> tuple[Meshes, Mapping[str, Iterable[Trajectory]]]:
    """The domain of trajectories that have their own meshes, from the first; and the splits, with that put back."""
    for split in sorted(splits, key=lambda split: split != "train"):
        rest = iter(splits[split])
        if first := next(rest, None):
            if first.mesh is None:
                raise OpmixError("domain=None is for trajectories that each have a mesh, and the first has none.")
            return Meshes.like(first.mesh), {**splits, split: itertools.chain([first], rest)}
    raise OpmixError("There is no trajectory to write.")


def _new_samples(
    trajectories: Iterable[Trajectory],
    split: str,
    manifest: Manifest,
    keeper: SplitKeeper,
    checks: ValueChecks,
    allow_missing: bool,
    shared_solid: ArrayLike | None,
) -> Iterator[Sample]:
    """The samples that hold what is new in a split's trajectories. `checks` watches their fields as they are read."""
    description = manifest.description
    numbers = itertools.count(manifest.next_trajectory(split))
    for place, trajectory in enumerate(trajectories):
        label = f"{split} trajectory {place}"
        for part, after in keeper.new_parts(
            with_stored_solid(trajectory, description, shared_solid, label), split, label
        ):
            watched = _watched(part, label, description.fields, checks)
            number = after.trajectory if after else next(numbers)
            yield from samples_of(watched, description, split, number, allow_missing, manifest.storage, after=after)


def _shards_of(place: Destination, description: Description, split: str, samples: Iterable[Sample]) -> _Shards:
    """Group a split's samples into shards, each with its name."""
    groups = group_into_shards(samples, lambda sample: sample.chunk.size(description))
    return ((shard_name(split, number), group) for number, group in enumerate(groups, place.first_shard(split)))


def _with_split_replaced(
    place: Destination, empty: Manifest, written: list[_Written], split: str, trajectories: Iterable[Trajectory]
) -> list[_Written]:
    """Write a split again. The trajectories are read from its old shards, so those stay until all are written."""
    description = empty.description
    samples = (
        sample
        for number, trajectory in enumerate(trajectories)
        for sample in samples_of(trajectory, description, split, number, True, empty.storage)
    )
    with ExitStack() as scratch:
        drafts = {}
        for name, content in _shards_of(place, description, split, samples):
            path = scratch.enter_context(place.work.scratch(name))
            drafts[path] = write_shard(path, split, content, description)
        for path in drafts:
            place.work.put(path, path.name)
    for shard, _ in [one for one in written if one[0].split == split][len(drafts) :]:
        place.work.remove(shard.file)
    return [*(one for one in written if one[0].split != split), *drafts.values()]


def _watched(trajectory: Trajectory, label: str, names: Sequence[str], checks: ValueChecks) -> Trajectory:
    """The trajectory, whose fields show their values to `checks` as they are sliced."""
    frames = len(trajectory.fields)

    def read(group: str, span: range) -> np.ndarray:
        values = np.asarray(getattr(trajectory, group)[span.start : span.stop])
        for channel, name in enumerate(names if group == "fields" and values.dtype.kind in "fiu" else ()):
            rows = values[:, channel].reshape(len(values), -1)
            sizes = np.fmax(np.fmax.reduce(rows, 1).astype(float), -np.fmin.reduce(rows, 1).astype(float))
            checks.watch_sizes(name, label, frames, span.start, sizes, lambda frame: f"{label}, frame {frame}")
            checks.watch_precision(name, rows)
        return values

    return lazily(trajectory, frames, read)
