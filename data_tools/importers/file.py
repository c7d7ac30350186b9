"""A file that was named for import, and the container that its first bytes say it is."""

import functools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from charset_normalizer import from_bytes

from data_tools.errors import OpmixError
from data_tools.importers.containers import saved_arrays, zarr_stores
from data_tools.importers.containers.archive import Archive

_HEAD_BYTES = 2**16
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # of which the first that is valid is taken
_HDF5 = b"\x89HDF\r\n\x1a\n"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into an OpmixError that names it.

    Each library raises different errors for a damaged file, and few of them are documented.
    """
    try:
        yield
    except (OpmixError, PermissionError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise OpmixError(f"{path} cannot be read ({cause}). Is it cut short, or damaged?") from None


class File:
    """A file to import, or a folder that is read as one. Formats recognise it by its `head`, the first 64 KiB."""

    def __init__(self, path: Path, is_named: bool = True, bundles: tuple[object, ...] = ()) -> None:
        self.path = path
        self.is_named = is_named  # by the user, and not just found in a folder
        self.bundles = bundles  # the temporary folders that it was unpacked into, which last as long as it does
        self.head = b""
        if path.is_file():
            with path.open("rb") as file:
                self.head = file.read(_HEAD_BYTES)

    @functools.cached_property
    def head_text(self) -> str:
        """The head as text; empty if the file is not text."""
        return "" if self.archive.kind else _decoded(self.head) or ""

    def text(self) -> str:
        """The whole file as text."""
        if (text := _decoded(self.path.read_bytes())) is None:
            raise OpmixError(f"{self.path} is not valid text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
        return text

    @functools.cached_property
    def archive(self) -> Archive:
        """The named arrays in the file. Of no kind, and empty, if this is no file of named arrays."""
        is_zip = self.head.startswith(b"PK\x03\x04")
        if zarr_stores.is_zarr(self.path):
            return zarr_stores.open_zarr(self.path)
        if self.head.startswith(b"\x93NUMPY"):
            return saved_arrays.open_npy(self.path)
        if is_zip and b".npy" in self.head[:300]:
            return saved_arrays.open_npz(self.path)
        if self.head.startswith(b"\x80\x02\x8a\x0a") or (is_zip and b"data.pkl" in self.head[:300]):
            return saved_arrays.open_torch(self.path)
        is_hdf5 = any(self.head.startswith(_HDF5, start) for start in (0, 512, 1024, 2048, 4096))
        if is_hdf5 or self.head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            from data_tools.importers.containers import hdf5  # slow to import

            return hdf5.open_hdf5(self.path, self.head) if is_hdf5 else hdf5.open_netcdf(self.path)
        if self.head.startswith(b"MATLAB") or self.head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
            return saved_arrays.open_matlab(self.path)
        return Archive("", {})


def _decoded(content: bytes) -> str | None:
    valid = from_bytes(content, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    first = min(valid, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    return None if first is None else str(first).removeprefix("\ufeff")


def require_extra(path: Path, module: str, extra: str) -> None:
    """Refuse a file whose reader is not installed, with the command that installs it."""
    if find_spec(module) is None:
        raise OpmixError(
            f"{path} needs a reader that is not installed. In opmix's folder, run: pip install '.[{extra}]'"
        )


def natural_order(path: Path | str) -> list[str | int]:
    """A sort key under which step_2 comes before step_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]
