"""Recognise files by their content, and write what they hold as a dataset."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from data_tools.errors import OpmixError
from data_tools.importers import netcdf, neuraloperator
from data_tools.importers.options import ImportOptions
from data_tools.writing import write_dataset

# Each has NAME, recognises(path, first bytes) and read(paths, options).
FORMATS = (neuraloperator, netcdf)
_MOST_GIVEN_FRAMES = 10


def import_files(paths: Sequence[Path], folder: Path, options: ImportOptions) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise OpmixError("A file is named twice, which would put the same samples in two splits. Name each once.")
    reader, *others = dict.fromkeys(map(_format_of, paths))
    if others:
        raise OpmixError(f"The files are of different formats ({reader.NAME}, {others[0].NAME}). Import them apart.")
    contents = reader.read(paths, options)
    third = min(max(contents.shortest // 3, 1), _MOST_GIVEN_FRAMES)
    write_dataset(
        folder,
        contents.splits,
        family=options.family or paths[0].stem,
        domain=contents.domain,
        fields=contents.fields,
        dt=contents.dt if options.dt is None else options.dt,
        given_frames=third if options.given_frames is None else options.given_frames,
        parameters=contents.parameters,
        static=contents.static,
        source={"format": reader.NAME, "files": [path.name for path in paths], "notes": contents.notes},
    )


def _format_of(path: Path) -> ModuleType:
    if not path.is_file():
        raise OpmixError(f"{path} is a folder: name the files in it." if path.is_dir() else f"There is no file {path}.")
    with path.open("rb") as file:
        head = file.read(256)
    for reader in FORMATS:
        if reader.recognises(path, head):
            return reader
    raise OpmixError(f"{path} is in none of the formats that opmix reads: {', '.join(r.NAME for r in FORMATS)}.")
