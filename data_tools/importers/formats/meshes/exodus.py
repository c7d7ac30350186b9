"""Exodus II, with all its times: one file, MOOSE's series of them, or the pieces that a parallel run wrote."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.simplices import Cells, by_size
from data_tools.importers.containers.archive import Archive, Key, Stored, abridged
from data_tools.importers.file import File, exodus_pieces, reading
from data_tools.importers.formats.meshes.frames import no_fields, note_other_place, takes_cells
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, POINT, TIME, ImportOptions
from data_tools.importers.recording import Recording, fields_of, group_by, vector_fields_of
from data_tools.importers.scattered import mesh_at_centres, mesh_of_cells

NAME = "Exodus II"
_SHAPES = {"TRI": "triangle", "QUA": "quad", "TET": "tetra", "PYR": "pyramid", "WED": "wedge", "HEX": "hexahedron"}
_SHAPES |= dict.fromkeys(("BAR", "BEA", "TRU", "EDG", "ROD"), "line")
_SHELLS = {2: "line", 3: "triangle", 6: "triangle"}  # by their number of nodes; others are quads
_OTHER_PLACES = {"nset": "node sets", "sset": "side sets", "edge": "edges", "face": "faces"}
_OTHER_PLACES |= {"eset": "edge sets", "fset": "face sets", "elset": "element sets"}
_ATTRIBUTES = re.compile(r"n?attrib\d*")
_IN_SERIES = re.compile(r"(-s\.?\d+)?(\.\d+\.\d+)?$")


@dataclass(frozen=True)
class _Piece:
    """One file, which may be all there is."""

    path: Path
    archive: Archive
    names: dict[str, list[str]]  # of the variables, by their place: nod, elem, glo and so on

    @property
    def points(self) -> np.ndarray:
        arrays = self.archive.arrays
        if "coord" in arrays:
            return arrays["coord"].whole().T
        return np.stack([arrays[f"coord{axis}"].whole() for axis in "xyz" if f"coord{axis}" in arrays], axis=1)

    def numbers(self, kind: str) -> np.ndarray:
        """The number in the whole mesh of each of its nodes, or elements."""
        if f"{kind}_num_map" not in self.archive.arrays:
            raise OpmixError(
                f"{self.path} has no {kind}_num_map, by which pieces are joined. Join them with SEACAS's epu."
            )
        return self.archive.arrays[f"{kind}_num_map"].whole().astype(np.int64)


class _Source(NamedTuple):
    """An array (time, entry, …) of one file, and the point of the whole mesh at which each entry lies."""

    values: Stored
    places: np.ndarray


class _Group(NamedTuple):
    """Those elements of one block of one piece that have the same number of nodes."""

    piece: int
    block: int
    block_size: int
    rows: np.ndarray  # in the block
    numbers: np.ndarray  # in the whole mesh
    cells: Cells


def recognises(file: File) -> bool:
    """Whether the file is NetCDF with Exodus's coordinates."""
    arrays = file.archive.arrays
    return any(name in arrays and "num_nodes" in (arrays[name].dimensions or ()) for name in ("coord", "coordx"))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """One recording of the variables on the nodes; or of those on the elements, if --fields names only those."""
    path = file.path
    pieces = _pieces(file)
    names = pieces[0].names
    points, nodes = _nodes(pieces)
    blocks, elements = _elements(pieces, nodes)
    on_nodes = {name: _on_nodes(pieces, nodes, number) for number, name in enumerate(names.get("nod", ()), 1)}
    on_cells = {
        f"cell_{name}" if name in on_nodes else name: _on_elements(pieces, elements, number)
        for number, name in enumerate(names.get("elem", ()), 1)
    }
    times = _times(pieces)
    if not (any(on_nodes.values()) or any(on_cells.values())):
        raise no_fields(path, len(points))
    recording = Recording(path, [], times=times, is_frame=len(times) == 1, run=_run_of(path))
    if "meshio" in str(file.archive.root.get("title")):  # which writes 0 for any time
        recording.times = None
    is_on_cells = takes_cells(path, on_nodes, on_cells, options)
    note_other_place(recording, on_nodes if is_on_cells else [name for name in on_cells if on_cells[name]], is_on_cells)
    recording.mesh = mesh_at_centres(points, blocks, blocks, None) if is_on_cells else mesh_of_cells(points, blocks)
    for name, sources in (on_cells if is_on_cells else on_nodes).items():
        if sources:
            stored = _gathered(sources, len(times), len(recording.mesh.positions))
            axes = (TIME, POINT, *[FIELD] * (stored.ndim - 2))
            recording.fields += vector_fields_of(Labelled(path, name, stored, axes), "field")
    taken = {field.name for field in recording.fields} | on_nodes.keys() | on_cells.keys()
    for number, name in enumerate(names.get("glo", ()) if "vals_glo_var" in file.archive.arrays else ()):
        stored = file.archive.arrays["vals_glo_var"].cut(0, 0, len(times)).cut(1, number, number + 1)
        array = Labelled(path, f"global_{name}" if name in taken else name, stored, (TIME, FIELD), (POINT,))
        recording.fields += fields_of(array, "spare")
    recording.notes += _notes(pieces, [name for name, sources in on_cells.items() if not sources])
    return [recording]


