""".npy and .npz, mapped from the disk."""

import math
import shutil
import struct
import tempfile
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import BLOCK_BYTES, Archive, Key, Stored, is_numeric, require_size


def open_npy(path: Path) -> Archive:
    """Map the one array of a .npy file, under the name of the file."""
    with path.open("rb") as file:
        array = _mapped(file, path, 0, path.stat().st_size, str(path))
    return Archive(".npy", {} if array is None else {path.stem: array})


def open_npz(path: Path) -> Archive:
    """Index the numeric arrays of a .npz file."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        arrays = {member.filename.removesuffix(".npy"): _member(path, archive, member) for member in members}
    numeric = {name: array for name, array in arrays.items() if array is not None}
    return Archive(".npz", numeric, not_numbers=[name for name in arrays if name not in numeric])


def _member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Stored | None:
    """One array of a .npz file. A large one is mapped, from a temporary copy if it is compressed."""
    label = f"{path}: {member.filename}"
    with archive.open(member) as stream:
        shape, _, dtype = _header(stream)
        if dtype.hasobject or not is_numeric(dtype) or not math.prod(shape):
            return None
        if member.file_size <= BLOCK_BYTES:

            def read(key: Key) -> np.ndarray:
                with np.load(path, allow_pickle=False) as arrays:
                    return np.asarray(arrays[member.filename][key])

            require_size(label, stream.tell() + math.prod(shape) * dtype.itemsize, member.file_size)
            return Stored(shape, dtype, read)
        stream.seek(0)
        if member.compress_type != zipfile.ZIP_STORED:
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(stream, copy, 2**22)
            return _mapped(copy, copy, 0, member.file_size, label)
        while stream.read(2**22):  # for zipfile to verify the checksum, which a map would not
            pass
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))  # past the name and the extras
        return _mapped(file, path, start, member.file_size, label)


def _mapped(file: IO[bytes], source: Path | IO[bytes], start: int, size: int, label: str) -> Stored | None:
    """Map the .npy content of `size` bytes at `start` in `source`, which is open as `file`. None if not numeric."""
    file.seek(start)
    shape, is_fortran, dtype = _header(file)
    if dtype.hasobject:
        raise OpmixError(f"{label} holds pickled Python objects. They could run code, so it is refused.")
    if not is_numeric(dtype) or not math.prod(shape):
        return None
    offset = file.tell()
    require_size(label, offset - start + math.prod(shape) * dtype.itemsize, size)
    return Stored.mapped(lambda: np.memmap(source, dtype, "r", offset, shape, "F" if is_fortran else "C"))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """Read a .npy header: the shape, whether the order is Fortran's, and the type."""
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    return npy.read_array_header_2_0(file)
