"""Where fields live: a rectangular grid of any dimension, the sphere, or a mesh."""

import functools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from data_tools.errors import OpmixError, require_at_least, require_at_most, require_choice
from data_tools.geometry.mesh import Mesh, Meshes
from data_tools.geometry.sides import boundary_text, sides_of

SPHERE_GRIDS = ("legendre-gauss", "equiangular", "cell-centred")
_MOST_POINTS = 2**27
_MOST_LATITUDES = 2**13


def _require_size_limit(shape: Sequence[int]) -> None:
    if math.prod(shape) > _MOST_POINTS:
        limit = f"the limit of {_MOST_POINTS:,} points, which is 512³"
        raise OpmixError(f"A grid of {'×'.join(map(str, shape))} is past {limit}. Use a coarser one.")


@dataclass(frozen=True)
class Axis:
    """One axis of a `Grid`.

    Its points are evenly spaced: from `origin` on when it is periodic, and at the centres of its cells otherwise.

    Attributes:
        name: What symmetries and messages call it, such as "x".
        size: The number of points, two or more.
        length: The extent of the axis; for a periodic one, its period.
        boundary: "periodic"; or "wall", "fixed_value", "inflow", "outflow", "zero_flux", "zero_value" or "open".
            Sides that differ are given low end first, as "inflow:outflow" or as a pair.
        origin: Where the axis starts.
        nodes: Rising positions, if the points are uneven. Means, transforms and derivatives go by them.
    """

    name: str
    size: int
    length: float = 1.0
    boundary: str = "periodic"
    origin: float = 0.0
    nodes: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        require_at_least(2, f"axis {self.name}: ", self, "size")
        object.__setattr__(self, "boundary", boundary_text(self.boundary, f"axis {self.name}: boundary"))
        if not 0 < self.length < math.inf:
            raise OpmixError(f"axis {self.name}: length={self.length} must be positive.")
        if self.nodes is not None:
            object.__setattr__(self, "nodes", tuple(map(float, self.nodes)))
            if len(self.nodes) != self.size or not (np.diff(self.nodes) > 0).all():
                raise OpmixError(f"axis {self.name}: nodes must be {self.size} rising numbers.")

    @property
    def periodic(self) -> bool:
        """Whether the axis wraps round."""
        return self.boundary == "periodic"

    @property
    def sides(self) -> tuple[str, str]:
        """The boundaries at the low and at the high end."""
        return sides_of(self.boundary)

    @property
    def spacing(self) -> float:
        """The width of a cell, if the points are even."""
        return self.length / self.size

    def points(self) -> np.ndarray:
        """The positions of the points, of shape (size,)."""
        if self.nodes is not None:
            return np.array(self.nodes)
        return self.origin + (np.arange(self.size) + (0.0 if self.periodic else 0.5)) * self.spacing

    def shares(self) -> np.ndarray:
        """Each point's share of the axis, of shape (size,). They sum to one."""
        widths = np.ones(self.size) if self.nodes is None else np.gradient(self.points())
        return widths / widths.sum()

    def resized(self, size: int) -> "Axis":
        """The same interval at another resolution.

        Args:
            size: The new number of points.

        Returns:
            An axis with that many points. Uneven nodes are interpolated.
        """
        if self.nodes is None or size == self.size:
            return replace(self, size=size)
        nodes = np.interp(np.linspace(0, self.size - 1, size), np.arange(self.size), self.nodes)
        return replace(self, size=size, nodes=tuple(nodes))

    def with_boundary(self, boundary: str) -> "Axis":
        """The same points with another boundary.

        Args:
            boundary: Any that an `Axis` takes.

        Returns:
            An axis whose origin has moved by half a cell, if only one of the two is periodic.
        """
        shift = (int(boundary == "periodic") - self.periodic) * self.spacing / 2
        return replace(self, boundary=boundary, origin=self.origin + shift)

    def covers(self, other: "Axis") -> bool:
        """Whether two axes sample one interval, to within a cell at each end.

        Args:
            other: The axis to compare with.

        Returns:
            False also if only one of them is periodic.
        """
        gaps = (self.origin - other.origin, self.origin + self.length - other.origin - other.length)
        return self.periodic == other.periodic and max(map(abs, gaps)) <= max(self.spacing, other.spacing)

    def __str__(self) -> str:
        first, last = self.points()[[0, -1]].round(12) + 0.0
        return f"{self.name} from {first:g} to {last:g}, {self.boundary}" + (", uneven" if self.nodes else "")


