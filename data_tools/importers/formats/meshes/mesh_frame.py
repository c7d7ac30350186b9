"""One frame of values on points and cells, whichever library read it; and the arrays that mark some as no data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from data_tools.geometry.simplices import Cells

_Rule = Callable[[np.ndarray], np.ndarray]
# VTK's bits are 1 for a copy of another process's point or cell, 8 for a cell that finer ones cover, 2 for a hidden
# point, and 32 for a hidden cell. A negative IBLANK marks a point that is interpolated from another block, and valid.
_GHOST_TYPE = "vtkghosttype"
_COPIES: dict[str, _Rule] = {_GHOST_TYPE: lambda marks: marks.astype(int) & (1 | 8) != 0}
_COPIES |= dict.fromkeys(("vtkghostlevels", "avtghostzones", "avtghostnodes"), lambda marks: marks != 0)
_INVALID: dict[str, _Rule] = dict.fromkeys(("vtkvalidpointmask", "iblank", "iblank_cell"), lambda marks: marks == 0)
_HIDDEN_POINTS = _INVALID | {_GHOST_TYPE: lambda marks: marks.astype(int) & 2 != 0}
_HIDDEN_CELLS = _INVALID | {_GHOST_TYPE: lambda marks: marks.astype(int) & 32 != 0}


@dataclass(frozen=True)
class MeshFrame:
    """One frame. It has `points` and `cells`; or, if it is a rectangular grid, `axes`, along which x is quickest."""

    time: float | None
    point_data: Mapping[str, np.ndarray]
    cell_data: Mapping[str, np.ndarray]
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    cells: Sequence[Cells] = ()
    axes: Sequence[np.ndarray] = ()
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # of the whole frame, such as VTK's field data
    components: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the names of those of some arrays
    notes: Sequence[str] = ()
    marks_missing: bool = False  # a NaN in it stands for a value that the file hides or lacks

    @property
    def dimension(self) -> int:
        """The highest dimension of its cells."""
        return max((block.dimension for block in self.cells), default=0)

    def with_cells(self, is_kept: np.ndarray) -> "MeshFrame":
        """The frame with some of its cells, and all its points."""
        masks = np.split(is_kept, np.cumsum([len(block.points) for block in self.cells[:-1]], dtype=int))
        pairs = zip(self.cells, masks, strict=True)
        cells = [Cells(block.shape, block.points[mask]) for block, mask in pairs if mask.any()]
        return replace(self, cells=cells, cell_data=taken(self.cell_data, is_kept))

    def with_points(self, kept: np.ndarray) -> "MeshFrame":
        """The frame with the points of these numbers, among which are all those of its cells."""
        places = np.zeros(len(self.points), np.int64)
        places[kept] = np.arange(len(kept))
        cells = [Cells(block.shape, places[block.points]) for block in self.cells]
        return replace(self, points=self.points[kept], cells=cells, point_data=taken(self.point_data, kept))


def taken(data: Mapping[str, np.ndarray], some: np.ndarray) -> dict[str, np.ndarray]:
    """Some entries of each array."""
    return {name: values[some] for name, values in data.items()}


def is_mark(name: str) -> bool:
    """Whether an array of this name marks points or cells as copies, or as hidden."""
    return name.lower() in _COPIES or name.lower() in _INVALID


def unmarked_value(name: str) -> int:
    """What such an array holds for a point or a cell that is data."""
    return int(name.lower() in _INVALID)


def copies_among(data: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Whether each point or cell is a ghost: a copy of one that another piece owns, which may be out of date."""
    return _marked(data, count, _COPIES)


def _marked(data: Mapping[str, np.ndarray], count: int, rules: Mapping[str, _Rule]) -> np.ndarray:
    is_marked = np.zeros(count, bool)
    for name, marks in data.items():
        if name.lower() in rules and marks.size == count:
            is_marked |= rules[name.lower()](marks.ravel())
    return is_marked


def without_ghost_cells(frame: MeshFrame) -> MeshFrame:
    """A mesh without its ghost cells, and without the points that only they have."""
    is_ghost = copies_among(frame.cell_data, sum(len(block.points) for block in frame.cells))
    if not is_ghost.any():
        return frame
    frame = frame.with_cells(~is_ghost)
    used = np.concatenate([np.empty(0, int), *(block.points.ravel() for block in frame.cells)])
    return frame.with_points(used[np.sort(np.unique(used, return_index=True)[1])])


