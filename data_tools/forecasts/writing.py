"""Write a forecast in the format that its path's suffix names. It appears whole or not at all."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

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


@contextmanager
def forecast_file(
    path: Path, writer: Writer, contents: Contents, layout: Layout, origin: Mapping[str, str]
) -> Iterator[Callable[[int, int, np.ndarray, int], None]]:
    """Create a file for a forecast, with the `origin` among its attributes. It appears at `path` when the block ends.

    Yields `write(first sample, first frame, values, member)`, for values of shape (sample, time, field, *space).
    """
    if path.suffix.lower() == _SERIES:
        if layout.member:
            raise OpmixError(f"{path} can show one forecast, and not an ensemble. Write .nc, .h5 or .zarr.")
        with vtk_series(path, writer, contents, {"forecast_by": _MAKER}) as write_frames:
            yield lambda _, frame, values, __: write_frames(frame, values[0])
        return
    mark = "source" if str(layout.attrs.get("source", _MAKER)) == _MAKER else "forecast_by"  # the input's source stays
    layout = replace(layout, attrs={**layout.attrs, mark: _MAKER, **origin})
    with Output(path, writer).writing_alone() as draft, _CREATORS[path.suffix.lower()](draft, layout) as file:

        def write(sample: int, frame: int, values: np.ndarray, member: int) -> None:
            for name, index, part in layout.pieces(sample, frame, values, member):
                file[name][index] = part

        yield write
