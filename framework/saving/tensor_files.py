"""Named tensors in safetensors files, written by any ranks and read back by any others, row range by row range."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.files import UNFINISHED, DiskFullError, flush_to_disk, sha256_of, writing_to
from data_tools.outputs import Output
from framework.placement.process_group import ProcessGroup
from framework.saving.run_outputs import indexed_checksums

Index = dict[str, Any]  # "files": size and checksum by file; "tensors": [file, first row, last row + 1] for each piece
NamedRows = tuple[str, range, Tensor]  # a tensor's name, some of its rows, and their values


@contextmanager
def shared_draft(output: Output, world: ProcessGroup) -> Iterator[Path]:
    """Yield a model folder that all ranks write into, and that becomes `output` once they have all finished."""
    draft = output.path.with_name(f".{output.path.name}{UNFINISHED}")
    try:
        with writing_to(output.path):
            if world.rank == 0:
                rmtree(draft, ignore_errors=True)
                draft.mkdir(parents=True)
            world.barrier()
            yield draft
    except DiskFullError:
        if world.size == 1:  # or the others would fail first, for want of their folder
            rmtree(draft, ignore_errors=True)
        raise
    world.barrier()
    if world.rank == 0:
        output.publish(draft, indexed_checksums(draft))
    world.barrier()


def host_copies(pieces: Iterable[NamedRows]) -> list[NamedRows]:
    """Copies in the host's memory, which stay as they are while training goes on."""
    return [(name, rows, tensor.detach().to("cpu", copy=True)) for name, rows, tensor in pieces]


def write_own_file(folder: Path, stem: str, pieces: Sequence[NamedRows], world: ProcessGroup) -> Index:
    """Write this rank's `host_copies` to a file of its own, and return that file's index. No other rank takes part."""
    if not pieces:
        return {"files": {}, "tensors": {}}
    path = folder / (f"{stem}.safetensors" if world.size == 1 else f"{stem}-{world.rank:05d}.safetensors")
    try:
        save_file({name: tensor for name, _, tensor in pieces}, path)
    except SafetensorError as error:
        number = re.search(r"os error (\d+)|code: (\d+)", str(error))
        raise OSError(number and int(number[1] or number[2]), str(error), str(path)) from None
    path.chmod(folder.stat().st_mode & 0o666)  # safetensors makes files that only their owner can read
    flush_to_disk(path)
    spans = {name: [[path.name, rows.start, rows.stop]] for name, rows, _ in pieces}
    return {"files": {path.name: _signature(path)}, "tensors": spans}


def joint_index(own: Index, world: ProcessGroup) -> Index:
    """The index of all the ranks' files."""
    index: Index = {"files": {}, "tensors": {}}
    for theirs in world.all_gather_object(own):
        index["files"] |= theirs["files"]
        for name, spans in theirs["tensors"].items():
            index["tensors"].setdefault(name, []).extend(spans)
    return index


class TensorFiles:
    """Reads the files of an index. The ranks share the work of checking them, and all raise if one is damaged."""

    def __init__(self, folder: Path, index: Index, world: ProcessGroup) -> None:
        self._folder = folder
        self._tensors = index["tensors"]
        self.fingerprint = hashlib.sha256(json.dumps(index["files"], sort_keys=True).encode()).hexdigest()[:16]
        self._handles: dict[str, Any] = {}
        named = {file for spans in self._tensors.values() for file, _, _ in spans}
        if strange := [file for file in named if not re.fullmatch(r"[\w-]+\.safetensors", file)]:
            raise OpmixError(f"{folder} names the file {strange[0]!r}, which is not one of its own safetensors files.")
        paths = {file: folder / file for file in sorted(named)[world.rank :: world.size]}
        found = {file: _signature(path) for file, path in paths.items() if path.is_file()}
        damaged = [file for file in paths if file not in found or found[file] != index["files"].get(file)]
        if damaged := [file for files in world.all_gather_object(damaged) for file in files]:
            raise OpmixError(f"{folder / damaged[0]} is missing, or fails its checksum.")
        self.size: int = sum(index["files"][file]["size"] for file in named)  # in bytes

    def names_under(self, prefix: str) -> list[str]:
        """The names of the tensors that start with `prefix`."""
        return [name for name in self._tensors if name.startswith(prefix)]

    def read(self, name: str, rows: range) -> Tensor:
        """Some rows of a tensor, from whichever files hold them."""
        parts = []
        covered = 0
        for file, start, stop in sorted(self._tensors.get(name, ()), key=lambda span: span[1]):
            first, last = max(start, rows.start), min(stop, rows.stop)
            if first < last:
                stored = self._stored(file, name)
                parts.append(stored[first - start : last - start] if stored.get_shape() else stored[...])
                covered += last - first
        if covered != len(rows):
            raise OpmixError(f"{self._folder} does not hold all of {name}, so it is not a save of this model.")
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _stored(self, file: str, name: str) -> Any:
        try:
            if file not in self._handles:
                self._handles[file] = safe_open(self._folder / file, "pt")
            return self._handles[file].get_slice(name)
        except SafetensorError as error:
            raise OpmixError(f"{self._folder / file} is damaged ({error}).") from None


def _signature(path: Path) -> dict[str, Any]:
    return {"size": path.stat().st_size, "sha256": sha256_of(path)}
