"""MeshGraphNets' TFRecord files: one record for each trajectory, described by the meta.json beside them."""

import functools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.files import read_json
from data_tools.importers.containers.archive import Key, Stored
from data_tools.importers.file import File
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Labelled, Recording, fields_of, split_named
from data_tools.importers.scattered import mesh_of

NAME = "MeshGraphNets"
_MESH = ("mesh_pos", "cells")


def recognises(file: File) -> bool:
    """Whether the file starts as a TFRecord does: with a record's length, and that length's checksum."""
    return file.head[5:8] == bytes(3) and file.head[12:13] == b"\n" and _checksum(file.head[:8]) == file.head[8:12]


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording with a trajectory for each record. All must share one mesh."""
    path = file.path
    meta_path = path.with_name("meta.json")
    if not meta_path.is_file():
        raise OpmixError(f"{path} is a TFRecord file, and needs the meta.json that describes it in the same folder.")
    meta = read_json(meta_path)
    features = meta["features"]
    for name in _MESH:
        if features.get(name, {}).get("type") != "static":
            raise OpmixError(f"{meta_path}: {name} is not static, and a dataset has one mesh for all times.")
    records = _Records(path, features)
    recording = Recording(path, [], mesh=records.mesh, dt=meta.get("dt") or None, split=split_named(path.stem))
    for name in meta.get("field_names", features):
        if name in _MESH:
            continue
        first = records.arrays(0).get(name)
        if first is None or first.shape[1] != len(records.mesh.positions):
            recording.notes.append(f"{name} is not on the points, and is left out.")
            continue
        shape = (len(records.spans), *first.shape)
        stored = Stored(shape, first.dtype, functools.partial(records.read, name), outermost=None)
        array = Labelled(path, name, stored, (SAMPLE, TIME, POINT, FIELD))
        role = "field" if len(first) > 1 else "input"
        recording.fields += fields_of(array, role, "xyz"[: array.components] if array.components <= 3 else ())
    if recording.dt and options.dt is None:
        doubt = "may be the solver's and not the frames'"
        recording.notes.append(f"The time step is that of meta.json, which {doubt} (--dt).")
    return [recording]


class _Records:
    """The records of a TFRecord file, each decoded into arrays (time, point, component) when it is asked for."""

    def __init__(self, path: Path, features: dict[str, Any]) -> None:
        self._path = path
        self._features = features
        self.spans: list[tuple[int, int]] = []  # each record's offset and length
        size = path.stat().st_size
        position = 0
        while position < size:
            (length,) = struct.unpack("<Q", _read_span(path, position, 8).ljust(8, b"\xff"))
            if position + 16 + length > size:
                raise OpmixError(f"{path} is cut short, within trajectory {len(self.spans)}.")
            self.spans.append((position + 12, length))
            position += 16 + length
        self._mesh_arrays = [self.arrays(0)[name][0] for name in _MESH]
        self.mesh = mesh_of(*self._mesh_arrays)

    def read(self, name: str, key: Key) -> np.ndarray:
        parts = []
        for index in range(len(self.spans))[key[0]]:
            arrays = self.arrays(index)
            if not all(map(np.array_equal, (arrays[part][0] for part in _MESH), self._mesh_arrays)):
                problem = f"trajectory {index} has a mesh of its own, and a dataset has one for all."
                raise OpmixError(f"{self._path}: {problem}")
            parts.append(arrays[name][key[1:]])
        return np.stack(parts)

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def arrays(self, index: int) -> dict[str, np.ndarray]:
        from tfrecord.example_pb2 import Example

        offset, length = self.spans[index]
        stored = _read_span(self._path, offset, length)
        if _checksum(stored) != _read_span(self._path, offset + length, 4):
            raise OpmixError(f"{self._path} is damaged: trajectory {index} fails its checksum.")
        content = Example.FromString(stored).features.feature
        fixed = {name: feature for name, feature in self._features.items() if feature["type"] != "dynamic_varlen"}
        flat = {name: np.frombuffer(b"".join(content[name].bytes_list.value), fixed[name]["dtype"]) for name in fixed}
        return {name: values.reshape(fixed[name]["shape"]) for name, values in flat.items()}


def _checksum(content: bytes) -> bytes:
    from tfrecord.writer import TFRecordWriter

    return TFRecordWriter.masked_crc(content)


def _read_span(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