def _pieces(file: File) -> list[_Piece]:
    """The file; or, if it is the first piece of a parallel run, all the pieces."""
    import netCDF4

    paths = exodus_pieces(file.path)
    if lacking := [path.name for path in paths if not path.is_file()]:
        found = f"{file.path} is one of {len(paths)} pieces of a mesh, and {abridged(lacking, 4)} is not beside it."
        raise OpmixError(f"{found} Copy them all into one folder.")
    if paths[0] != file.path:
        raise OpmixError(f"{file.path} is one of {len(paths)} pieces of a mesh. Name the first, {paths[0].name}.")
    pieces = []
    for path in paths:
        with reading(path):
            archive = file.archive if path == file.path else File(path).archive
            names = {}
            with netCDF4.Dataset(path.resolve()) as dataset:
                dataset.set_auto_chartostring(False)
                for name in archive.not_numbers:
                    if place := re.fullmatch(r"name_(\w+)_var", name):
                        rows = [row.tobytes().partition(b"\0")[0] for row in np.ma.filled(dataset[name][:], b"")]
                        texts = [row.decode(errors="replace").strip() for row in rows]
                        names[place[1]] = [text or f"{place[1]}_var{at}" for at, text in enumerate(texts, 1)]
        archive.not_numbers.clear()  # they are names, and records of the programs that wrote it
        pieces.append(_Piece(path, archive, names))
    return pieces


def _run_of(path: Path) -> str | None:
    """The run of a file, if it is in a series such as out.e, out.e-s002, which a restart or a new mesh goes on with."""
    first = _IN_SERIES.sub("", path.name)
    is_in_series = any(path.parent.glob(f"{glob.escape(first)}-s*"))
    return str(path.parent / first) if is_in_series else None


def _times(pieces: Sequence[_Piece]) -> np.ndarray:
    clocks = [piece.archive.arrays.get("time_whole") for piece in pieces]
    times = [clock.numbers() if clock else np.zeros(0) for clock in clocks]
    for piece, own in zip(pieces, times, strict=True):
        if not np.array_equal(own, times[0], equal_nan=True):
            found = f"{piece.path} has {len(own)} times, which are not the {len(times[0])} of {pieces[0].path.name}."
            raise OpmixError(f"{found} Are they pieces of one run, and did it write them all?")
    return times[0]


