"""Where fields live: a rectangular grid of any dimension, or the sphere."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from data_tools.errors import OpmixError, require_at_least, require_choice

BOUNDARIES = ("periodic", "zero_flux", "zero_value", "open")
SPHERE_GRIDS = ("legendre-gauss", "equiangular", "cell-centred")


@dataclass(frozen=True)
class Axis:
    """Evenly spaced points: from `origin` on when periodic, at cell centres otherwise."""

    name: str
    size: int
    length: float = 1.0
    boundary: str = "periodic"
    origin: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(2, f"axis {self.name}: ", self, "size")
        require_choice(f"axis {self.name}: boundary", self.boundary, BOUNDARIES)
        if not 0 < self.length < math.inf:
            raise OpmixError(f"axis {self.name}: length={self.length} must be positive.")

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    @property
    def spacing(self) -> float:
        return self.length / self.size

    def points(self) -> np.ndarray:
        return self.origin + (np.arange(self.size) + (0.0 if self.periodic else 0.5)) * self.spacing


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", tuple(self.axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    def points(self) -> tuple[np.ndarray, ...]:
        return np.meshgrid(*(axis.points() for axis in self.axes), indexing="ij")

    def area_shares(self) -> np.ndarray:
        """Each point's share of the domain; they sum to one."""
        return np.full(self.shape, 1 / math.prod(self.shape))

    def resized(self, shape: Sequence[int]) -> "Grid":
        return Grid(tuple(replace(axis, size=size) for axis, size in zip(self.axes, shape, strict=True)))

    def to_json(self) -> dict[str, Any]:
        return {"kind": "grid", "axes": [asdict(axis) for axis in self.axes]}

    def __str__(self) -> str:
        axes = ", ".join(f"{axis.name}: {axis.boundary}, length {axis.length:g}" for axis in self.axes)
        return f"{'×'.join(map(str, self.shape))} grid ({axes})"


@dataclass(frozen=True)
class Sphere:
    """Rows run from north to south, and columns eastwards from `first_longitude` (degrees).

    An `equiangular` grid has a row on each pole; a `cell-centred` one has even rows that stop half a step short.
    """

    nlat: int
    nlon: int
    grid: str = "legendre-gauss"
    first_longitude: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(3, "sphere: ", self, "nlat", "nlon")
        require_choice("sphere: grid", self.grid, SPHERE_GRIDS)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.nlat, self.nlon)

    @property
    def exact_degrees(self) -> int:
        """The number of degrees whose harmonics this grid's quadrature keeps orthonormal."""
        by_latitude = self.nlat if self.grid == "legendre-gauss" else (self.nlat + 1) // 2
        return min(by_latitude, (self.nlon + 1) // 2)

    def colatitudes(self) -> np.ndarray:
        if self.grid == "legendre-gauss":
            return np.arccos(np.polynomial.legendre.leggauss(self.nlat)[0][::-1])
        if self.grid == "equiangular":
            return np.linspace(0, np.pi, self.nlat)
        return (np.arange(self.nlat) + 0.5) * np.pi / self.nlat

    def longitudes(self) -> np.ndarray:
        return np.radians(self.first_longitude) + 2 * np.pi * np.arange(self.nlon) / self.nlon

    def area_shares(self) -> np.ndarray:
        """Each point's share of the surface; they sum to one."""
        # The one rule that is exact for all polynomials up to degree nlat − 1: Gauss, Clenshaw-Curtis or Fejér.
        polynomials = np.polynomial.legendre.legvander(np.cos(self.colatitudes()), self.nlat - 1)
        rows = np.linalg.solve(polynomials.T, np.eye(self.nlat)[0])
        return np.repeat(rows[:, None] / self.nlon, self.nlon, axis=1)

    def resized(self, shape: Sequence[int]) -> "Sphere":
        return replace(self, nlat=shape[0], nlon=shape[1])

    def to_json(self) -> dict[str, Any]:
        return {"kind": "sphere", **asdict(self)}

    def __str__(self) -> str:
        return f"{self.nlat}×{self.nlon} sphere ({self.grid})"


Domain = Grid | Sphere


def domain_from_json(content: dict[str, Any]) -> Domain:
    rest = {key: value for key, value in content.items() if key != "kind"}
    require_choice("domain kind", content["kind"], ("grid", "sphere"))
    return Sphere(**rest) if content["kind"] == "sphere" else Grid(tuple(Axis(**axis) for axis in rest["axes"]))
