"""A global latitude-longitude series in NetCDF 3 or 4: one long trajectory, which is split in time."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from data_tools.errors import OpmixError, require_choice
from data_tools.importers.globe import Globe, recognise_globe
from data_tools.importers.options import Contents, ImportOptions
from data_tools.importers.splitting import split_in_order
from data_tools.importers.time_steps import even_step
from data_tools.trajectory import Trajectory

NAME = "global NetCDF"
_GAP = 1  # frames left out between splits
_COORDINATES = {"latitude": ("lat", "degrees_n", "degree_n"), "longitude": ("lon", "degrees_e", "degree_e")}


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith((b"CDF", b"\x89HDF"))


def read(paths: Sequence[Path], options: ImportOptions) -> Contents:
    if len(paths) > 1 or options.periodic is not None:
        raise OpmixError("NetCDF is imported from one file, as a sphere. Give one file, and leave out --periodic.")
    path, file = paths[0], _open(paths[0])
    latitude, longitude = (_coordinate(file, path, name) for name in _COORDINATES)
    globe = recognise_globe(_degrees(latitude), _degrees(longitude), str(path))
    space = (latitude.dimensions[0], longitude.dimensions[0])
    time, variables = _series(file, path, space, options.fields)
    notes, count = list(globe.notes), len(file.dimensions[time])
    clock = file.variables.get(time)
    if options.dt is not None:
        dt, times = options.dt, np.arange(count) * options.dt
    elif clock is None or np.dtype(clock.dtype).kind not in "fiu":
        raise OpmixError(f"{path} has no numbers for its {time} axis. Give the time step with --dt.")
    else:
        times = np.ma.getdata(clock[:])
        dt = even_step(times, str(getattr(clock, "units", "")), str(path), notes)
    spans = split_in_order(count, options.shares, "frames", least=(options.given_frames or 1) + 1, gap=_GAP)
    described = ", ".join(f"{split} {span.start}–{span.stop - 1}" for split, span in spans.items())
    notes.append(f"The series is split in time, with a gap; frames: {described} (--split).")
    splits = {
        split: [Trajectory(cast(np.ndarray, _Frames(path, variables, (time, *space), globe, span)), times=times[span])]
        for split, span in spans.items()
    }
    return Contents(globe.sphere, tuple(v.name for v in variables), dt, splits, min(map(len, spans.values())), notes)


class _Frames:
    """(time, field, latitude, longitude), read from the file as it is sliced. netCDF4 unpacks and masks the values."""

    def __init__(self, path: Path, variables: Sequence[Any], axes: tuple[str, ...], globe: Globe, span: range) -> None:
        self._path, self._variables, self._axes, self._globe, self._span = path, variables, axes, globe, span
        self.shape = (len(span), len(variables), *globe.sphere.shape)

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, frames: slice) -> np.ndarray:
        return np.stack([self._read(variable, self._span[frames]) for variable in self._variables], axis=1)

    def _read(self, variable: Any, frames: range) -> np.ndarray:
        wanted = dict.fromkeys(self._axes, slice(None)) | {self._axes[0]: slice(frames.start, frames.stop)}
        with warnings.catch_warnings(action="ignore"):  # about fill values that do not fit a packed type
            stored = variable[tuple(wanted.get(axis, 0) for axis in variable.dimensions)]
        order = [axis for axis in variable.dimensions if axis in wanted]
        values = np.ma.filled(stored.astype(np.float64), np.nan).transpose([order.index(axis) for axis in self._axes])
        if (missing := ~np.isfinite(values)).any():
            frame = int(np.argmax(missing.any(axis=(1, 2))))
            raise OpmixError(
                f"{self._path}: {variable.name} lacks {missing[frame].sum()} values in frame {frames[frame]}. "
                "Fields with gaps cannot be imported; choose others with --fields."
            )
        return values[:, self._globe.rows][:, :, self._globe.columns]


def _open(path: Path) -> Any:
    import netCDF4

    try:
        file = netCDF4.Dataset(path.resolve())
    except OSError as error:
        raise OpmixError(f"{path} cannot be read as NetCDF ({error.strerror}). Is it cut short?") from None
    # The library reads zeros past the end of a NetCDF-3 file.
    if file.data_model.startswith("NETCDF3"):
        needed = sum(math.prod(variable.shape) * variable.dtype.itemsize for variable in file.variables.values())
        if path.stat().st_size < needed:
            raise OpmixError(
                f"{path} is cut short: its header promises {needed} bytes, and it has {path.stat().st_size}."
            )
    return file


def _coordinate(file: Any, path: Path, name: str) -> Any:
    short, *units = _COORDINATES[name]
    found = [
        variable
        for variable in file.variables.values()
        if variable.ndim == 1
        and (
            variable.name.lower() in (name, short)
            or getattr(variable, "standard_name", "") == name
            or str(getattr(variable, "units", "")).lower().startswith(tuple(units))
        )
    ]
    if not found:
        raise OpmixError(f"{path} has no {name} axis among its variables {list(file.variables)}, so it is no globe.")
    return min(found, key=lambda variable: variable.name.lower() not in (name, short))


def _degrees(variable: Any) -> np.ndarray:
    values = np.ma.getdata(variable[:]).astype(np.float64)
    return np.degrees(values) if str(getattr(variable, "units", "")).startswith("rad") else values


def _series(file: Any, path: Path, space: tuple[str, str], names: Sequence[str] | None) -> tuple[str, list[Any]]:
    """The time axis, and the variables that vary along it, latitude, longitude and nothing else."""
    further = {
        name: [axis for axis, size in zip(v.dimensions, v.shape, strict=True) if size > 1 and axis not in space]
        for name, v in file.variables.items()
        if set(space) <= set(v.dimensions)
    }
    for name in names or ():
        require_choice("--fields", name, further)
    chosen = {name: further[name] for name in names or further if names or further[name]}
    axes = {tuple(axes) for axes in chosen.values()}
    if len(axes) != 1 or len(times := axes.pop()) != 1 or not _is_time(file, times[0]):
        found = "; ".join(f"{name} {file[name].dimensions}" for name in further) or "none"
        raise OpmixError(
            f"{path}: the fields must all vary in time, latitude and longitude, and in nothing else. Its variables on "
            f"the globe are: {found}. Choose among them with --fields."
        )
    return times[0], [file[name] for name in chosen]


def _is_time(file: Any, axis: str) -> bool:
    """As against pressure levels, depths or ensemble members."""
    clock = file.variables.get(axis)
    by_attributes = " since " in str(getattr(clock, "units", "")) or getattr(clock, "axis", "") == "T"
    by_name = axis.lower() == "t" or any(word in axis.lower() for word in ("time", "step", "month", "day", "year"))
    return by_attributes or by_name or file.dimensions[axis].isunlimited()