def _nodes(pieces: Sequence[_Piece]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The positions of all nodes, and the place among them of each piece's own."""
    points = [piece.points for piece in pieces]
    if len(pieces) == 1:
        return points[0], [np.arange(len(points[0]))]
    numbers = np.concatenate([piece.numbers("node") for piece in pieces])
    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    return np.concatenate(points)[firsts], np.split(places, np.cumsum([len(some) for some in points[:-1]]))


def _elements(pieces: Sequence[_Piece], nodes: Sequence[np.ndarray]) -> tuple[list[Cells], list[dict[int, np.ndarray]]]:
    """The elements of the highest dimension; and for each piece and block, the place among them of each of its own."""
    groups = [
        group for index, piece in enumerate(pieces) for group in _groups(piece, index, nodes[index], len(pieces) > 1)
    ]
    dimension = max((group.cells.dimension for group in groups), default=0)
    highest = (group for group in groups if group.cells.dimension == dimension)
    alike = group_by(highest, lambda group: (group.block, group.cells.shape, group.cells.points.shape[1]))
    blocks: list[Cells] = []
    places: list[dict[int, np.ndarray]] = [{} for _ in pieces]
    count = 0
    for (block, shape, _), same in sorted(alike.items(), key=lambda item: item[0]):
        # A ghost element is in two pieces.
        known, firsts = np.unique(np.concatenate([group.numbers for group in same]), return_index=True)
        blocks.append(Cells(shape, np.concatenate([group.cells.points for group in same])[firsts]))
        for group in same:
            own = places[group.piece].setdefault(block, np.zeros(group.block_size, int))
            own[group.rows] = count + np.searchsorted(known, group.numbers)
        count += len(known)
    return blocks, places


def _groups(piece: _Piece, index: int, nodes: np.ndarray, has_others: bool) -> Iterator[_Group]:
    """The elements of a piece, whose own nodes are `nodes` of the whole mesh."""
    arrays = piece.archive.arrays
    if any(str(array.attrs.get("elem_type")).upper() == "NFACED" for array in arrays.values()):
        raise OpmixError(f"{piece.path} has polyhedral elements, which opmix does not read. Export it as .vtu.")
    numbers = piece.numbers("elem") if has_others else None
    start = 0
    for block in sorted(int(found[1]) for name in arrays if (found := re.fullmatch(r"connect(\d+)", name))):
        parts, order = _block(piece.archive, block)
        ends = np.cumsum([len(cells.points) for cells in parts])
        for cells, rows in zip(parts, np.split(order, ends[:-1]), strict=True):
            own = start + rows if numbers is None else numbers[start + rows]
            yield _Group(index, block, len(order), rows, own, Cells(cells.shape, nodes[cells.points]))
        start += len(order)


def _block(archive: Archive, block: int) -> tuple[list[Cells], np.ndarray]:
    """The elements of a block, and the row that each has in it. Polygons are sorted by their number of corners."""
    array = archive.arrays[f"connect{block}"]
    points = array.whole().astype(np.int64) - 1
    kind = str(array.attrs.get("elem_type", "")).upper()[:3]
    if kind == "NSI":
        return by_size("polygon", archive.arrays[f"ebepecnt{block}"].whole().astype(int), points)
    shape = _SHELLS.get(points.shape[1], "quad") if kind == "SHE" else _SHAPES.get(kind, "other")
    return [Cells(shape, points)], np.arange(len(points))


def _on_nodes(pieces: Sequence[_Piece], nodes: Sequence[np.ndarray], number: int) -> list[_Source]:
    """Where the values of a variable on the nodes are. An old file has all variables in one array."""
    sources = []
    for piece, places in zip(pieces, nodes, strict=True):
        arrays = piece.archive.arrays
        if f"vals_nod_var{number}" in arrays:
            sources.append(_Source(arrays[f"vals_nod_var{number}"], places))
        elif "vals_nod_var" in arrays:
            sources.append(_Source(arrays["vals_nod_var"].cut(1, number - 1, number).first_present(1), places))
    return sources


def _on_elements(pieces: Sequence[_Piece], elements: Sequence[dict[int, np.ndarray]], number: int) -> list[_Source]:
    """Where the values of a variable on the elements are: in those blocks for which the truth table has it."""
    sources = []
    for piece, blocks in zip(pieces, elements, strict=True):
        arrays = piece.archive.arrays
        table = arrays["elem_var_tab"].whole() if "elem_var_tab" in arrays else None
        for block, places in blocks.items():
            name = f"vals_elem_var{number}eb{block}"
            if name in arrays and (table is None or table[block - 1, number - 1] != 0):
                sources.append(_Source(arrays[name], places))
    return sources


def _gathered(sources: Sequence[_Source], frames: int, size: int) -> Stored:
    """One array (time, point, …) of all the sources. It is masked at the points that none has."""
    first = sources[0].values
    is_held = np.zeros(size, bool)
    for source in sources:
        is_held[source.places] = True

    def read_all(key: Key) -> np.ndarray:
        values = np.full((len(range(frames)[key[0]]), size, *first.shape[2:]), np.nan, first.dtype)
        for array, places in sources:
            values[:, places] = array.read((key[0], *[slice(None)] * (array.ndim - 1)))
        return values[:, *key[1:]]

    return Stored((frames, size, *first.shape[2:]), first.dtype, read_all, marks_missing=not is_held.all())


def _notes(pieces: Sequence[_Piece], unplaced: Sequence[str]) -> list[str]:
    """What else there is to say. The `unplaced` variables are on no element of the highest dimension."""
    names = pieces[0].names
    notes = [f"The {len(pieces)} pieces of the mesh are joined by their maps of nodes."] * (len(pieces) > 1)
    others = {f"On the {place}": names.get(kind, []) for kind, place in _OTHER_PLACES.items()}
    others["On no element, or only on those of a lower dimension"] = list(unplaced)
    others["Attributes of nodes or elements"] = list(filter(_ATTRIBUTES.fullmatch, pieces[0].archive.arrays))
    notes += [f"{place}, and left out: {', '.join(some)}." for place, some in others.items() if some]
    if moves := [name for name in names.get("nod", ()) if re.match("dis(p|_?[xyz]$)", name, re.IGNORECASE)]:
        notes.append(f"The points are those of the mesh at rest, and are not moved by {', '.join(moves)}.")
    return notes
