"""Values on the nodes, faces or edges of a mesh in NetCDF or Zarr: by UGRID, or as some ocean models write them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.errors import OpmixError
from data_tools.geometry.mesh import Mesh
from data_tools.geometry.simplices import Cells, by_size
from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.file import File
from data_tools.importers.formats import named_axes
from data_tools.importers.formats.cf import GEOGRAPHIC, meaning_of, sized
from data_tools.importers.formats.meshes.frames import no_fields
from data_tools.importers.options import FIELD, POINT, SAMPLE, TIME, ImportOptions, is_among
from data_tools.importers.recording import Recording, group_by
from data_tools.importers.scattered import (
    in_one_row,
    mesh_at_centres,
    mesh_of,
    mesh_of_cells,
    mesh_on_globe,
    on_unit_sphere,
)

NAME = "UGRID"
_PARTS = ("volume", "face", "edge")  # from the highest dimension down
_VOLUMES = {4: "tetra", 5: "pyramid", 6: "wedge", 8: "hexahedron"}
# What the variable of the mesh would say, in the files of models that have none. All count their nodes from 1.
_MODELS = (
    {"node_coordinates": "x y lon lat", "face_node_connectivity": "nv", "face_coordinates": "xc yc lonc latc"},  # FVCOM
    {"node_coordinates": "x y", "face_node_connectivity": "element"},  # ADCIRC
    {  # SCHISM, whose variable is a character
        "node_coordinates": "SCHISM_hgrid_node_x SCHISM_hgrid_node_y",
        "face_node_connectivity": "SCHISM_hgrid_face_nodes",
        "face_coordinates": "SCHISM_hgrid_face_x SCHISM_hgrid_face_y",
        "edge_node_connectivity": "SCHISM_hgrid_edge_nodes",
        "edge_coordinates": "SCHISM_hgrid_edge_x SCHISM_hgrid_edge_y",
    },
    {  # MPAS
        "node_coordinates": "lonVertex latVertex xVertex yVertex",
        "face_node_connectivity": "verticesOnCell",
        "face_coordinates": "lonCell latCell xCell yCell",
        "edge_node_connectivity": "verticesOnEdge",
        "edge_coordinates": "lonEdge latEdge xEdge yEdge",
        "face_sizes": "nEdgesOnCell",
        "angles": "radians",
    },
)
_AXIS_IN_NAME = re.compile(r"(?:.*_)?(x|y|z|lon|lat)(?:gitude|itude)?(?:c|Vertex|Cell|Edge)?", re.IGNORECASE)
_MOST_CORNERS = 12  # of a cell in a table that does not say which way it lies


@dataclass(frozen=True)
class _Topology:
    """One mesh of a file, as the attributes of its variable describe it."""

    path: Path
    archive: Archive
    name: str
    attrs: Mapping[str, Any]

    def named(self, attribute: str) -> dict[str, Stored]:
        """Those of the arrays that an attribute lists that the file has."""
        names = str(self.attrs.get(attribute, "")).split()
        return {name: self.archive.arrays[name] for name in names if name in self.archive.arrays}

    def table(self, part: str) -> Stored | None:
        """The nodes of each face, edge or volume, as (part, node), whichever way the file has them."""
        table = next(iter(self.named(f"{part}_node_connectivity").values()), None)
        if table is None or table.ndim != 2 or not table.dimensions:
            return None
        stated = self.attrs.get(f"{part}_dimension")
        if stated in table.dimensions:
            is_turned = table.dimensions[1] == stated
        else:  # UGRID then has the cells first, but not all files keep to that
            most = 2 if part == "edge" else _MOST_CORNERS if self.name else table.shape[0]
            is_turned = table.shape[0] <= most < table.shape[1]
        return replace(table.transposed(), dimensions=table.dimensions[::-1]) if is_turned else table

    def dimensions(self) -> dict[str, str]:
        """The dimension of the nodes, and of each other part that the mesh has."""
        found = {part: str(self.attrs[f"{part}_dimension"]) for part in _PARTS if f"{part}_dimension" in self.attrs}
        for part in ("node", *_PARTS):
            arrays = [self.table(part), *self.named(f"{part}_coordinates").values()]
            if names := [array.dimensions[0] for array in arrays if array and array.dimensions]:
                found[part] = names[0]
        return found

    def own_arrays(self) -> set[str]:
        """The names of the arrays that describe it, and are no data."""
        listing = [key for key in self.attrs if key.endswith(("_coordinates", "_connectivity", "_sizes", "_type"))]
        names = {name for key in listing for name in self.named(key)}
        bounds = (str(self.archive.arrays[name].attrs.get("bounds")) for name in names)
        return {self.name, *names, *bounds} & self.archive.arrays.keys()

    def cells(self, part: str, nodes: int) -> tuple[list[Cells], np.ndarray]:
        """The faces, edges or volumes, sorted by their number of nodes; and the number that each has in the file."""
        table = self.table(part)
        assert table
        numbers = table.whole().astype(float)
        is_node = numbers >= 0  # not the fill, which is NaN where it is declared
        is_node &= ~np.isin(numbers, np.ravel(table.attrs.get("_FillValue", [])))
        if sizes := self.named(f"{part}_sizes"):
            is_node &= np.arange(table.shape[1]) < next(iter(sizes.values())).whole()[:, None]
        counts_from_one = not self.name or numbers[is_node].max() == nodes
        numbers -= int(np.ravel(table.attrs.get("start_index", counts_from_one))[0])
        is_node &= numbers >= 0
        if numbers[is_node].max() >= nodes:
            problem = f"a {part} has the node {numbers[is_node].max():.0f}, counted from 0, and there are {nodes}."
            raise OpmixError(f"{self.path}: {problem} See the start_index and the _FillValue of its table of nodes.")
        blocks, order = by_size("polygon" if part == "face" else "line", is_node.sum(1), numbers[is_node].astype(int))
        if part == "volume":
            blocks = [Cells(_VOLUMES.get(block.points.shape[1], "polyhedron"), block.points) for block in blocks]
        if blocks[0].points.shape[1] < (2 if part == "edge" else 3):
            raise OpmixError(f"{self.path}: {part} {order[0]} has only {blocks[0].points.shape[1]} node(s).")
        return blocks, order

    def coordinates(self, part: str) -> dict[str, np.ndarray]:
        """Those of x, y, z, lon and lat, in degrees, that the file gives for a part."""
        arrays = self.named(f"{part}_coordinates")
        if moving := [name for name, array in arrays.items() if len(array.long_axes) > 1]:
            raise OpmixError(f"{self.path}: {moving[0]} has more than one axis, and a mesh must not move.")
        axes = {name: _axis_of(name, array) for name, array in arrays.items()}
        if not any(axes.values()):
            axes = dict(zip(arrays, "xyz", strict=False))
        found = {}
        for name, axis in axes.items():
            values = arrays[name].numbers().astype(float)
            units = arrays[name].units or self.attrs.get("angles", "")
            in_radians = axis in ("lon", "lat") and units.startswith("rad")
            if axis and np.isfinite(values).all():
                found[axis] = np.degrees(values) if in_radians else values
        return found


def _axis_of(name: str, array: Stored) -> str:
    """Which of x, y, z, lon and lat an array of coordinates is; empty if it does not say."""
    standard = str(array.attrs.get("standard_name", ""))
    for axis, (short, units) in GEOGRAPHIC.items():
        if standard == axis or re.fullmatch(units, array.units.lower()):
            return short
    found = re.fullmatch("projection_([xy])_coordinate", standard) or _AXIS_IN_NAME.fullmatch(name)
    return found[1].lower() if found else ""


def _topologies(path: Path, archive: Archive) -> Iterator[_Topology]:
    roles = {name: a.attrs.get("cf_role", a.attrs.get("standard_name")) for name, a in archive.arrays.items()}
    described = {name: archive.arrays[name].attrs for name, role in roles.items() if str(role) == "mesh_topology"}
    for name, attrs in described.items():
        yield _Topology(path, archive, name, attrs)
    for attrs in () if described else _MODELS:
        topology = _Topology(path, archive, "", attrs)
        if topology.table("face") and len(topology.named("node_coordinates")) >= 2:
            yield topology


def recognises(file: File) -> bool:
    """Whether the file describes a mesh."""
    return any(topology.dimensions() for topology in _topologies(file.path, file.archive))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """The arrays on one part of one mesh: that which --fields names, or that with the most that vary in time."""
    archive = file.archive
    topologies = list(_topologies(file.path, archive))
    own = {name for topology in topologies for name in topology.own_arrays()}
    places = {axis: (topology, part) for topology in topologies for part, axis in topology.dimensions().items()}
    data = {name: array for name, array in archive.arrays.items() if name not in own and name not in places}
    held = {axis: [name for name, array in data.items() if axis in (array.dimensions or ())] for axis in places}
    named = [*(options.fields or {}).values(), *(options.inputs or {}).values()]

    def has_times(name: str) -> bool:
        return any(meaning_of(archive, *axis) == TIME for axis in sized(data[name]) if axis[0] not in places)

    def merit(axis: str) -> tuple[int, ...]:
        topology, part = places[axis]
        asked = sum(is_among(name, options.fields) + (name in named) for name in held[axis])
        changing = sum(map(has_times, held[axis]))
        is_surface = topology.table("face") is not None
        return asked, bool(held[axis]), bool(changing), part != "edge", is_surface, changing, part == "node"

    if not any(held.values()):
        nodes = (array.size for array in topologies[0].named("node_coordinates").values())
        raise no_fields(file.path, max(nodes, default=0))
    chosen = max(places, key=merit)
    topology, part = places[chosen]
    others = {name: axis for axis in places if axis != chosen for name in held[axis] if name not in held[chosen]}
    if both := [name for name in others if name in named]:
        problem = f"{both[0]} is on the {places[others[both[0]]][1]}s of its mesh, and the fields are on the {part}s."
        raise OpmixError(f"{file.path}: {problem} A dataset has one set of points, so import them apart.")
    # Any other axis of its arrays, such as that of layers, gives a field for each entry.
    further = {axis: meaning_of(archive, axis, size) for name in held[chosen] for axis, size in sized(data[name])}
    meanings = {axis: FIELD for axis, meaning in further.items() if meaning not in (TIME, SAMPLE)} | {chosen: POINT}
    arrays = {name: array for name, array in data.items() if name not in others}
    plain = replace(archive, arrays=arrays, meanings=meanings, mesh=_mesh(topology, part))
    # A model's table of neighbours or weights may be larger than its fields, but is not the main array.
    still = {name: name for name in held[chosen] if not has_times(name)}
    recording, *forcings = named_axes.recordings_of(
        file.path, plain, replace(options, inputs={**still, **(options.inputs or {})})
    )
    if any(name.endswith("flowelem_domain") and np.ptp(array.numbers()) > 0 for name, array in data.items()):
        remedy = "Merge the partitions with dfmoutput mapmerge, unless this file was merged."
        recording.notes.append(f"The faces belong to several partitions, and some may be ghosts. {remedy}")
    for axis, names in group_by(others, others.__getitem__).items():
        where = f"the {places[axis][1]}s" + (f" of {places[axis][0].name}" if len(topologies) > 1 else "")
        recording.notes.append(f"On {where}, and left out: {', '.join(names)} (--fields {names[0]}).")
    if part != "node":
        recording.notes.append(f"The fields are on the {part}s, whose centres are taken as the points.")
    if recording.labels:  # so that a forecast has the mesh too
        described = {
            name: array for name, array in archive.arrays.items() if name in topology.own_arrays() or name == chosen
        }
        recording.labels = replace(recording.labels, coordinates={**recording.labels.coordinates, **described})
    return [recording, *forcings]


def _mesh(topology: _Topology, part: str) -> Mesh:
    """The mesh whose points are a topology's nodes, or the centres of one of its other parts."""
    nodes = topology.coordinates("node")
    is_spherical = str(topology.archive.root.get("on_a_sphere", "")).strip() == "YES"
    plane = [axis for axis in "xyz" if axis in nodes and np.ptp(nodes[axis]) > 0 and not is_spherical]
    axes = ["lon", "lat"] if not plane and {"lon", "lat"} <= nodes.keys() else plane
    highest = next((one for one in _PARTS if topology.table(one)), None)
    if not axes or not highest or (part != "node" and not topology.table(part)):
        lacking = f"{part if highest else 'face'}_node_connectivity" if axes else "node_coordinates"
        return _mesh_without_cells(topology, part, lacking)
    axes = [axis for axis in axes if axis != "z" or highest == "volume"]  # the height of a bed is no position
    count = len(nodes[axes[0]])
    blocks, order = topology.cells(highest, count)
    stated = topology.coordinates(part) if part != "node" else {}
    tables = [np.stack([one[axis] for axis in axes], axis=1) for one in (nodes, stated) if set(axes) <= one.keys()]
    if axes == ["lon", "lat"]:
        tables = np.split(_off_globe(np.concatenate(tables), blocks), [count])[: len(tables)]
    positions = tables[0]
    if part == "node":
        return mesh_of_cells(positions, blocks)
    parts, order = (blocks, order) if part == highest else topology.cells(part, count)
    mesh = mesh_at_centres(positions, blocks, parts, tables[1][order] if len(tables) > 1 else None)
    return Mesh(mesh.positions[np.argsort(order)], order[mesh.cells])


def _mesh_without_cells(topology: _Topology, part: str, lacking: str) -> Mesh:
    """A mesh of a part's own coordinates, in a file that is `lacking` the arrays which an attribute names."""
    own = topology.coordinates(part)
    if {"lon", "lat"} <= own.keys():
        return mesh_on_globe(own["lat"], own["lon"])
    if {"x", "y"} <= own.keys():
        return mesh_of(np.stack([own["x"], own["y"]], axis=1), None)
    problem = f"{topology.name or 'its mesh'} needs its {lacking} ({topology.attrs.get(lacking, 'not named')})"
    raise OpmixError(f"{topology.path}: {problem}, and the file lacks those. Copy them in from the mesh's file.")


def _off_globe(degrees: np.ndarray, blocks: Sequence[Cells]) -> np.ndarray:
    """Longitudes and latitudes on a map, if no cell then reaches across it; and else on the unit sphere."""
    longitudes = in_one_row(degrees[:, 0])
    if all(np.ptp(longitudes[block.points], axis=1).max() < 180 for block in blocks):
        return np.stack([longitudes, degrees[:, 1]], axis=1)
    return on_unit_sphere(degrees[:, 1], degrees[:, 0])
