"""The domain of imported fields: from the options, else from what the file says, else from its values."""

from dataclasses import dataclass, replace

import numpy as np

from data_tools.errors import OpmixError, require_choice
from data_tools.geometry.boundaries import Ends, halo_width, judged_boundary, repeats_first_point
from data_tools.geometry.domain import SPHERE_GRIDS, Axis, Domain, Grid, Sphere
from data_tools.geometry.sides import boundary_text, may_agree
from data_tools.importers.assembly.halos import halo_note, without_halo, wrapped_span
from data_tools.importers.options import MEANINGS, ImportOptions
from data_tools.importers.recording import Recording
from data_tools.notices import Notices

LAST_POINT = "last_point"  # the kind of the note that one is left out
_JUDGED_VALUES = 2**22
_JUDGED_SAMPLES = 16
_EVEN = 0.02  # of a step: coordinates are often stored rounded
_Points = dict[str, range]  # on each axis, the file's points that are taken, in order


@dataclass(frozen=True)
class Geometry:
    """A dataset's domain, and which of a file's points lie on it."""

    domain: Domain
    points: tuple[range, ...]  # on each axis, the indices of the file's points that make up the domain
    judged: frozenset[str] = frozenset()  # the axes whose boundaries are only a guess from the values
    shortened: frozenset[str] = frozenset()  # and those guessed to be periodic, with a last point that is left out

    def select(self, values: np.ndarray) -> np.ndarray:
        """Take the domain's points from a file's values, (…, *space). An axis of length one stands for all."""
        sizes = values.shape[values.ndim - len(self.points) :]
        spans = [slice(span.start, span.stop if span.stop >= 0 else None, span.step) for span in self.points]
        return values[(..., *(span if size > 1 else slice(1) for span, size in zip(spans, sizes, strict=True)))]


def find_geometry(recording: Recording, options: ImportOptions, notes: Notices, like: Domain | None = None) -> Geometry:
    """The recording's mesh, a sphere if its coordinates cover the globe, or else a plane grid.

    Boundaries that are not stated are those of `like`, the domain of a dataset that is added to.
    """
    space = recording.space
    if recording.mesh is not None:
        _refuse_grid_options(options, "a mesh", "periodic", "boundary", "length", "geometry")
        if options.stride > 1 or options.region:
            raise OpmixError("--region cannot cut a mesh, and --stride cannot thin a mesh. Leave them out.")
        return Geometry(recording.mesh, (range(len(recording.mesh.positions)),))
    if len(space) > 3:
        problem = f"{recording.path} has {len(space)} axes of space, {', '.join(space)}, and the most is 3."
        raise OpmixError(f"{problem} See --axes.")
    coordinates = {name: recording.coordinates[name].astype(float) for name in space if name in recording.coordinates}
    if "longitude" in coordinates:
        coordinates["longitude"] = np.unwrap(coordinates["longitude"], period=360)
    points = {name: _rising(recording, name, coordinates.get(name), size) for name, size in space.items()}
    region = _within_region(points, coordinates, options)
    points |= region
    if options.geometry != "plane" and not region and (globe := _globe(recording, coordinates, points, options, notes)):
        return globe
    known = {axis.name: axis.boundary for axis in like.axes} if isinstance(like, Grid) else {}
    return _plane(recording, coordinates, points, options, notes, known)


