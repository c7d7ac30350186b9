"""Join the pieces of one frame: those of a parallel run, the blocks of a multiblock, or Tecplot's zones."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cachetools
import numpy as np
from xxhash import xxh3_128_digest

from data_tools.geometry.simplices import Cells
from data_tools.importers.formats.meshes.mesh_frame import (
    MeshFrame,
    copies_among,
    is_mark,
    unmarked_value,
    without_ghost_cells,
)

_SAME_POINT = 1e-10  # of the diagonal: each process rounds the positions of its own points


def joined(pieces: Sequence[MeshFrame]) -> MeshFrame:
    """One mesh of all the pieces, without their ghost cells. A point that several have takes its owner's values."""
    notes = [note for piece in pieces for note in piece.notes]
    dimension = max(piece.dimension for piece in pieces)
    if lower := [piece for piece in pieces if piece.dimension < dimension]:
        held = ", ".join(dict.fromkeys(name for piece in lower for name in (*piece.point_data, *piece.cell_data)))
        notes.append(
            f"{len(lower)} block(s) of a lower dimension, such as walls, are left out, with: {held or 'no array'}."
        )
    pieces = [without_ghost_cells(piece) for piece in pieces if piece.dimension == dimension]
    sizes = [len(piece.points) for piece in pieces]
    starts = np.cumsum(sizes) - sizes
    cell_counts = [sum(len(block.points) for block in piece.cells) for piece in pieces]
    point_data, lacking = _concatenated([piece.point_data for piece in pieces], sizes)
    cell_data, lacking_on_cells = _concatenated([piece.cell_data for piece in pieces], cell_counts)
    if partial := [*lacking, *lacking_on_cells]:
        notes.append(f"Only in some blocks, and masked in the others: {', '.join(partial)}.")
    blocks = (Cells(b.shape, b.points + at) for piece, at in zip(pieces, starts, strict=True) for b in piece.cells)
    runs = itertools.groupby(blocks, lambda block: (block.shape, block.points.shape[1]))
    whole = replace(
        pieces[0],
        point_data=point_data,
        cell_data=cell_data,
        points=np.concatenate([piece.points for piece in pieces]),
        cells=[Cells(shape, np.concatenate([block.points for block in run])) for (shape, _), run in runs],
        components={name: labels for piece in pieces for name, labels in piece.components.items()},
        notes=notes,
        marks_missing=bool(partial) or any(piece.marks_missing for piece in pieces),
    )
    # Where no two cells share a point, as with discontinuous elements, points that coincide have values of their own.
    is_continuous = sum(block.points.size for block in whole.cells) > len(whole.points)
    return _with_points_merged(whole, lacking) if is_continuous else whole


def _concatenated(
    pieces: Sequence[Mapping[str, np.ndarray]], sizes: Sequence[int]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays of all pieces, with NaN where one lacks an array; and the names of those that some lack."""
    examples = {name: values for piece in pieces for name, values in piece.items()}
    lacking = [name for name in examples if not is_mark(name) and not all(name in piece for piece in pieces)]
    arrays = {}
    for name, example in examples.items():
        filling = unmarked_value(name) if is_mark(name) else np.nan if example.dtype.kind == "f" else 0
        parts = [
            piece[name] if name in piece else np.full((size, *example.shape[1:]), filling, example.dtype)
            for piece, size in zip(pieces, sizes, strict=True)
        ]
        arrays[name] = np.concatenate(parts)
    return arrays, lacking


def _with_points_merged(frame: MeshFrame, lacking: Sequence[str]) -> MeshFrame:
    """The frame with one point in place of those that coincide, and without those of no cell."""
    firsts = _first_at_each_place(frame.points)
    cells = [Cells(block.shape, firsts[block.points]) for block in frame.cells]
    is_used = np.zeros(len(firsts), bool)
    for block in cells:
        is_used[block.points] = True

    def sources(is_poor: np.ndarray) -> np.ndarray:
        """For each place, the first of its points that is not poor, if it has one."""
        good = np.flatnonzero(~is_poor)
        best = np.full(len(firsts), len(firsts))
        np.minimum.at(best, firsts[good], good)
        return np.where(best < len(firsts), best, firsts)

    is_copy = copies_among(frame.point_data, len(firsts))
    owners = sources(is_copy)
    point_data = {name: values[owners] for name, values in frame.point_data.items()}
    for name in lacking:
        values = frame.point_data[name]
        point_data[name] = values[sources(is_copy | np.isnan(values.reshape(len(values), -1)).all(1))]
    return replace(frame, cells=cells, point_data=point_data).with_points(np.flatnonzero(is_used))


@cachetools.cached(cachetools.LRUCache(1), key=lambda points: xxh3_128_digest(points.tobytes()))
def _first_at_each_place(points: np.ndarray) -> np.ndarray:
    """For each point, the number of the first that coincides with it."""
    from scipy.spatial import KDTree

    reach = _SAME_POINT * np.linalg.norm(np.ptp(points, axis=0))
    pairs = KDTree(points, balanced_tree=False).query_pairs(reach, output_type="ndarray")
    firsts = np.arange(len(points))
    np.minimum.at(firsts, pairs[:, 1], pairs[:, 0])
    return firsts
