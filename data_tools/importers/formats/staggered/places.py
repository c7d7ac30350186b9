"""Which dimensions of a file count the centres of cells and which their faces: by names, attributes or coordinates."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.formats.cf import coordinate, meaning_of, sized
from data_tools.importers.formats.staggered.centring import lies_halfway
from data_tools.importers.options import NOT_SPACE, POINT

BEFORE, CENTRE, AFTER = -1, 0, 1  # where point i of a dimension lies beside the centre of cell i
_NAMES = {
    ("x", CENTRE): r"(xi|x)_(rho|v|w)|west_east|xC|x_caa|XC|xh|lonh|x_grid_[TVW]",
    ("y", CENTRE): r"(eta|y)_(rho|u|w)|south_north|yC|y_aca|YC|yh|lath|y_grid_[TUW]",
    ("z", CENTRE): r"s_rho|bottom_top|zC|z_aac|Zmd\d+|zl|z_l|depth[tuv]|nav_lev",
    ("longitude", CENTRE): "λ_caa",
    ("latitude", CENTRE): "φ_aca",
    ("x", BEFORE): r"xi_vert|west_east_stag|xF|x_faa|Xp1|XG|i_g",
    ("y", BEFORE): r"eta_vert|south_north_stag|yF|y_afa|Yp1|YG|j_g",
    ("z", BEFORE): r"s_w|bottom_top_stag|zF|z_aaf|Zp1|Zl|Zld\d+|k_l|k_p1|zi|z_i|depthw",
    ("longitude", BEFORE): "λ_faa",
    ("latitude", BEFORE): "φ_afa",
    ("x", AFTER): r"(xi|x)_(u|psi)|xq|lonq|x_grid_[UF]",
    ("y", AFTER): r"(eta|y)_(v|psi)|yq|latq|y_grid_[VF]",
    ("z", AFTER): "Zu|k_u",
}
_PLAIN_NAMES = {name: axis for axis, names in zip("xyz", ("xXi", "yYj", "zZk"), strict=True) for name in names}
_FACE_SUFFIX = re.compile(r"(.+?)_?(stag(gered)?|faces?|edges?|p1)")
_LIKE_A_FACE = re.compile(r".*(stag|face|edge|half|inter|node|_[uvw]$).*|[xyz][fuvw](_.*)?|ilev|slat|slon")
_VELOCITY = re.compile(r"[uvw](o|bar|vel\w*|[xyz]|_\w+)?|vel(ocity)?_?[uvwxyz]", re.IGNORECASE)
_NORMALS = {"x": "u", "longitude": "u", "y": "v", "latitude": "v", "z": "w"}
_MASK = re.compile(
    r"(wetdry_)?mask_(rho|u|v|psi)|[hH]Fac[CWS]|mask(In)?[CWS]|tmask|wet(_[uvc])?|(inactive|peripheral)_nodes_ccc"
)
_SGRID_PAIR = re.compile(r"([^\s:]+):\s*([^\s(]+)\s*(?:\(padding:\s*(\w+)\))?")
_NEMO_GRID = re.compile(r"grid_?([UVF])(?![A-Za-z])|ocean ([UVF]) grid")


class Place(NamedTuple):
    """Where the points of a dimension lie."""

    axis: str  # such as "x"; or the name of the centres' dimension, if nothing says what it is
    side: int


def is_velocity(name: str) -> bool:
    """Whether an array is named as a component of a velocity."""
    return bool(_VELOCITY.fullmatch(name))


def are_normal_to(axis: str, names: Iterable[str]) -> bool:
    """Whether these arrays are all named as the velocity through the faces along an axis."""
    return {name[:1].lower() for name in names} == {_NORMALS.get(axis)}


def is_mask(name: str) -> bool:
    """Whether an array is named as a model's mask of land or of dry cells."""
    return bool(_MASK.fullmatch(name))


def gridded(archive: Archive) -> dict[str, Stored]:
    """The arrays that have two or more named axes."""
    return {name: array for name, array in archive.arrays.items() if len(array.dimensions or ()) > 1}


def dimensions_of(arrays: Mapping[str, Stored]) -> dict[str, int]:
    """The length of each dimension that some arrays have."""
    return {name: size for array in arrays.values() for name, size in sized(array)}


def places_in(path: Path, archive: Archive) -> dict[str, Place]:
    """The place of each dimension of space. There is none if nothing shows a staggered grid."""
    sizes, used = dimensions_of(archive.arrays), dimensions_of(gridded(archive))
    named = {name: Place(*key) for name in sizes for key, names in _NAMES.items() if re.fullmatch(names, name)}
    places = named | _of_nemo(path, archive, sizes) | _of_comodo(archive, sizes) | _of_sgrid(archive, sizes)
    places |= _by_suffix(archive, used, places)
    places |= _by_coordinates(archive, used, places)
    if not (places.keys() & used.keys() or any(map(is_mask, gridded(archive).keys() - {"wet"}))):
        return {}
    plain = {name: Place(axis, CENTRE) for name in used if (axis := _plain_axis(archive, name, sizes[name]))}
    return plain | places


