"""Write a forecast in the format that its path's suffix names. It appears whole or not at all."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.forecasts.array_files import hdf5_file, netcdf_file, zarr_store
from data_tools.forecasts.layout import Contents, Layout
from data_tools.forecasts.vtk_series import frames_output, vtk_series
from data_tools.outputs import Output, Writer

_MAKER = "opmix predict"
_CREATORS = {".h5": hdf5_file, ".hdf5": hdf5_file, ".nc": netcdf_file, ".nc4": netcdf_file, ".zarr": zarr_store}
_SERIES = ".pvd"


def forecast_outputs(path: Path, writer: Writer) -> list[Output]:
    """All that a forecast at `path` consists of. An unknown suffix is refused."""
    suffix = path.suffix.lower()
    if suffix not in (*_CREATORS, _SERIES):
        raise OpmixError(f"{path} must end in .h5 or .hdf5 for HDF5, .nc for NetCDF, .zarr, or .pvd for ParaView.")
    return [Output(path, writer), frames_output(path, writer)] if suffix == _SERIES else [Output(path, writer)]


class ForecastFile(NamedTuple):
    """An open file, in which a forecast is written a piece at a time."""

    # Takes the first sample and frame, values (sample, time, field, *space), errors (sample, time, field), the
    # contents' series (sample, time, series) and a member.
    write: Callable[[int, int, np.ndarray, np.ndarray, np.ndarray, int], None]
    finish: Callable[[np.ndarray], None]  # takes the good frames of each sample


@contextmanager
def forecast_file(
    path: Path, writer: Writer, contents: Contents, layout: Layout, origin: Mapping[str, str]
) -> Iterator[ForecastFile]:
    """Create a file for a forecast, with the `origin` among its attributes. It appears when the block ends."""
    if path.suffix.lower() == _SERIES:
        if layout.member:
            raise OpmixError(f"{path} can show one forecast, and not an ensemble. Write .nc, .h5 or .zarr.")
        attrs = {"forecast_by": _MAKER}
        with vtk_series(path, writer, contents, attrs) as write_frames:
            yield ForecastFile(
                lambda _, frame, values, error, series, __: write_frames(
                    frame, values[0].astype(contents.dtype), np.hstack([error[0], series[0]])
                ),
                lambda good_for: attrs.update(good_for=str(good_for[0])),
            )
        return
    mark = "source" if str(layout.attrs.get("source", _MAKER)) == _MAKER else "forecast_by"  # the input's source stays
    layout = replace(layout, attrs={**layout.attrs, mark: _MAKER, **origin}, dtype=contents.dtype)
    with Output(path, writer).writing_alone() as draft, _CREATORS[path.suffix.lower()](draft, layout) as file:

        def write(
            sample: int, frame: int, values: np.ndarray, error: np.ndarray, series: np.ndarray, member: int
        ) -> None:
            for name, index, part in itertools.chain(
                layout.pieces(sample, frame, values, member),
                layout.series_pieces(layout.errors, sample, frame, error, member),
                layout.series_pieces(layout.series, sample, frame, series, member),
            ):
                file[name][index or ...] = part

        def finish(good_for: np.ndarray) -> None:
            file[layout.good_for][...] = good_for.reshape(file[layout.good_for].shape)

        yield ForecastFile(write, finish)
