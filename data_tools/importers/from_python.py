"""Import from a Python program: an xarray.Dataset, or files."""

import os
from pathlib import Path
from typing import Any

from data_tools.addresses import local_path, without_secrets
from data_tools.errors import OpmixError
from data_tools.format.manifest import Manifest
from data_tools.importers.file import File
from data_tools.importers.importing import ImportRequest, import_files
from data_tools.outputs import Writer


def import_dataset(
    source: Any, path: str | os.PathLike[str], *, family: str | None = None, overwrite: bool = False, **options: Any
) -> list[str]:
    """Do what `opmix import` does, to an `xarray.Dataset` or to files.

    Args:
        source: An `xarray.Dataset` or `DataArray`, which may be lazy; or a path, or a list of paths.
        path: The folder to make, or an address such as `s3://bucket/name`. It must not exist, be empty, or
            hold what the same call made of the same files.
        family: A name for the data. By default it is that of the first file, or else of the folder.
        overwrite: Replace any dataset at `path`. Other files there stay.
        **options: Those of the command, with the same text: `axes="sample,time,x"`, `param="nu=0.1"`, `dt=0.05`,
            `append=True`. One that the command takes several times may be a list.

    Returns:
        The notes on what was assumed, changed or left out. Read them: some are warnings.

    Raises:
        OpmixError: The folder is in use, an option is wrong, or the data can be read in two ways or in none.
    """
    sources: list[Path] | File
    if isinstance(source, str | os.PathLike | list | tuple) and source:
        sources = list(map(local_path, source if isinstance(source, list | tuple) else [source]))
    else:
        sources = file_in_memory(source)
        family = family or Path(without_secrets(os.fspath(path))).resolve().name
    writer = Writer("import_dataset", overwrite, "overwrite=True")
    import_files(ImportRequest.of(sources, path, {"family": family, **options}, writer=writer))
    record = Manifest.read(path).source
    return list(record.get("added", [record])[-1]["notes"])


def file_in_memory(source: Any) -> File:
    """An xarray as a file that the importer reads."""
    import xarray

    from data_tools.importers.containers.xarray_datasets import open_xarray

    if isinstance(source, xarray.DataArray):
        source = source.to_dataset(name=source.name or "u")
    if not isinstance(source, xarray.Dataset):
        found = f"import_dataset takes an xarray.Dataset or paths, and not a {type(source).__name__}."
        raise OpmixError(f"{found} For plain arrays, use write_dataset.")
    file = File(Path("the xarray.Dataset"))
    file.archive = open_xarray(source)
    return file