def _plain_axis(archive: Archive, name: str, size: int) -> str:
    """The axis of space that a dimension's name or coordinate suggests, if any."""
    meaning = meaning_of(archive, name, size)
    if meaning in (*NOT_SPACE, POINT):
        return ""
    letter = re.fullmatch(r"([xyz])[a-z]?(_.*)?", name.lower())
    return _PLAIN_NAMES.get(name) or (
        letter[1] if letter else {"longitude": "x", "latitude": "y"}.get(meaning, meaning)
    )


def _of_nemo(path: Path, archive: Archive, sizes: Mapping[str, int]) -> dict[str, Place]:
    """NEMO names the dimensions x and y on all its grids, and writes a file for each."""
    if not {"x", "y", "time_counter"} <= sizes.keys():
        return {}
    said = " ".join([path.name, *(str(archive.root.get(key, "")) for key in ("name", "description", "title"))])
    letters = [name[-1].upper() for name in ("depthu", "depthv") if name in sizes]
    letters += ["".join(found) for found in _NEMO_GRID.findall(said)]
    grid = letters[0] if letters else "T"
    return {"x": Place("x", AFTER * (grid in "UF")), "y": Place("y", AFTER * (grid in "VF"))}


def _of_comodo(archive: Archive, sizes: Mapping[str, int]) -> dict[str, Place]:
    """The places that the attributes `axis` and `c_grid_axis_shift` of the coordinates give."""
    attrs = {name: values.attrs for name in sizes if (values := coordinate(archive, name))}
    shifts = {name: float(own.get("c_grid_axis_shift", 0)) for name, own in attrs.items()}
    if not any(shifts.values()):
        return {}
    axes = {name: str(own.get("axis")).lower() for name, own in attrs.items()}
    sides = {name: (shift > 0) - (shift < 0) for name, shift in shifts.items()}
    return {name: Place(axis, sides[name]) for name, axis in axes.items() if axis in ("x", "y", "z")}


def _of_sgrid(archive: Archive, sizes: Mapping[str, int]) -> dict[str, Place]:
    """The places that an SGRID topology gives. What it calls a face is a cell, and its nodes bound those."""
    places: dict[str, Place] = {}
    for attrs in (array.attrs for array in archive.arrays.values() if array.attrs.get("cf_role") == "grid_topology"):
        axes = dict(zip(str(attrs.get("node_dimensions", "")).split(), "xyz", strict=False))
        keys = [key for key in attrs if key.endswith("_dimensions")]
        pairs = [(key, *pair) for key in keys for pair in _SGRID_PAIR.findall(str(attrs[key]))]
        axes |= {node: "z" for key, _, node, _ in pairs if key == "vertical_dimensions"}
        # Padding at the low end puts a cell before the first node.
        sides = {node: AFTER if padding in ("low", "both") else BEFORE for _, _, node, padding in pairs if padding}
        places |= {node: Place(axis, sides.get(node, BEFORE)) for node, axis in axes.items()}
        for _, name, node, padding in (pair for pair in pairs if pair[2] in axes):
            places[name] = Place(axes[node], CENTRE) if padding else places[node]
    return {name: place for name, place in places.items() if name in sizes}


def _pair(archive: Archive, centre: str, face: str, size: int, known: Mapping[str, Place]) -> dict[str, Place]:
    axis = known[centre].axis if centre in known else _plain_axis(archive, centre, size) or centre
    return {centre: Place(axis, CENTRE), face: Place(axis, BEFORE)}


def _by_suffix(archive: Archive, sizes: Mapping[str, int], known: Mapping[str, Place]) -> dict[str, Place]:
    """The pairs such as x and x_face, of which the second has one point more."""
    places: dict[str, Place] = {}
    for name, size in sizes.items():
        if name not in known and (found := _FACE_SUFFIX.fullmatch(name)) and sizes.get(found[1]) == size - 1:
            places |= _pair(archive, found[1], name, size - 1, known)
    return places


def _by_coordinates(archive: Archive, sizes: Mapping[str, int], known: Mapping[str, Place]) -> dict[str, Place]:
    """The pairs of dimensions that no array has both of, and whose points lie halfway between each other's."""
    users = {name: {key for key, a in gridded(archive).items() if name in (a.dimensions or ())} for name in sizes}

    def likeness_to_a_face(name: str) -> tuple[bool, bool, bool, int]:
        own, axis = users[name], _plain_axis(archive, name, sizes[name])
        is_named = bool(_LIKE_A_FACE.fullmatch(name.lower()))
        return is_named, all(map(is_velocity, own)), are_normal_to(axis, own), sizes[name]

    places: dict[str, Place] = {}
    for centre, face in itertools.combinations(sorted(sizes, key=likeness_to_a_face), 2):
        if face in known or face in places or users[centre] & users[face] or abs(sizes[centre] - sizes[face]) > 1:
            continue
        if {**known, **places}.get(centre, Place("", CENTRE)).side:
            continue
        meanings = {meaning_of(archive, name, sizes[name]) for name in (centre, face)} - {""}
        letters = {_plain_axis(archive, name, sizes[name]) for name in (centre, face)} - {""}
        centres, faces = coordinate(archive, centre), coordinate(archive, face)
        may_be_one_axis = len(letters) <= 1 and not meanings & {*NOT_SPACE, POINT}
        if may_be_one_axis and centres and faces and lies_halfway(centres.numbers(), faces.numbers()):
            places |= _pair(archive, centre, face, sizes[centre], known)
    return places