def _plane(
    recording: Recording,
    coordinates: dict[str, np.ndarray],
    points: _Points,
    options: ImportOptions,
    notes: Notices,
    known: dict[str, str],
) -> Geometry:
    """The geometry of a plane grid. A boundary that is neither stated nor `known` is judged by the values."""
    space = recording.space
    for name in options.periodic or ():
        require_choice("--periodic", {"lon": "longitude"}.get(name, name), space)
    for name in filter(None, options.boundaries):
        require_choice("--boundary", name if name in space else MEANINGS.get(name, name), space)
    if options.length is not None and len(options.length) not in (1, len(space)):
        raise OpmixError(f"--length has {len(options.length)} values, and there are {len(space)} axes of space.")
    frames = _frames_to_judge(recording)
    axes = []
    kept = []
    judged = {}
    shortened = set()
    for place, (name, span) in enumerate(points.items()):
        if span.step < 0:
            notes.note(f"{name} is turned to run upwards.")
        along = coordinates.get(name)
        lines = [np.moveaxis(values, 2 + place, -1) for values in frames if values.shape[2 + place] > 1]
        lines = [values[..., span] for values in lines]
        if along is not None and (period := wrapped_span(along)):  # which `_rising` has chosen
            notes.note(halo_note(name, period, space[name]))
            wraps = span == period and (options.periodic is None or name in options.periodic)
            stated: str | None = "periodic" if wraps else options.boundary_of(name) or "open"
        elif len(span) < space[name]:
            stated = options.boundary_of(name) or "open"
        else:
            stated = _stated_boundary(recording, name, along, options, known.get(name))
        boundary, halo = _boundary_and_halo(name, stated, None if along is None else along[list(span)], lines, options)
        if stated is None:
            judged[name] = boundary
        length = options.length[place % len(options.length)] if options.length else None
        whole, span = span, without_halo(span, halo, along)
        if halo == 1:
            shortened.add(name)
            notes.note(f"The last point of {name} repeats the first, and is left out.", LAST_POINT)
        elif halo:
            notes.note(halo_note(name, span, space[name]))
        axis = _axis(name, None if along is None else along[list(span)], len(span), boundary, length, options.stride)
        if axis.nodes is not None:
            notes.note(f"{name} is unevenly spaced, and keeps its coordinates.")
            if halo and along is not None and length is None:  # a copy lies exactly one period on
                axis = replace(axis, length=float(along[whole[len(span)]] - along[whole[0]]))
        axes.append(axis)
        kept.append(span[:: options.stride])
    if judged:
        found = ", ".join(f"{name} {boundary}" for name, boundary in judged.items())
        notes.note(f"Boundaries, judged from the values at the edges: {found} (--periodic, --boundary).", "boundaries")
    if options.length is None and (unknown := [name for name in space if name not in coordinates]):
        text = f"The file has no coordinates for {', '.join(unknown)}, so the length is taken as 1 (--length)."
        notes.note(text, "no_coordinates")
    return Geometry(
        Grid(tuple(axes)), tuple(kept), frozenset(judged.keys() - shortened), frozenset(judged.keys() & shortened)
    )


def _boundary_and_halo(
    name: str, stated: str | None, along: np.ndarray | None, lines: list[np.ndarray], options: ImportOptions
) -> tuple[str, int]:
    """An axis's boundary, and how many of its last points repeat its first. `lines` are some values along it."""
    if stated not in (None, "periodic"):
        return stated, 0
    if stated and name == "longitude" and along is not None and (count := _count_round_globe(along)):
        return stated, len(along) - count
    if halo := halo_width(lines, is_periodic=bool(stated)):
        return "periodic", halo
    ends = [Ends(values) for values in lines]
    boundary = stated or judged_boundary(ends, may_wrap=along is None or _is_even(along))
    repeats = boundary == "periodic" and repeats_first_point(ends) and lines[0].shape[-1] > 2
    return boundary, int(repeats and bool(options.periodic or not all(end.are_flat for end in ends)))


def _within_region(points: _Points, coordinates: dict[str, np.ndarray], options: ImportOptions) -> _Points:
    """The points inside --region, on each axis that it names. An axis with no coordinates is counted from 0."""
    if options.region and options.geometry not in (None, "plane"):
        raise OpmixError(f"A --region is a plane, and no whole sphere as --geometry {options.geometry} says.")
    region = {}
    for given, (low, high) in options.region.items():
        name = given if given in points else MEANINGS.get(given, given)
        require_choice("--region", name, points)
        values = coordinates[name][list(points[name])] if name in coordinates else np.array(points[name])
        top = high + 360 if name == "longitude" and high < low else high
        inside = np.flatnonzero((low <= values) & (values <= top))
        if len(inside) < 2:
            problem = f"--region {given}={low:g}:{high:g} holds {len(inside)} point(s), and needs two or more"
            raise OpmixError(f"{problem}: {name} runs from {values[0]:g} to {values[-1]:g}.")
        region[name] = points[name][inside[0] : inside[-1] + 1]
    return region


