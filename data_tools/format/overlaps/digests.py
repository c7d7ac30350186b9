"""A digest of each frame of a trajectory, which is the same in any file that holds that frame."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_64_intdigest

from data_tools.trajectory import Trajectory

Rounding = Callable[[np.ndarray], np.ndarray]  # of float32 frames, to the precision at which they are compared
_VALUES_AT_ONCE = 2**21
_AT_REST = 4 * np.finfo(np.float32).eps  # of a field's size: a smaller change is rounding
_FIRST_LOOK = 64  # points, which nearly always show that a frame has moved


@dataclass(frozen=True, eq=False)
class Digests:
    """What tells one trajectory's frames from those of others. Each array has an entry for each frame."""

    conditions: int  # a digest of the parameters, the static fields and the mesh
    frame_size: int  # values
    frames: np.ndarray  # uint64, of the fields and the forcing
    moves: np.ndarray  # whether the fields differ from those of the frame before by more than rounding
    is_blank: np.ndarray  # whether each field is the same everywhere, or missing

    def __len__(self) -> int:
        return len(self.frames)

    def cut(self, span: range) -> "Digests":
        """The digests of some consecutive frames."""
        some = slice(span.start, span.stop)
        return replace(self, frames=self.frames[some], moves=self.moves[some], is_blank=self.is_blank[some])

    @property
    def is_telling(self) -> np.ndarray:
        """Which frames an unrelated run could not hold as well: those that are neither blank nor at rest."""
        return self.moves & np.append(self.moves[1:], True) & ~self.is_blank


def concatenated(parts: Sequence[Digests]) -> Digests:
    """The digests of frames that follow each other."""
    return replace(
        parts[0],
        frames=np.concatenate([part.frames for part in parts]),
        moves=np.concatenate([part.moves for part in parts]),
        is_blank=np.concatenate([part.is_blank for part in parts]),
    )


def digests_of(trajectory: Trajectory, rounding: Rounding | None = None, span: range | None = None) -> Digests:
    """Digest a trajectory's frames, or a `span` of them, reading a few at a time."""
    span = span or range(len(trajectory.fields))
    frame_size = math.prod(trajectory.fields.shape[1:])
    conditions = _conditions_of(trajectory)
    count = max(_VALUES_AT_ONCE // frame_size, 1)
    parts = []
    before = None
    for start in span[::count]:
        some = slice(start, min(start + count, span.stop))
        fields = _as_rows(trajectory.fields[some], rounding)
        frames = digest_each(fields)
        if trajectory.forcing is not None:
            frames = digest_each(np.stack([frames, digest_each(_as_rows(trajectory.forcing[some], rounding))], 1))
        low, high = np.fmin.reduce(fields, 2), np.fmax.reduce(fields, 2)
        is_blank = ~(high > low).any(1) if fields.shape[2] > 1 else np.isnan(low).all(1)
        parts.append(Digests(conditions, frame_size, frames, _moves(fields, before, np.fmax(high, -low)), is_blank))
        before = fields[-1]
    return concatenated(parts)


def digest_each(arrays: np.ndarray) -> np.ndarray:
    """A digest of the bytes of each entry along the first axis."""
    return np.fromiter(map(xxh3_64_intdigest, np.ascontiguousarray(arrays)), np.uint64, len(arrays))


def canonical(values: np.ndarray) -> np.ndarray:
    """The values in float32, with one zero and one NaN, so that equal values have equal bytes."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.add(values, np.float32(0), dtype=np.float32, order="C")
    result[np.isnan(result)] = np.nan
    return result


def in_float16(frames: np.ndarray) -> np.ndarray:
    """The rounding for frames of which some copy was saved in float16."""
    with np.errstate(over="ignore"):
        return frames.astype(np.float16)


def spans_of(mask: np.ndarray) -> list[range]:
    """The spans in which a mask is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(itertools.starmap(range, edges.reshape(-1, 2).tolist()))


def _as_rows(frames: np.ndarray, rounding: Rounding | None) -> np.ndarray:
    """Frames (time, field, *space) as they are compared: (time, field, point)."""
    values = canonical(np.asarray(frames))
    if rounding:
        with np.errstate(over="ignore", invalid="ignore"):
            values = canonical(rounding(values))
    return values.reshape(*values.shape[:2], -1)


def _conditions_of(trajectory: Trajectory) -> int:
    """The time step is left out, since a copy may have lost its times."""
    params = sorted((name, f"{value:.7g}") for name, value in trajectory.params.items() if name != "dt")
    static = None if trajectory.static is None else digest_each(canonical(trajectory.static)[None]).tolist()
    return xxh3_64_intdigest(repr((params, static, trajectory.mesh and trajectory.mesh.digest)).encode())


def _moves(fields: np.ndarray, before: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
    """Whether each frame (time, field, point) differs from the one before. `sizes` are its largest magnitudes."""
    slack = _AT_REST * sizes[..., None]
    moves = np.ones(len(fields), bool)
    some = fields[..., :: max(fields.shape[2] // _FIRST_LOOK, 1)]
    with np.errstate(over="ignore", invalid="ignore"):
        moves[1:] = (np.abs(np.diff(some, axis=0)) > slack[1:]).any((1, 2))
        for frame in np.flatnonzero(~moves):
            moves[frame] = (np.abs(fields[frame] - fields[frame - 1]) > slack[frame]).any()
        if before is not None:
            moves[0] = (np.abs(fields[0] - before) > slack[0]).any()
    return moves
