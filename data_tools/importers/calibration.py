"""The gain, the offset and the marks of missing values that a file gives in other words than CF's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from data_tools.importers.containers.archive import Archive, Key, Stored
from data_tools.importers.options import ImportOptions

# Names, in small letters and without underscores.
_GAIN = re.compile(r"gain|slope|(re)?scal(e|ing)(factor|slope)?|sclslope|multiplier")
_OFFSET = re.compile(r"(add)?offset|(rescale)?intercept|sclinter")
_MISSING = re.compile(
    r"(gdal)?nodata(value)?|fill(val(ue)?)?|missing(data)?(val(ue)?)?|(bad|invalid|blank)(data)?value"
)
_CF = {"scale_factor", "add_offset"}  # which the containers apply to an array that has them
_APPLIED = {*_CF, "_FillValue", "missing_value"}


class _Stated(NamedTuple):
    """The numbers that bear on an array's values, each kind by the file's names for them."""

    gains: dict[str, float]
    offsets: dict[str, float]
    missing: dict[str, float]

    @classmethod
    def among(cls, attrs: Mapping[str, Any]) -> "_Stated":
        """Those of these attributes that are such numbers."""
        kinds: list[dict[str, float]] = [{}, {}, {}]
        for name, value in attrs.items():
            plain = re.sub(r"[_ -]", "", str(name).lower())
            for kind, pattern in zip(kinds, (_GAIN, _OFFSET, _MISSING), strict=True):
                if pattern.fullmatch(plain) and (number := _number(value)) is not None:
                    kind[name] = number
        return cls(*kinds)


def calibrated(archive: Archive, options: ImportOptions) -> tuple[Archive, list[str]]:
    """The archive with its arrays' true values, and a note on each array that has changed or may need to."""
    numbers: dict[str, dict[str, Any]] = {}  # of each group: a .npz or a .mat has no attributes, but single numbers
    for path, array in archive.arrays.items():
        group, _, name = path.rpartition("/")
        if array.size == 1 and any(_Stated.among({name: 0})):
            numbers.setdefault(group, {})[name] = array.whole()
    largest = max((array.size for array in archive.arrays.values()), default=0)
    has_floats = any(array.size == largest and not _is_counts(array) for array in archive.arrays.values())
    arrays = dict(archive.arrays)
    notes: list[str] = []
    used: set[str] = set()
    for path, array in archive.arrays.items():
        if array.long_axes and array.dtype.kind in "iuf" and array.dimensions != (path,):
            group = path.rpartition("/")[0]
            around = {**archive.root, **archive.attrs.get(group, {}), **numbers.get(group, {})}
            takes_gain = array.size == largest and not has_floats  # beside a solver's fields, a slope is a parameter
            stated = _stated_for(array, around if len(array.long_axes) > 1 else {}, takes_gain)
            if any(stated):
                arrays[path], names = _in_true_values(path, array, stated, notes)
                used |= names - array.attrs.keys()
            if (mask := _mask_of(path, arrays)) and not options.names(mask):
                arrays[path] = _masked(path, arrays[path], mask, arrays.pop(mask), notes)
    # What has been applied is no parameter.
    arrays = {path: one for path, one in arrays.items() if one.size > 1 or path.rpartition("/")[2] not in used}
    attrs = {group: {key: own[key] for key in own if key not in used} for group, own in archive.attrs.items()}
    return replace(archive, arrays=arrays, attrs=dict(attrs)), notes


def _is_counts(array: Stored) -> bool:
    return array.dtype.kind in "iu" or array.holds_integers


def _stated_for(array: Stored, around: Mapping[str, Any], takes_gain: bool) -> _Stated:
    """What an array's attributes state, or else what is stated `around` it, in its group or its file."""
    own = _Stated.among({key: value for key, value in array.attrs.items() if key not in _APPLIED})
    outer = _Stated.among({key: value for key, value in around.items() if str(key).lower() not in ("fill", "missing")})
    scaling = outer if takes_gain and outer.gains and not (own.gains or own.offsets) else own
    return _Stated(scaling.gains, scaling.offsets, own.missing or outer.missing)