@dataclass(frozen=True)
class Grid:
    """A rectangular grid of any dimension.

    Attributes:
        axes: One `Axis` for each axis of space, in the order of the fields' arrays. With none, each field is one
            number: a time series, or the state of an ODE.
    """

    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", tuple(self.axes))
        _require_size_limit(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each axis."""
        return tuple(axis.size for axis in self.axes)

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(axis.name for axis in self.axes)

    def points(self) -> tuple[np.ndarray, ...]:
        """The positions of the points: for each axis, an array of the grid's shape."""
        return np.meshgrid(*(axis.points() for axis in self.axes), indexing="ij")

    def area_shares(self) -> np.ndarray:
        """Each point's share of the domain, in the grid's shape. They sum to one."""
        return functools.reduce(np.multiply.outer, (axis.shares() for axis in self.axes), np.ones(()))

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same domain at another resolution.

        Args:
            shape: The new number of points along each axis.

        Returns:
            A grid of that shape.
        """
        return Grid(tuple(axis.resized(size) for axis, size in zip(self.axes, shape, strict=True)))

    def to_json(self) -> dict[str, Any]:
        """The grid as a manifest stores it."""
        return {"kind": "grid", "axes": [asdict(axis) for axis in self.axes]}

    def __str__(self) -> str:
        if not self.axes:
            return "single point"
        size = "×".join(map(str, self.shape)) if len(self.axes) > 1 else f"{self.shape[0]}-point"
        return f"{size} grid ({'; '.join(map(str, self.axes))})"


@dataclass(frozen=True)
class Sphere:
    """A grid of latitudes and longitudes on the whole sphere. Its fields are (…, latitude, longitude).

    Attributes:
        nlat: The number of rows, which run from north to south.
        nlon: The number of columns, which run eastwards in even steps.
        grid: Where the rows lie: "legendre-gauss" at Gauss's nodes, "equiangular" evenly with a row on each pole, or
            "cell-centred" evenly and half a step short of the poles.
        first_longitude: The longitude of the first column, in degrees.
        axis_names: "latitude" and "longitude".
    """

    nlat: int
    nlon: int
    grid: str = "legendre-gauss"
    first_longitude: float = 0.0
    axis_names: ClassVar[tuple[str, ...]] = ("latitude", "longitude")

    def __post_init__(self) -> None:
        require_at_least(3, "sphere: ", self, "nlat", "nlon")
        _require_size_limit(self.shape)
        require_at_most(_MOST_LATITUDES, "sphere: ", self, "nlat")
        require_choice("sphere: grid", self.grid, SPHERE_GRIDS)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and of columns."""
        return (self.nlat, self.nlon)

    @property
    def exact_degrees(self) -> int:
        """The number of degrees whose harmonics this grid's quadrature keeps orthonormal."""
        by_latitude = self.nlat if self.grid == "legendre-gauss" else (self.nlat + 1) // 2
        return min(by_latitude, (self.nlon + 1) // 2)

    def colatitudes(self) -> np.ndarray:
        """Each row's angle from the north pole in radians, of shape (nlat,)."""
        if self.grid == "legendre-gauss":
            return np.arccos(_gauss_nodes(self.nlat)[::-1])
        if self.grid == "equiangular":
            return np.linspace(0, np.pi, self.nlat)
        return (np.arange(self.nlat) + 0.5) * np.pi / self.nlat

    def longitudes(self) -> np.ndarray:
        """Each column's longitude in radians, of shape (nlon,)."""
        return np.radians(self.first_longitude) + 2 * np.pi * np.arange(self.nlon) / self.nlon

    def area_shares(self) -> np.ndarray:
        """Each point's share of the surface, of shape (nlat, nlon). They sum to one."""
        return np.repeat(self.row_shares()[:, None] / self.nlon, self.nlon, axis=1)

    def row_shares(self) -> np.ndarray:
        """Each row's share of the surface, of shape (nlat,). They sum to one."""
        return _quadrature(self).copy()

    def resized(self, shape: Sequence[int]) -> "Sphere":
        """The same kind of grid at another resolution.

        Args:
            shape: The new numbers of rows and of columns.

        Returns:
            A sphere of that shape.
        """
        return replace(self, nlat=shape[0], nlon=shape[1])

    def to_json(self) -> dict[str, Any]:
        """The sphere as a manifest stores it."""
        return {"kind": "sphere", **asdict(self)}

    def __str__(self) -> str:
        return f"{self.nlat}×{self.nlon} sphere ({self.grid})"


@functools.lru_cache(maxsize=16)
def _gauss_nodes(count: int) -> np.ndarray:
    return np.polynomial.legendre.leggauss(count)[0]


@functools.lru_cache(maxsize=16)
def _quadrature(sphere: Sphere) -> np.ndarray:
    """The one rule that is exact for all polynomials up to degree nlat − 1: Gauss, Clenshaw-Curtis or Fejér."""
    polynomials = np.polynomial.legendre.legvander(np.cos(sphere.colatitudes()), sphere.nlat - 1)
    return np.linalg.solve(polynomials.T, np.eye(1, sphere.nlat)[0])


Domain = Grid | Sphere | Mesh


def domain_from_json(content: dict[str, Any]) -> Domain:
    """Read what a domain's `to_json` gave."""
    rest = {key: value for key, value in content.items() if key != "kind"}
    require_choice("domain kind", content["kind"], ("grid", "sphere", "mesh", "meshes"))
    if content["kind"] == "grid":
        return Grid(tuple(Axis(**axis) for axis in rest["axes"]))
    return {"sphere": Sphere, "mesh": Mesh, "meshes": Meshes}[content["kind"]](**rest)


def same_geometry(one: Domain, other: Domain) -> bool:
    """Whether two domains are of one type and dimension, so that a model of one can read fields of the other."""
    if isinstance(one, Mesh) and isinstance(other, Mesh):
        return one.positions.shape[1] == other.positions.shape[1]
    return type(one) is type(other) and len(one.shape) == len(other.shape)
