"""How a sample's frames become bytes that can be read back one frame at a time, and how its mesh does."""

import io
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from safetensors import SafetensorError
from safetensors.numpy import load, save

from data_tools.errors import require_choice
from data_tools.geometry.mesh import Mesh

HALF_PRECISION_ERROR = 2**-13  # at the most, as a share of the range of a field in one frame
_FEWEST_POINTS = 256  # of a field; with fewer, the index of a frame would outweigh what is saved
_GZIP = 31  # zlib's number for that container


@dataclass(frozen=True)
class Storage:
    """The form in which a dataset keeps its frames."""

    precision: str = "float32"  # or "float16", of each field in each frame after it is scaled to lie within ±1
    compress: bool = False  # without loss

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, ("float32", "float16"))

    def on(self, shape: Sequence[int]) -> "Storage":
        """The storage that is used on a domain of this shape."""
        return self if math.prod(shape) >= _FEWEST_POINTS else PLAIN

    def __str__(self) -> str:
        text = self.precision
        if self.precision == "float16":
            text += f", with an error of at most 1/{1 / HALF_PRECISION_ERROR:,.0f} of a field's range in each frame"
        if self.compress:
            text += ", compressed without loss"
        return text


PLAIN = Storage()


class Encoded(NamedTuple):
    """One file of a sample, and the entry of the sample's index by which its frames are found."""

    extension: str
    content: bytes
    entry: dict[str, Any]  # its `offset` counts from the start of `content`


def encode(frames: np.ndarray, storage: Storage) -> Encoded:
    """Store float32 (time, field, *space) as a .npy file, which WebDataset decodes.

    A compressed file has one gzip member for each frame. In it, all the values' first bytes come first, then their
    second bytes, and so on, since the signs and exponents of a smooth field are alike.
    """
    extension = "npy"
    entry: dict[str, Any] = {}
    if storage.precision == "float16":
        frames, entry = _as_half(frames)
    if storage.compress:
        frames = np.ascontiguousarray(np.moveaxis(frames[..., None].view(np.uint8), -1, 1))
        extension = "planes.npy.gz"
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(frames))
    pieces: list[Any] = [header.getvalue(), *frames.reshape(len(frames), -1).view(np.uint8)]
    if storage.compress:
        pieces = list(map(_gzipped, pieces))
        entry["sizes"] = list(map(len, pieces[1:]))
    entry |= {"offset": len(pieces[0]), "crc32": list(map(isal_zlib.crc32, pieces[1:]))}
    prefix = "half." if storage.precision == "float16" else ""
    return Encoded(prefix + extension, b"".join(pieces), entry)


def _as_half(frames: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The frames as centre + scale × float16. Plain float16 would end at 65,504, and step by 0.25 at 300."""
    rows = frames.reshape(*frames.shape[:2], -1)
    low, high = (np.nan_to_num(end.reduce(rows, axis=2)) / 2 for end in (np.fmin, np.fmax))
    centres, scales = high + low, high - low
    scaled = (rows - centres[..., None]) / np.where(scales, scales, 1)[..., None]
    return scaled.astype(np.float16).reshape(frames.shape), {"centres": centres.tolist(), "scales": scales.tolist()}


def in_half_precision(frames: np.ndarray) -> np.ndarray:
    """The float32 frames that a dataset in half precision gives back for these."""
    halves, entry = _as_half(frames)
    return decode(halves.tobytes(), entry, slice(0, len(frames)), frames.shape[1:])


def _gzipped(content: Any) -> bytes:
    # Searching for repeats other than runs takes three times as long, and finds few among floats.
    # ISA-L is quicker than zlib, but its bytes depend on the processor.
    compressor = zlib.compressobj(1, wbits=_GZIP, strategy=zlib.Z_RLE)
    return compressor.compress(content) + compressor.flush()


def frame_sizes(entry: Mapping[str, Any], shape: Sequence[int]) -> Sequence[int]:
    """The stored bytes of each frame of an index entry, if a frame is (field, *space) of this shape."""
    value_bytes = 2 if "scales" in entry else 4
    return entry.get("sizes") or [value_bytes * math.prod(shape)] * len(entry["crc32"])


def decode(stored: bytes, entry: Mapping[str, Any], frames: slice, shape: Sequence[int]) -> np.ndarray:
    """Some frames of an index entry as float32, from their bytes. The result may be read-only."""
    dtype = np.dtype("<f2" if "scales" in entry else "<f4")
    if "sizes" in entry:
        values = _decompressed(memoryview(stored), entry["sizes"][frames], math.prod(shape), dtype)
    else:
        values = np.frombuffer(stored, dtype)
    values = values.reshape(frames.stop - frames.start, shape[0], math.prod(shape[1:]))
    if "scales" in entry:
        values = values * np.array(entry["scales"][frames], np.float32)[..., None]
        values += np.array(entry["centres"][frames], np.float32)[..., None]
    return values.reshape(-1, *shape)


def _decompressed(stored: memoryview, sizes: Sequence[int], count: int, dtype: np.dtype[Any]) -> np.ndarray:
    values = np.empty((len(sizes), count, dtype.itemsize), np.uint8)
    for frame, size in zip(values, sizes, strict=True):
        planes = isal_zlib.decompressobj(_GZIP).decompress(stored[:size], frame.nbytes)  # no more than is expected
        for byte, plane in enumerate(np.frombuffer(planes, np.uint8).reshape(dtype.itemsize, count)):
            frame[:, byte] = plane
        stored = stored[size:]
    return values.view(dtype)


def encode_mesh(mesh: Mesh) -> bytes:
    """A safetensors file of the mesh and of all the eigenmodes that a model or a loss may take."""
    from data_tools.geometry.finite_elements import MOST_MODES, eigenmodes  # imports SciPy

    values, vectors = eigenmodes(mesh, min(MOST_MODES, int(np.count_nonzero(mesh.area_shares()))))
    arrays = {"positions": mesh.positions, "cells": mesh.cells, "eigenvalues": values}
    arrays["eigenvectors"] = vectors.astype(np.float32)
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def decode_mesh(stored: bytes) -> Mesh:
    """Read what `encode_mesh` wrote."""
    try:
        arrays = load(stored)
    except SafetensorError as error:
        raise ValueError(error) from None
    mesh = Mesh(arrays["positions"], arrays["cells"])
    if arrays["eigenvectors"].shape != (*mesh.shape, len(arrays["eigenvalues"])):
        raise ValueError("its eigenvectors do not fit its mesh")
    mesh.stored_modes = arrays["eigenvalues"], arrays["eigenvectors"]
    return mesh