def without_marks(frame: MeshFrame) -> MeshFrame:
    """The frame without its layers of ghosts, and with NaN at all else that it marks as no data."""
    names = [name for name in (*frame.point_data, *frame.cell_data) if is_mark(name)]
    if not names:
        return frame
    owned = _without_ghost_layers(frame) if frame.axes else without_ghost_cells(frame)
    blocks = [_grid_cells(owned.axes)] if owned.axes else [block.points for block in owned.cells]
    points = int(np.prod([len(axis) for axis in owned.axes])) if owned.axes else len(owned.points)
    cells = sum(map(len, blocks))
    hidden_points = _marked(owned.point_data, points, _HIDDEN_POINTS)
    hidden_cells = _marked(owned.cell_data, cells, _HIDDEN_CELLS) | copies_among(owned.cell_data, cells)
    unseen_points = hidden_points.copy()
    if hidden_cells.any():  # a point is hidden with the last of its cells
        corners = np.concatenate([block.ravel() for block in blocks])
        is_hidden = hidden_cells.repeat(np.concatenate([np.full(len(block), block.shape[1]) for block in blocks]))
        unseen_points[np.setdiff1d(corners[is_hidden], corners[~is_hidden])] = True
    if hidden_points.any() and blocks:  # and a cell with any of its points, as in VTK
        hidden_cells |= np.concatenate([hidden_points[block].any(1) for block in blocks])
    hidden_points = unseen_points | copies_among(owned.point_data, points)
    is_masked = bool(hidden_points.any() or hidden_cells.any())
    # Solvers on meshes write their ghosts' array always, and a NaN of theirs is still a fault.
    may_hide_later = bool(frame.axes) or any(name.lower() in _INVALID for name in names)
    notes = list(frame.notes)
    if is_masked or owned is not frame:
        notes.append(f"What {', '.join(dict.fromkeys(names))} marks as a ghost or as hidden is left out, or masked.")
    return replace(
        owned,
        point_data=_masked(owned.point_data, hidden_points),
        cell_data=_masked(owned.cell_data, hidden_cells),
        notes=notes,
        marks_missing=frame.marks_missing or is_masked or may_hide_later,
    )


def _masked(data: Mapping[str, np.ndarray], is_hidden: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays that are no marks. Those of floats have NaN where they are hidden."""
    kept = {name: values for name, values in data.items() if not is_mark(name)}
    if is_hidden.any():
        kept |= {name: np.where(is_hidden, np.nan, v.T).T for name, v in kept.items() if v.dtype.kind == "f"}
    return kept


def _numbers(shape: Sequence[int]) -> np.ndarray:
    return np.arange(np.prod(shape)).reshape(shape, order="F")


def _grid_cells(axes: Sequence[np.ndarray]) -> np.ndarray:
    """The points of each cell of a grid, (cell, corner)."""
    window = [min(len(axis), 2) for axis in axes]
    corners = np.lib.stride_tricks.sliding_window_view(_numbers([len(axis) for axis in axes]), window)
    return corners.reshape(-1, np.prod(window), order="F")


def _without_ghost_layers(frame: MeshFrame) -> MeshFrame:
    """A grid, cut to the least box that holds all its own points and cells."""
    points = _numbers([len(axis) for axis in frame.axes])
    cells = _numbers([max(len(axis) - 1, 1) for axis in frame.axes])
    own_points = np.nonzero(~copies_among(frame.point_data, points.size)[points])
    own_cells = np.nonzero(~copies_among(frame.cell_data, cells.size)[cells])
    if not (own_points[0].size and own_cells[0].size):
        return frame
    pairs = zip(own_points, own_cells, strict=True)
    box = tuple(slice(max(some.min(), other.min()), min(some.max(), other.max() + 1) + 1) for some, other in pairs)
    if points[box].size == points.size:
        return frame
    within = tuple(slice(span.start, max(span.stop - 1, span.start + 1)) for span in box)
    return replace(
        frame,
        axes=[axis[span] for axis, span in zip(frame.axes, box, strict=True)],
        point_data=taken(frame.point_data, points[box].ravel("F")),
        cell_data=taken(frame.cell_data, cells[within].ravel("F")),
    )
