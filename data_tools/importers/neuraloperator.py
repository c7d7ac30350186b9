"""neuraloperator's .pt files: `x` and `y`, with no channel axis, coordinates or time step."""

import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_tools.domain import Axis, Grid
from data_tools.errors import OpmixError, require_choice
from data_tools.importers.options import Contents, ImportOptions
from data_tools.importers.splitting import split_in_order
from data_tools.trajectory import Trajectory

if TYPE_CHECKING:
    from torch import Tensor

NAME = "neuraloperator .pt"
_JUDGED_SAMPLES = 32


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a")) and b".npy" not in head


def read(paths: Sequence[Path], options: ImportOptions) -> Contents:
    if options.fields is not None:
        raise OpmixError("--fields chooses among NetCDF variables; a .pt file has one field. Leave it out.")
    files = [_File(path) for path in paths]
    first = files[0]
    for other in files[1:]:
        if other.layout != first.layout:
            raise OpmixError(
                f"{other.path} holds {other.layout}, but {first.path} holds {first.layout}. Import them apart."
            )
    notes = [first.reading, *(f"{name} is neither a field nor a parameter, and is left out." for name in first.ignored)]
    if options.dt is None:
        notes.append("The file has no time step, so it is taken as 1 (--dt).")
    return Contents(
        _domain(first, options, notes),
        ("u",),
        1.0,
        {split: _trajectories(members) for split, members in _splits(files, options, notes).items()},
        first.frames,
        notes,
        tuple(first.parameters),
        ("input",) if first.is_pair else (),
    )


class _File:
    def __init__(self, path: Path) -> None:
        self.path, tensors = path, _load(path)
        self.x, self.y = tensors.pop("x"), tensors.pop("y")
        self.is_pair = self.x.shape == self.y.shape
        is_series = self.y.ndim > 2 and self.y.shape[:1] + self.y.shape[2:] == self.x.shape
        if not (self.is_pair or is_series) or not 2 <= self.x.ndim <= 4 or not self.y.numel():
            raise OpmixError(
                f"{path} has x {tuple(self.x.shape)} and y {tuple(self.y.shape)}. x must be (sample, *space) with one "
                "to three axes of space, and y either the same or (sample, time, *space)."
            )
        self.starts_with_x = is_series and bool((self.y[:, 0] == self.x).all())
        self.frames = 2 if self.is_pair else self.y.shape[1] + (not self.starts_with_x)
        sizes = (1, len(self.x))
        self.parameters = {name: tensor.flatten() for name, tensor in tensors.items() if tensor.numel() in sizes}
        self.ignored = [name for name in tensors if name not in self.parameters]
        self.layout = f"{self.frames} frames of {tuple(self.x.shape[1:])} with the parameters {sorted(self.parameters)}"

    @property
    def reading(self) -> str:
        if self.is_pair:
            return "x and y are an input and its output: x is the static field `input`, and u goes from zero to y."
        return (
            f"y is (sample, time, *space), and x is {'its first frame' if self.starts_with_x else 'the frame before'}."
        )

    def trajectory(self, index: int) -> Trajectory:
        x, y = _as_array(self.x[index])[None], _as_array(self.y[index])
        params = {name: float(values[index % len(values)]) for name, values in self.parameters.items()}
        if self.is_pair:
            return Trajectory(np.stack([np.zeros_like(y), y])[:, None], params, static=x)
        return Trajectory((y if self.starts_with_x else np.concatenate([x, y]))[:, None], params)


def _load(path: Path) -> dict[str, "Tensor"]:
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise OpmixError(
            f"{path} holds Python objects other than tensors. They could run code, so it is refused."
        ) from None
    except (RuntimeError, EOFError, OSError):
        raise OpmixError(f"{path} cannot be read as a .pt file. Is it cut short, or another kind of archive?") from None
    if not isinstance(content, dict) or not all(isinstance(content.get(key), torch.Tensor) for key in "xy"):
        found = f"the entries {list(content)[:8]}" if isinstance(content, dict) else f"a {type(content).__name__}"
        raise OpmixError(f"{path} holds {found}, not neuraloperator's tensors x and y.")
    return {str(name): value.detach() for name, value in content.items() if isinstance(value, torch.Tensor)}


def _as_array(values: "Tensor") -> np.ndarray:
    # Complex values stay so, for the writer to refuse.
    return (values if values.is_complex() else values.double()).numpy()


def _domain(file: _File, options: ImportOptions, notes: list[str]) -> Grid:
    names = "xyz"[: file.x.ndim - 1]
    periodic = options.periodic
    if periodic is None:
        samples = [_as_array(values[:_JUDGED_SAMPLES]) for values in (file.x, file.y)]
        periodic = tuple(name for axis, name in enumerate(names, -len(names)) if all(_wraps(s, axis) for s in samples))
        notes.append(
            f"Periodic axes, judged from whether the values wrap round: {', '.join(periodic) or 'none'} (--periodic)."
        )
    for name in periodic:
        require_choice("--periodic", name, names)
    boundaries = ["periodic" if name in periodic else "open" for name in names]
    return Grid(tuple(map(Axis, names, file.x.shape[1:], [1.0] * len(names), boundaries)))


def _wraps(values: np.ndarray, axis: int) -> bool:
    """The step from the last point to the first is of the size of the steps beside it."""
    before, last, first, after = (values.take(index, axis, mode="wrap") for index in (-2, -1, 0, 1))
    across, beside = np.abs(first - last) ** 2, (np.abs(last - before) ** 2 + np.abs(after - first) ** 2) / 2
    return bool(across.mean() <= 2 * beside.mean())


def _splits(files: Sequence[_File], options: ImportOptions, notes: list[str]) -> dict[str, list[tuple[_File, int]]]:
    tests = [file for file in files if "_test_" in file.path.name]
    shares, splits = dict(options.shares), {}
    if 0 < len(tests) < len(files) and set(shares) - {"id"}:
        notes.append(f"{', '.join(file.path.name for file in tests)} is the id split; the rest is split in order.")
        splits["id"] = [(file, index) for file in tests for index in range(len(file.x))]
        files = [file for file in files if file not in tests]
        shares.pop("id", None)
    else:
        notes.append("The samples are split in their stored order (--split).")
    members = [(file, index) for file in files for index in range(len(file.x))]
    ranges = split_in_order(len(members), shares, "samples")
    return {split: members[span.start : span.stop] for split, span in ranges.items()} | splits


def _trajectories(members: Sequence[tuple[_File, int]]) -> Iterator[Trajectory]:
    return (file.trajectory(index) for file, index in members)
