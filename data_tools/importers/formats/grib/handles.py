"""Open the fields of a GRIB file in ecCodes, and read their keys."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import eccodes

_Value = TypeVar("_Value", int, float, str)


def handles_in(path: Path, offset: int = 0) -> Generator[Any, None, None]:
    """A handle for each field from a byte on, which lasts until the next. A message of GRIB 2 may hold several."""
    with path.open("rb") as file:
        file.seek(offset)
        while True:
            eccodes.codes_grib_multi_support_on()  # a setting of the whole process, so it is not left on
            try:
                handle = eccodes.codes_grib_new_from_file(file)
            finally:
                eccodes.codes_grib_multi_support_off()
            if handle is None:
                return
            try:
                yield handle
            except BaseException:  # or the rest of this message would be taken for the start of the next file
                eccodes.codes_grib_multi_support_reset_file(file)
                raise
            finally:
                eccodes.codes_release(handle)


@contextmanager
def handle_at(path: Path, offset: int, part: int) -> Iterator[Any]:
    """The handle of one field of the message that begins at a byte."""
    with closing(handles_in(path, offset)) as handles:
        yield next(itertools.islice(handles, part, None))


def get(handle: Any, key: str, default: _Value) -> _Value:
    """The value of a key, in the type of `default`, which stands for a key that the message lacks."""
    return eccodes.codes_get(handle, key, type(default)) if eccodes.codes_is_defined(handle, key) else default