def _refuse_grid_options(options: ImportOptions, what: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise OpmixError(f"--{name} is for a plane grid, and this is {what}. Leave it out.")


def _rising(recording: Recording, name: str, coordinates: np.ndarray | None, size: int) -> range:
    """The indices of an axis, in the order in which its coordinates rise."""
    if coordinates is None:
        return range(size)
    steps = np.diff(coordinates) * np.sign(coordinates[-1] - coordinates[0])
    if not (steps > 0).all():
        if period := wrapped_span(coordinates):
            return period
        first = np.argmin(steps > 0) + 1
        problem = f"{name} neither rises nor falls throughout; see its value {first}."
        raise OpmixError(f"{recording.path}: {problem} Sort the file along that axis, with no value twice.")
    return range(size)[:: 1 if coordinates[-1] > coordinates[0] else -1]


def _globe(
    recording: Recording, coordinates: dict[str, np.ndarray], points: _Points, options: ImportOptions, notes: Notices
) -> Geometry | None:
    """The geometry of a whole sphere; None if the points make no such grid."""
    grid = options.geometry or recording.sphere_grid
    first_longitude = 0.0
    if grid is not None and len(points) != 2:
        raise OpmixError(f"--geometry {grid} needs latitude and longitude, and the axes of space are {list(points)}.")
    if list(coordinates) == ["latitude", "longitude"]:
        rows = points["latitude"][::-1]
        columns = points["longitude"]
        count = _count_round_globe(coordinates["longitude"][list(columns)])
        grid = grid or _sphere_grid_of(coordinates["latitude"][list(rows)])
        if count is None and options.geometry:
            problem = f"the longitudes do not go evenly round the globe, as --geometry {grid} needs."
            raise OpmixError(f"{recording.path}: {problem}")
        if grid is None or count is None:
            notes.note("The latitudes and longitudes are no global grid, and are taken as a plane (--geometry).")
            return None
        if rows.step < 0:
            notes.note("Latitudes are turned to run from north to south.")
        columns = _once_round_globe(recording, coordinates["longitude"], columns, count, notes)
        first_longitude = float(coordinates["longitude"][columns[0]])
    elif grid is not None:
        rows, columns = (range(len(span)) for span in points.values())
        notes.note("The rows are taken to run from north to south, and the columns eastwards from 0°.")
    else:
        return None
    _refuse_grid_options(options, "a sphere (--geometry)", "periodic", "boundary", "length")
    stride = options.stride
    if stride > 1 and (grid != "equiangular" or (len(rows) - 1) % stride or len(columns) % stride):
        found = f"{len(rows)}×{len(columns)}, {grid}"
        raise OpmixError(f"--stride {stride} would not leave a grid of the sphere: this one is {found}.")
    kept = (rows[::stride], columns[::stride])
    return Geometry(Sphere(len(kept[0]), len(kept[1]), grid, first_longitude), kept)


def _once_round_globe(
    recording: Recording, longitudes: np.ndarray, columns: range, count: int, notes: Notices
) -> range:
    """The `count` columns that are no halo. Where the halo is a true copy, they are the first ones."""
    kept = columns[:count]
    if (halo := len(columns) - count) == 1:
        notes.note("The last longitude repeats the first, and is left out.")
    elif halo:
        if halo_width([values[..., columns] for values in _frames_to_judge(recording)], is_periodic=True) != halo:
            kept = without_halo(columns, halo, longitudes)
        notes.note(halo_note("longitude", kept, len(columns)))
    return kept


def _count_round_globe(longitudes: np.ndarray) -> int | None:
    """How many of these rising longitudes go evenly once round the globe, if they do. More may repeat the first."""
    step = np.ptp(longitudes) / (len(longitudes) - 1)
    count = round(360 / step)
    errors = np.abs(longitudes - longitudes[0] - np.arange(len(longitudes)) * 360 / max(count, 1))
    return count if errors.max() < _EVEN * step and 3 <= count <= len(longitudes) else None


def _sphere_grid_of(latitudes: np.ndarray) -> str | None:
    """The name of the sphere's grid that has these falling latitudes, in degrees; None if none has."""
    if len(latitudes) < 3:
        return None
    colatitudes = {grid: Sphere(len(latitudes), 3, grid).colatitudes() for grid in SPHERE_GRIDS}
    errors = {grid: np.abs(90 - np.degrees(angles) - latitudes).max() for grid, angles in colatitudes.items()}
    nearest = min(errors, key=errors.__getitem__)
    return nearest if errors[nearest] < _EVEN * 180 / len(latitudes) else None


def _frames_to_judge(recording: Recording) -> list[np.ndarray]:
    """Some frames of each field, as (sample, time, *space): from the first samples, at times spread over the whole."""
    most = max(_JUDGED_VALUES // int(np.prod([len(recording.fields), *recording.space.values()])), 2)
    times = sorted({(recording.frames - 1) * part // 4 for part in range(5)}, reverse=True)[:most]
    samples = range(min(recording.samples, _JUDGED_SAMPLES, most // len(times)))
    fields = [field for field in recording.fields if field.role == "field" and recording.space]
    return [np.array([[field.read(s, range(at, at + 1))[0] for at in times] for s in samples]) for field in fields]


def _stated_boundary(
    recording: Recording, name: str, along: np.ndarray | None, options: ImportOptions, known: str | None
) -> str | None:
    """What the options, or else the file or a dataset that has it as `known`, say of an axis; None if none does."""
    if named := options.boundary_of(name, is_named=True):
        return named
    stated = recording.boundaries.get(name)
    stated = stated and boundary_text(stated, f"{recording.path}: the boundary of {name}")
    if along is not None and name in ("latitude", "longitude"):
        stated = "periodic" if name == "longitude" and _count_round_globe(np.sort(along)) else "open"
    is_periodic = stated == "periodic"
    if known and (stated is None or may_agree(stated, known)):
        stated = known
    usual = options.boundary_of(name)
    if options.periodic is not None:
        if name in options.periodic or (name == "longitude" and "lon" in options.periodic):
            return "periodic"
        return usual or (stated if stated not in (None, "periodic") else "open")
    return stated if is_periodic or usual is None else usual


def _is_even(nodes: np.ndarray) -> bool:
    step = np.ptp(nodes) / (len(nodes) - 1)
    return bool(np.abs(nodes - nodes[0] - np.arange(len(nodes)) * step).max() <= _EVEN * step)


def _axis(name: str, along: np.ndarray | None, size: int, boundary: str, length: float | None, stride: int) -> Axis:
    """The axis through every `stride`-th of the coordinates `along`, which are scaled to `length` if it is given."""
    offset = 0.0 if boundary == "periodic" else 0.5
    if along is None:
        along = (np.arange(size) + offset) * (length or 1) / size
    elif length is not None:
        along = along * length / (np.ptp(along) * size / (size - 1))
    if size <= stride or (boundary == "periodic" and size % stride):
        raise OpmixError(f"--stride {stride} does not divide the {size} points of {name}.")
    nodes = along[::stride]
    step = np.ptp(nodes) / (len(nodes) - 1)
    origin = float(nodes[0] - offset * step)
    return Axis(name, len(nodes), float(len(nodes) * step), boundary, origin, None if _is_even(nodes) else tuple(nodes))
