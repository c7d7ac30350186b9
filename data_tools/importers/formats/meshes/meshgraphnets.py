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
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Recording, split_named, vector_fields_of
from data_tools.importers.scattered import mesh_of

NAME = "MeshGraphNets"
_MESH = ("mesh_pos", "cells")
_MESHES_COMPARED = 8


def recognises(file: File) -> bool:
    """Whether the file starts as a TFRecord does: with a record's length, and that length's checksum."""
    return file.head[5:8] == bytes(3) and file.head[12:13] == b"\n" and _checksum(file.head[:8]) == file.head[8:12]


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording with a trajectory for each record; or, if their meshes differ, a recording for each."""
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
    everything = range(len(records.spans))
    groups = [everything] if records.share_a_mesh() else [everything[index : index + 1] for index in everything]
    return [_recording(path, meta, records, some, options) for some in groups]


def _recording(path: Path, meta: dict[str, Any], records: "_Records", some: range, options: ImportOptions) -> Recording:
    """A recording of the records with the numbers `some`, which share a mesh."""
    mesh_arrays = records.mesh_arrays(some[0])
    mesh = mesh_of(*mesh_arrays)
    recording = Recording(path, [], mesh=mesh, dt=meta.get("dt") or None, split=split_named(path.stem))
    for name in meta.get("field_names", meta["features"]):
        if name in _MESH:
            continue
        first = records.arrays(some[0]).get(name)
        if first is None or first.shape[1] != len(mesh.positions):
            recording.notes.append(f"{name} is not on the points, and is left out.")
            continue
        shape = (len(some), *first.shape)
        stored = Stored(shape, first.dtype, functools.partial(records.read, some, mesh_arrays, name), outermost=None)
        array = Labelled(path, name, stored, (SAMPLE, TIME, POINT, FIELD))
        role = "field" if len(first) > 1 else "input"
        recording.fields += vector_fields_of(array, role)
    if recording.dt and options.dt is None:
        doubt = "may be the solver's and not the frames'"
        recording.notes.append(f"The time step is that of meta.json, which {doubt} (--dt).")
    return recording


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

    def mesh_arrays(self, index: int) -> list[np.ndarray]:
        """The positions and the cells of one record."""
        return [self.arrays(index)[name][0].copy() for name in _MESH]

    def share_a_mesh(self) -> bool:
        """Whether all records have one mesh, judged by their lengths and a few of the meshes. `read` checks all."""
        first = self.mesh_arrays(0)
        tried = range(len(self.spans))[:: max(len(self.spans) // _MESHES_COMPARED, 1)]
        are_as_long = len({length for _, length in self.spans}) == 1
        return are_as_long and all(all(map(np.array_equal, self.mesh_arrays(index), first)) for index in tried)

    def read(self, some: range, mesh_arrays: list[np.ndarray], name: str, key: Key) -> np.ndarray:
        """A part of the array `name` of `some` records, each of which must have the mesh `mesh_arrays`."""
        parts = []
        for index in some[key[0]]:
            arrays = self.arrays(index)
            if not all(map(np.array_equal, (arrays[part][0] for part in _MESH), mesh_arrays)):
                problem = f"trajectory {index} has a mesh of its own, though most others share one."
                raise OpmixError(f"{self._path}: {problem}")
            parts.append(arrays[name][key[1:]])
        return np.stack(parts)

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def arrays(self, index: int) -> dict[str, np.ndarray]:
        """Decode one record's arrays of fixed shape, after verifying its checksum."""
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
