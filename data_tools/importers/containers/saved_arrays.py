"""Arrays that NumPy, PyTorch and MATLAB saved. Where they can be, they are mapped from the disk."""

import functools
import math
import pickle
import shutil
import struct
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import BLOCK_BYTES, Archive, Key, Stored, is_numeric, require_size
from data_tools.importers.containers.numpy_dates import counted, is_datetime

_SMALL_BYTES = 2**12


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
        if is_datetime(dtype) and 0 not in shape:
            stream.seek(0)
            return counted(npy.read_array(stream))
        if dtype.hasobject or not is_numeric(dtype) or not math.prod(shape):
            return None
        if member.file_size <= BLOCK_BYTES:

            def read(key: Key) -> np.ndarray:
                with np.load(path, allow_pickle=False) as arrays:
                    return np.asarray(arrays[member.filename][key])

            require_size(label, stream.tell() + math.prod(shape) * dtype.itemsize, member.file_size)
            if len(shape) < 2 and member.file_size <= _SMALL_BYTES:  # a coordinate or a number, which is read often
                stream.seek(0)
                return Stored.of(npy.read_array(stream))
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


def open_torch(path: Path) -> Archive:
    """Index a .pt file that holds a tensor, or tensors and numbers by name. One in an inner dict is OUTER/INNER."""
    tensors, others = _tensors(path)
    if zipfile.is_zipfile(path):
        arrays = {name: Stored.mapped(functools.partial(_mapped_tensor, path, name)) for name in tensors}
    else:  # the old format cannot be mapped
        arrays = {name: Stored.of(_as_array(tensor)) for name, tensor in tensors.items()}
    return Archive(".pt", arrays, not_numbers=others)


def _mapped_tensor(path: Path, name: str) -> np.ndarray:
    return _as_array(_tensors(path)[0][name])


def _as_array(tensor: Any) -> np.ndarray:
    import torch

    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _tensors(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The tensors of a file by name, and the names of all else that it holds."""
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        problem = f"{path} holds Python objects other than tensors."
        raise OpmixError(f"{problem} They could run code, so it is refused.") from None
    if not isinstance(content, dict | torch.Tensor):
        raise OpmixError(f"{path} holds a {type(content).__name__}, not a tensor or tensors by name.")
    tensors, others = {}, []
    waiting = (
        [(str(name), value) for name, value in content.items()] if isinstance(content, dict) else [(path.stem, content)]
    )
    seen = {id(content)}  # a dict may hold itself
    for name, value in waiting:
        if isinstance(value, dict) and id(value) not in seen and _holds_tensors(value):
            seen.add(id(value))
            waiting += [(f"{name}/{key}", inner) for key, inner in value.items()]
        elif isinstance(value, int | float):
            tensors[name] = torch.tensor(value, dtype=torch.float64)
        elif isinstance(value, torch.Tensor) and value.numel():
            tensors[name] = value
        else:
            others.append(name)
    return tensors, others


def _holds_tensors(named: dict[Any, Any]) -> bool:
    """Whether a dict has data, and not just settings."""
    return any(getattr(value, "ndim", 0) for value in named.values())


def open_matlab(path: Path) -> Archive:
    """Index a MATLAB file of version 5. SciPy reads a variable only whole, so just one file's are kept in memory."""
    identity = (path, path.stat().st_mtime_ns)

    def read(name: str, key: Key) -> np.ndarray:
        return np.array(_variables(*identity)[name][key])

    variables = _variables(*identity)
    arrays = {
        name: replace(Stored.of(values), read=functools.partial(read, name))
        for name, values in variables.items()
        if isinstance(values, np.ndarray) and is_numeric(values.dtype) and values.size
    }
    return Archive("MATLAB v5", arrays, not_numbers=[name for name in variables if name not in arrays])


@functools.lru_cache(maxsize=1)
def _variables(path: Path, modified: int) -> dict[str, Any]:
    """The variables of a file, with a struct's members as STRUCT/MEMBER. `modified` only keys the cache."""
    from scipy.io import loadmat

    _variables.cache_clear()  # to free the last file's arrays before this one's are read
    arrays = {}
    waiting = [(name, value) for name, value in loadmat(path, appendmat=False).items() if not name.startswith("__")]
    for name, value in waiting:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:  # a struct
            waiting += [(f"{name}/{member}", value[member].item()) for member in value.dtype.names]
        else:
            arrays[name] = value
    return arrays
