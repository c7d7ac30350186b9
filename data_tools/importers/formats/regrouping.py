"""Bring an archive with named axes into a plainer form: one group, one version, and one axis of samples."""

from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.formats.cf import is_own_axis, sized
from data_tools.importers.options import SAMPLE, ImportOptions
from data_tools.importers.recording import group_by

_VERSIONS = "expver"  # ERA5's axis of final and of preliminary data, of which each time has one


def groups_apart(archive: Archive) -> list[Archive]:
    """An archive for each group, with the root's coordinates, if the groups are alike or their coordinates differ."""
    groups = archive.groups()
    axes = [name for name, array in archive.arrays.items() if is_own_axis(name, array)]
    twins = [names for names in group_by(axes, lambda name: name.rpartition("/")[2]).values() if len(names) > 1]
    values = ([archive.arrays[name].whole() for name in names] for names in twins)
    differ = any(not np.array_equal(some[0], other) for some in values for other in some[1:])
    are_alike = len(groups) > 1 and len({frozenset(group.arrays) for group in groups.values()}) == 1
    if not (differ or are_alike):
        return [archive]
    root = {name: array for name, array in archive.arrays.items() if "/" not in name}
    shared = {name: array for name, array in root.items() if array.ndim < 2}
    results = [replace(archive, arrays=root)] if len(shared) < len(root) else []
    for top, group in groups.items():
        texts = {name.removeprefix(f"{top}/"): name for name in archive.labels}
        own = replace(
            archive,
            arrays=shared | group.arrays,
            attrs=group.attrs | {"": {**archive.root, **group.root}},
            labels={new: archive.labels[old] for new, old in texts.items() if "/" not in new},
            label_axes={new: archive.label_axes.get(old, new) for new, old in texts.items() if "/" not in new},
        )
        if any(array.long_axes and not is_own_axis(name, array) for name, array in group.arrays.items()):
            results += groups_apart(own)
    return results or [archive]


def with_versions_merged(archive: Archive, options: ImportOptions, notes: list[str]) -> Archive:
    """The archive without ERA5's axis of versions, unless --axes gives that axis a meaning."""
    split = {name: a for name, a in archive.arrays.items() if _VERSIONS in (a.dimensions or ()) and a.ndim > 1}
    if not split or len(options.axes or ()) == max(array.ndim for array in split.values()):
        return archive
    notes.append(f"Each value is taken from the first entry of {_VERSIONS} that has one.")
    merged = {name: array.first_present((array.dimensions or ()).index(_VERSIONS)) for name, array in split.items()}
    return replace(archive, arrays={name: a for name, a in (archive.arrays | merged).items() if name != _VERSIONS})


def with_samples_stacked(archive: Archive, meanings: dict[str, str]) -> tuple[Archive, dict[str, str]]:
    """The archive with one axis for all those that mean samples, such as members and starts, and the new meanings."""
    axes = [axis for axis, meaning in meanings.items() if meaning == SAMPLE]
    if len(axes) < 2:
        return archive, meanings
    every = dict(pair for array in archive.arrays.values() for pair in sized(array))
    sizes = {axis: every[axis] for axis in axes}
    stacked = "_".join(axes)
    arrays = {name: _stacked(array, sizes, stacked) for name, array in archive.arrays.items()}
    entries = dict(zip(axes, np.indices(tuple(sizes.values())).reshape(len(axes), -1), strict=True))
    along = {name: axis for name, axis in archive.label_axes.items() if axis in axes}
    texts = {name: [archive.labels[name][at] for at in entries[axis]] for name, axis in along.items()}
    label_axes = archive.label_axes | dict.fromkeys(along, stacked)
    kept = {stacked if axis == axes[0] else axis: meaning for axis, meaning in meanings.items() if axis not in axes[1:]}
    return replace(archive, arrays=arrays, labels=archive.labels | texts, label_axes=label_axes), kept


def _stacked(array: Stored, sizes: dict[str, int], stacked: str) -> Stored:
    """An array with a first axis `stacked` in place of those in `sizes`, if it has any of them."""
    if not sizes.keys() & set(array.dimensions or ()):
        return array
    if array.ndim <= len(sizes) + 1:  # a coordinate, which would be read entry by entry
        array = replace(array, read=array.whole().__getitem__)
    for axis, size in sizes.items():
        array = array if axis in (array.dimensions or ()) else array.repeated(axis, size)
    names = array.dimensions or ()
    rest = [name for name in names if name not in sizes]
    array = array.permuted([names.index(name) for name in (*sizes, *rest)]).stacked(range(len(sizes)))
    return replace(array, dimensions=(stacked, *rest))
