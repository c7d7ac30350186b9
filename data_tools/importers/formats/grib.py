"""GRIB 1 and 2, through cfgrib."""

import warnings

from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.named_axes import recording_of
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "GRIB"


def recognises(file: File) -> bool:
    """Whether the file starts with a GRIB message, which a bulletin's short header may precede."""
    start = file.head.find(b"GRIB", 0, 256)
    return start >= 0 and file.head[start + 7 : start + 8] in (b"\x01", b"\x02") and not file.archive.kind


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each set of variables that share their levels and times."""
    require_extra(file.path, "cfgrib", "grib")
    import cfgrib

    from data_tools.importers.containers.xarray_datasets import open_xarray

    # With no index file, since the folder may be read-only; and a damaged message is an error, not a gap.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        datasets = cfgrib.open_datasets(str(file.path), backend_kwargs={"indexpath": "", "errors": "raise"})
    return [recording_of(file.path, open_xarray(dataset, NAME), options) for dataset in datasets]