def _number(value: Any) -> float | None:
    try:
        (only,) = np.ravel(value)
        return None if isinstance(only, np.bool_) else float(str(only))
    except ValueError:
        return None


def _in_true_values(name: str, array: Stored, found: _Stated, notes: list[str]) -> tuple[Stored, set[str]]:
    """Apply what is stated for an array. Returns it, and the names of the numbers that were applied.

    Integers are counts, and are scaled. Floats may have been scaled already, so a mere scale or offset is not enough.
    """
    gains, offsets, missing = found
    is_integer = _is_counts(array)
    gain, offset = next(iter(gains.values()), 1.0), next(iter(offsets.values()), 0.0)
    stated = " and ".join(f"{key} {value:g}" for key, value in (gains | offsets).items())
    is_clear = len(gains) <= 1 and len(offsets) <= 1 and gain and not _CF & array.attrs.keys()
    is_scaled = (gain, offset) != (1, 0)
    if is_scaled and not (is_clear and (is_integer or {key.lower() for key in gains} - {"scale"})):
        notes.append(f"{name} states {stated}, which may not apply to its values. They are taken as they are.")
        gain, offset, is_scaled = 1.0, 0.0, False
    if not (is_scaled or missing):
        return array, set()
    if is_scaled:
        notes.append(f"{name} is multiplied by {gain:g}, and {offset:g} is added, since it states {stated}.")
    marks = np.array(list(missing.values()))
    if array.dtype == np.float32:  # a mark is often stated in double precision
        marks = marks.astype(np.float32)
    elif _CF & array.attrs.keys():  # and for the packed values
        marks = marks * _first(array.attrs.get("scale_factor", 1)) + _first(array.attrs.get("add_offset", 0))
    dtype = np.dtype(np.float32 if array.dtype == np.float32 and not is_scaled else np.float64)

    def read(key: Key) -> np.ndarray:
        return true_values(array.read(key))

    def true_values(values: np.ndarray) -> np.ndarray:
        return np.where(np.isin(values, marks), np.nan, values.astype(dtype) * gain + offset)

    used = {*missing, *((*gains, *offsets) if is_scaled else ())}
    decoded = replace(
        array,
        dtype=dtype,
        read=read,
        attrs={key: value for key, value in array.attrs.items() if key not in used},
        marks_missing=array.marks_missing or bool(missing),
        holds_integers=is_integer and not is_scaled,
        chunks=array.chunks and array.chunks._replace(blank=true_values(np.array([array.chunks.blank]))[0]),
    )
    return decoded, used


def _first(value: Any) -> np.float64:
    return np.float64(np.ravel(value)[0])


def _mask_of(path: str, arrays: Mapping[str, Stored]) -> str | None:
    """The name of the booleans that were saved with a masked array: NAME_mask, or the mask beside its data."""
    names = [f"{path}_mask", f"{path}.mask", f"mask_{path}"]
    names += [path.removesuffix("data") + "mask"] if re.search(r"(^|[/_.])data$", path) else []
    fitting = (name for name in names if name in arrays and arrays[name].shape == arrays[path].shape)
    return next((name for name in fitting if arrays[name].dtype.kind == "b"), None)


def _masked(name: str, array: Stored, mask_name: str, mask: Stored, notes: list[str]) -> Stored:
    """An array with NaN where its mask is true, as in NumPy; or false, if just there it has one value throughout."""
    key = next(array.blocks())
    values, marked = array.read(key), mask.read(key)
    hides = not len(np.unique(values[~marked])) == 1 < len(np.unique(values[marked]))
    notes.append(
        f"{name} is missing where {mask_name} is {str(hides).lower()} (--inputs {mask_name} takes both as they are)."
    )
    dtype = np.result_type(array.dtype, np.float32)

    def read(key: Key) -> np.ndarray:
        return np.where(mask.read(key) == hides, np.nan, array.read(key).astype(dtype))

    return replace(array, dtype=dtype, read=read, marks_missing=True, chunks=None)
