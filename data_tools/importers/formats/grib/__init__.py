"""GRIB 1 and 2, through ecCodes. Each message goes by its own grid, level, member, start and period."""

import re
from collections.abc import Sequence

from data_tools.importers.file import File, require_extra
from data_tools.importers.options import ImportOptions
from data_tools.importers.recording import Recording

NAME = "GRIB"
_MESSAGE = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)


def recognises(file: File) -> bool:
    """Whether a GRIB message begins in the file's head. A bulletin's header may precede it."""
    return bool(_MESSAGE.search(file.head)) and not file.archive.kind


def read_together(files: Sequence[File], options: ImportOptions) -> list[Recording]:
    """The recordings of all the GRIB files. Which file a message is in means little, so they are read as one."""
    require_extra(files[0].path, "eccodes", "grib")
    from data_tools.importers.formats.grib.recordings import recordings_of

    paths = [file.path for file in files]
    sets = [[path] for path in paths] if options.join == "samples" else [paths]
    return [recording for some in sets for recording in recordings_of(some, options)]
