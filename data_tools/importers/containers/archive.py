"""Named arrays that are read in parts. None keeps its file open, since there may be thousands."""

import itertools
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.mesh import Mesh
from data_tools.importers.text import decoded

Key = tuple[slice, ...]  # one for each axis
_MOST_LABELS = 2**14
BLOCK_BYTES = 64 * 2**20
_CACHED_BYTES = 2**18
_FILLS = ("_FillValue", "missing_value")


class Chunks(NamedTuple):
    """The chunks of an array of which some were never written."""

    shape: tuple[int, ...]
    written: int
    blank: Any  # the value as which the others are read


@dataclass(frozen=True, eq=False)
class Stored:
    """An array in a file: its shape, type and attributes, and `read`, which takes a slice for each axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Key], np.ndarray]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dimensions: tuple[str, ...] | None = None  # the axes' names, where the file has them
    outermost: int | None = 0  # the axis that varies slowest on disk; None where any part is as quick to read
    marks_missing: bool = False  # the file declares a fill value, which is read as NaN
    holds_integers: bool = False  # in the file, though they may be read as floats
    chunks: Chunks | None = None  # if some were never written

    @classmethod
    def of(cls, array: Any) -> "Stored":
        """Wrap an array that is in memory, or anything else that has a shape and a type and can be sliced."""
        return cls(array.shape, array.dtype, lambda key: np.asarray(array[key]), outermost=None)

    @classmethod
    def mapped(cls, open_map: Callable[[], np.ndarray]) -> "Stored":
        """Wrap the memory map that `open_map` opens.

        It is mapped anew for each part, because every page that a map has touched counts as the process's memory.
        """
        array = open_map()
        strides = [abs(stride) * (size > 1) for stride, size in zip(array.strides, array.shape, strict=True)]
        return cls(array.shape, array.dtype, lambda key: _copy(open_map, key), outermost=int(np.argmax(strides or [0])))

    @property
    def ndim(self) -> int:
        """The number of axes, with those of length one."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values in the whole array."""
        return math.prod(self.shape)

    @property
    def long_axes(self) -> tuple[int, ...]:
        """The lengths of the axes that have more than one entry."""
        return tuple(size for size in self.shape if size > 1)

    @property
    def units(self) -> str:
        """The units that its attributes state, if any."""
        return str(self.attrs.get("units", "")).strip()

    def whole(self) -> np.ndarray:
        """Read all of the array into memory."""
        return self.read((slice(None),) * self.ndim)

    def numbers(self) -> np.ndarray:
        """All of a small array, flat and real. float32 stays so, which tells how its values were rounded."""
        values = self.whole().real.ravel()
        return values.astype(np.float32 if values.dtype.kind == "f" and values.itemsize <= 4 else np.float64)

    def transposed(self) -> "Stored":
        """A view with the axes in reverse order."""
        outermost = None if self.outermost is None else self.ndim - 1 - self.outermost
        return replace(self, shape=self.shape[::-1], read=lambda key: self.read(key[::-1]).T, outermost=outermost)

    def cut(self, axis: int, start: int, stop: int) -> "Stored":
        """A view of the entries from `start` up to `stop` along one axis."""

        def read(key: Key) -> np.ndarray:
            span = range(start, stop)[key[axis]]
            return self.read((*key[:axis], slice(span.start, span.stop, span.step), *key[axis + 1 :]))

        return replace(self, shape=(*self.shape[:axis], stop - start, *self.shape[axis + 1 :]), read=read)

    def taken(self, axis: int, order: np.ndarray) -> "Stored":
        """A view of the entries along one axis in another order. Each read takes all of that axis from the file."""

        def read(key: Key) -> np.ndarray:
            return self.read((*key[:axis], slice(None), *key[axis + 1 :])).take(order[key[axis]], axis)

        return replace(self, shape=(*self.shape[:axis], len(order), *self.shape[axis + 1 :]), read=read)

    def stacked(self, axes: Sequence[int]) -> "Stored":
        """A view in which these rising axes are one, in the place of the first. The last of them runs fastest."""
        sizes = [self.shape[axis] for axis in axes]
        kept = [axis for axis in range(self.ndim) if axis not in axes[1:]]

        def read(key: Key) -> np.ndarray:
            spans = dict(zip(kept, key, strict=True))
            entries = []
            for entry in range(math.prod(sizes))[spans[axes[0]]]:
                spans |= {
                    axis: slice(at, at + 1) for axis, at in zip(axes, np.unravel_index(entry, sizes), strict=True)
                }
                entries.append(self.read(tuple(spans[axis] for axis in range(self.ndim))).squeeze(tuple(axes[1:])))
            return np.concatenate(entries, axes[0])

        shape = tuple(math.prod(sizes) if axis == axes[0] else self.shape[axis] for axis in kept)
        names = self.dimensions and tuple(self.dimensions[axis] for axis in kept)
        return replace(self, shape=shape, read=read, dimensions=names, outermost=None)

    def repeated(self, dimension: str, size: int) -> "Stored":
        """A view with a first axis of this name, along which the values are the same."""

        def read(key: Key) -> np.ndarray:
            values = self.read(key[1:])
            return np.broadcast_to(values, (len(range(size)[key[0]]), *values.shape))

        names = (dimension, *(self.dimensions or ()))
        return replace(self, shape=(size, *self.shape), read=read, dimensions=names, outermost=None)

    def permuted(self, order: Sequence[int]) -> "Stored":
        """A view with the axes in this order."""

        def read(key: Key) -> np.ndarray:
            return self.read(tuple(key[order.index(axis)] for axis in range(self.ndim))).transpose(order)

        names = self.dimensions and tuple(self.dimensions[axis] for axis in order)
        return replace(self, shape=tuple(self.shape[a] for a in order), read=read, dimensions=names, outermost=None)

    def first_present(self, axis: int) -> "Stored":
        """A view without one axis, along which each value is the first that is not NaN."""

        def read(key: Key) -> np.ndarray:
            values = self.read((*key[:axis], slice(None), *key[axis:]))
            return np.take_along_axis(values, np.isnan(values).argmin(axis, keepdims=True), axis).squeeze(axis)

        names = self.dimensions and self.dimensions[:axis] + self.dimensions[axis + 1 :]
        return replace(self, shape=self.shape[:axis] + self.shape[axis + 1 :], read=read, dimensions=names)

    def blocks(self, whole_axis: int | None = None) -> Iterator[Key]:
        """Keys that cover the array in parts of bounded size, in the order of the disk.

        Each has all of `whole_axis`.
        """
        order = [axis for axis in self._disk_order() if axis != whole_axis]
        whole_length = 1 if whole_axis is None else self.shape[whole_axis]
        capacity = max(BLOCK_BYTES // self.dtype.itemsize // whole_length, 1)
        steps = {}
        for axis in reversed(order):
            steps[axis] = min(capacity, self.shape[axis])
            capacity = max(capacity // self.shape[axis], 1)
        for starts in itertools.product(*(range(0, self.shape[axis], steps[axis]) for axis in order)):
            spans = {axis: slice(start, start + steps[axis]) for axis, start in zip(order, starts, strict=True)}
            yield tuple(spans.get(axis, slice(None)) for axis in range(self.ndim))

    def by_entries_of(self, axis: int) -> "Stored":
        """The same array, quick to read along `axis`: a temporary copy if that is scattered over a large file."""
        if self.outermost is None or self.size * self.dtype.itemsize <= BLOCK_BYTES:
            return self
        order = self._disk_order()
        if math.prod(self.shape[outer] for outer in order[: order.index(axis)]) == 1:
            return self
        order = [axis, *(other for other in order if other != axis)]
        file = tempfile.TemporaryFile()  # noqa: SIM115
        entry_size = self.size // self.shape[axis]
        position = 0
        for key in self.blocks(axis):
            block = self.read(key).astype(self.dtype, copy=False).transpose(order)
            for index, values in enumerate(_with_contiguous_rows(block.reshape(len(block), -1))):
                file.seek((index * entry_size + position) * self.dtype.itemsize)
                file.write(values.data)
            position += block[0].size
        file.flush()
        shape = tuple(self.shape[other] for other in order)
        copy = Stored.mapped(lambda: np.memmap(file, self.dtype, "r", shape=shape).transpose(np.argsort(order)))
        return replace(self, read=copy.read, outermost=None)

    def _disk_order(self) -> list[int]:
        """The axes, from the one that varies slowest on disk to the one that varies fastest."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        is_reversed = self.outermost is not None and len(long) > 1 and self.outermost >= long[-1]
        return list(range(self.ndim))[:: -1 if is_reversed else 1]


def _with_contiguous_rows(matrix: np.ndarray) -> np.ndarray:
    """Lay a matrix out by rows. It is copied a few columns at a time, so that what is read stays in the cache."""
    if matrix.flags.c_contiguous:
        return matrix
    result = np.empty(matrix.shape, matrix.dtype)
    step = max(_CACHED_BYTES // matrix[:, 0].nbytes, 64)
    for start in range(0, matrix.shape[1], step):
        result[:, start : start + step] = matrix[:, start : start + step]
    return result


def _copy(open_map: Callable[[], np.ndarray], key: Key) -> np.ndarray:
    """Copy a part of a memory map, touching a bounded part of the file in each mapping."""
    part = open_map()[key]
    spans = [(size - 1) * abs(stride) for size, stride in zip(part.shape, part.strides, strict=True)]
    if sum(spans) <= BLOCK_BYTES:
        return np.array(part)
    axis = int(np.argmax(spans))
    result = np.empty_like(part, subok=False)
    step = max(BLOCK_BYTES // abs(part.strides[axis]), 1)
    for start in range(0, part.shape[axis], step):
        some = (*[slice(None)] * axis, slice(start, start + step))
        result[some] = open_map()[key][some]
    return result


@dataclass(frozen=True)
class Archive:
    """The arrays and attributes in one file, and the kind of container that it is, such as "HDF5"."""

    kind: str
    arrays: dict[str, Stored]  # the numeric ones, by path
    attrs: dict[str, Mapping[str, Any]] = field(default_factory=dict)  # of each group, by path; "" is the root
    not_numbers: list[str] = field(default_factory=list)  # the paths of the arrays that hold anything else
    labels: dict[str, list[str]] = field(default_factory=dict)  # the text of those among them that may label an axis
    meanings: dict[str, str] = field(default_factory=dict)  # of dimensions, where a model's own conventions give them
    absent: list[str] = field(default_factory=list)  # the arrays that its index lists, and that are not there
    label_axes: dict[str, str] = field(default_factory=dict)  # the dimension that each lies along; "" for a single text
    mesh: Mesh | None = None  # of its points, where such a convention gives one

    def add_other(self, path: str, shape: tuple[int, ...], read: Callable[[], Any], along: str | None = None) -> None:
        """Index an array that holds no numbers. A short row of text, or of characters, is kept among the `labels`.

        It lies along the dimension of its own name, unless `along` names another.
        """
        self.not_numbers.append(path)
        if len(shape) == 1 and shape[0] <= _MOST_LABELS:
            rows = (
                np.asarray(b"" if (text := read()) is np.ma.masked else np.ma.filled(text, b""))
                .reshape(shape[0], -1)
                .tolist()
            )
            if all(isinstance(part, str | bytes) for row in rows for part in row):
                texts = [decoded(b"".join(row)) if row and isinstance(row[0], bytes) else "".join(row) for row in rows]
                self.labels[path] = [text.strip() for text in texts]
                self.label_axes[path] = path.rpartition("/")[2] if along is None else along

    @property
    def root(self) -> Mapping[str, Any]:
        """The attributes of the file itself."""
        return self.attrs.get("", {})

    def groups(self) -> dict[str, "Archive"]:
        """Each group at the top that holds arrays, as an archive whose paths start within it."""
        groups: dict[str, Archive] = {}
        for path, array in self.arrays.items():
            top, _, rest = path.partition("/")
            if rest:
                groups.setdefault(top, Archive(self.kind, {})).arrays[rest] = array
        for path, attrs in self.attrs.items():
            top, _, rest = path.partition("/")
            if top in groups:
                groups[top].attrs[rest] = attrs
        return groups

    def listing(self) -> str:
        """The first arrays' names and shapes, for a message."""
        return abridged([f"{name} {array.shape}" for name, array in self.arrays.items()], 12) or "no array of numbers"


def abridged(names: list[str], most: int) -> str:
    """The first `most` names, with commas, and an ellipsis if there are more."""
    return ", ".join(names if len(names) <= most else [*names[:most], "…"])


def require_size(label: object, needed: int, size: int) -> None:
    """Refuse a file, or a member of one, that has fewer bytes than its header promises."""
    if size < needed:
        raise OpmixError(f"{label} is cut short: its header promises {needed} bytes, and it has {size}.")


def is_numeric(dtype: Any) -> bool:
    """Whether this is a NumPy type of booleans, integers, or real or complex numbers."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def _valid_range(array: Stored) -> tuple[Any, Any] | None:
    """The least and the most of a field's stored values that are valid, if its attributes say so in their terms."""
    limits = np.ravel(array.attrs.get("valid_range", ()))
    if len(limits) != 2:
        limits = np.ravel([array.attrs[name] for name in ("valid_min", "valid_max") if name in array.attrs])
    if array.ndim < 2 or not len(limits) or limits.dtype.kind not in "iuf" or "_Unsigned" in array.attrs:
        return None
    # Limits outlast the packing and the unpacking of a NetCDF file's values, and then have another type than those.
    if array.dimensions and (limits.dtype.kind == "f") != (array.dtype.kind == "f"):
        return None
    limits = limits.astype(array.dtype if array.dtype.kind == "f" else np.float64)
    if len(limits) == 1:
        return (limits[0], np.inf) if "valid_min" in array.attrs else (-np.inf, limits[0])
    return limits[0], limits[1]


def unpack(array: Stored) -> Stored:
    """The array with its values as xarray reads them, in float64. Plain float32 stays so.

    As in netCDF4, values outside the valid range are missing too.
    """
    declared: dict[str, Any] = {name: np.ravel(array.attrs[name]) for name in _FILLS if name in array.attrs}
    declared = {name: values for name, values in declared.items() if values.dtype.kind in "iuf"}
    if array.dtype.kind == "f":  # a fill value is often declared in double precision for single values
        declared = {name: values.astype(array.dtype) for name, values in declared.items()}
    limits = _valid_range(array)
    marks_missing = bool(declared or limits)
    if "_FillValue" in declared:
        declared["_FillValue"] = declared["_FillValue"][0]
    for name in {"scale_factor", "add_offset"} & array.attrs.keys():
        declared[name] = np.float64(np.ravel(array.attrs[name])[0])
    if "_Unsigned" in array.attrs:
        declared["_Unsigned"] = array.attrs["_Unsigned"]
    if array.dtype.kind == "c" or not (declared or limits):
        return array
    is_packed = bool({"scale_factor", "add_offset"} & declared.keys())
    dtype = np.dtype(np.float32 if array.dtype == np.float32 and not is_packed else np.float64)
    is_whole = array.dtype.kind in "iu" and not is_packed

    def read(key: Key) -> np.ndarray:
        import xarray

        values = array.read(key)
        packed = xarray.Dataset({"values": ([f"axis_{n}" for n in range(values.ndim)], values, declared)})
        with warnings.catch_warnings(action="ignore"):  # of several fill values, which are all masked
            unpacked = xarray.decode_cf(packed)["values"].values.astype(dtype)
        return np.where((values < limits[0]) | (values > limits[1]), np.nan, unpacked) if limits else unpacked

    return replace(array, dtype=dtype, read=read, marks_missing=marks_missing, holds_integers=is_whole)
