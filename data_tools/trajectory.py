"""One solution of one PDE, and the description that all of a family's solutions share."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from data_tools.errors import OpmixError, require_at_least
from data_tools.geometry.domain import Domain, domain_from_json, same_geometry
from data_tools.geometry.mesh import Mesh, Meshes
from data_tools.geometry.solids import SOLID_DISTANCE

UNIT_KEYS = ("units", "time_units", "calendar")  # of a Description
OPTIONAL_KEYS = (*UNIT_KEYS, "keeps_faces", "quantities")


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One solution of an equation, as a series of frames. NaN marks a missing value.

    For writing, `fields` and `forcing` may be anything with a shape that slices to arrays, such as a memory map.

    Attributes:
        fields: The state that a model predicts, of shape (time, field, *space).
        params: The physical parameters, by name.
        family: The family's name. Reading fills it in, and writing ignores it.
        environment: Trajectories with the same number share their physical conditions.
        times: The time of each frame, of shape (time,). Without them, frames are stored `dt` apart from 0.
            Only a model in continuous time makes use of uneven ones.
        static: Inputs that are fixed in time, such as a terrain, of shape (field, *space).
        forcing: Inputs that change in time and are given, not predicted, of shape (time, field, *space).
        mesh: The trajectory's own mesh, in a dataset that has one for each.
        solid: For writing: a mask or a fraction of shape (*space) that marks the points inside a solid. What is read
            has NaN in its fields there, and the static input `solid_distance`.
        quantities: Numbers that come with each frame, such as a drag, of shape (time, quantity). They are forecast.
    """

    fields: np.ndarray  # (time, field, *space)
    params: Mapping[str, float] = field(default_factory=dict)
    family: str = ""
    environment: int = 0
    times: np.ndarray | None = None  # (time,)
    static: np.ndarray | None = None  # (field, *space)
    forcing: np.ndarray | None = None  # (time, field, *space)
    mesh: Mesh | None = None
    solid: np.ndarray | None = None  # (*space)
    quantities: np.ndarray | None = None  # (time, quantity)


@dataclass(frozen=True)
class Description:
    """What all the trajectories of a family share.

    Attributes:
        family: The family's name.
        domain: The `Grid`, `Sphere` or `Mesh` on which the fields lie.
        fields: The names of the channels of `Trajectory.fields`.
        dt: The time from one frame to the next.
        given_frames: How many frames evaluation shows a model before it scores the rest; 0 for a steady family.
        parameters: The keys of `Trajectory.params`.
        static: The names of the channels of `Trajectory.static`.
        forcing: The names of the channels of `Trajectory.forcing`.
        symmetries: Changes that take solutions to other solutions, such as "x=-x, u=-u".
        units: The unit of each field, input and axis that has one, by name, such as {"u": "m s-1"}.
        time_units: The units of `Trajectory.times`, such as "hours since 2020-01-01". `dt` is then in hours.
        calendar: The calendar of those times, such as "noleap". By default, the standard one.
        keeps_faces: Whether the values of a staggered grid were left on the cells' faces, with `--staggered keep`.
        quantities: The names of the columns of `Trajectory.quantities`.
    """

    family: str
    domain: Domain
    fields: tuple[str, ...]
    dt: float
    given_frames: int
    parameters: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    forcing: tuple[str, ...] = ()
    symmetries: tuple[str, ...] = ()  # as data_tools.symmetries reads them
    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    time_units: str = ""
    calendar: str = ""
    keeps_faces: bool = False
    quantities: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_at_least(0, "", self, "given_frames")
        if not self.family or not self.fields:
            raise OpmixError("A dataset needs a family name and at least one field.")
        if not 0 < self.dt < math.inf:
            raise OpmixError(f"dt={self.dt} is no time step: it must be positive.")
        for group in ("fields", "parameters", "static", "forcing", "symmetries", "quantities"):
            names = getattr(self, group)
            if isinstance(names, str) or len(set(names)) != len(names):
                raise OpmixError(f"{group}={names!r} must be a list of different names.")
            object.__setattr__(self, group, tuple(names))
        object.__setattr__(self, "units", dict(self.units))
        if shared := set(self.quantities) & {*self.fields, *self.static, *self.forcing, *self.parameters}:
            raise OpmixError(f"The quantity {min(shared)} has the name of a field, an input or a parameter. Rename it.")
        if self.steady and self.forcing:
            raise OpmixError("A steady family, with given_frames=0, has no forcing. Give it as a static field.")

    @property
    def steady(self) -> bool:
        """Whether the family has no time: its one frame follows from its static fields and parameters."""
        return self.given_frames == 0

    @property
    def has_own_meshes(self) -> bool:
        """Whether each trajectory has a `mesh` of its own. The `domain` is then only a typical one."""
        return isinstance(self.domain, Meshes)

    @property
    def has_solid(self) -> bool:
        """Whether the trajectories have solids, whose signed distance is the static input `solid_distance`."""
        return SOLID_DISTANCE in self.static

    def among(self, names: Collection[str]) -> tuple[bool, ...]:
        """Which of the fields some names mean.

        Args:
            names: Each the name of a field, or FAMILY/FIELD.

        Returns:
            For each field, whether it is named.
        """
        return tuple(field in names or f"{self.family}/{field}" in names for field in self.fields)

    def to_json(self) -> dict[str, Any]:
        """The description as a manifest stores it. Units, a calendar and quantities are there only if it has any."""
        stated = {key: value for key, value in vars(self).items() if value or key not in OPTIONAL_KEYS}
        return {**stated, "domain": self.domain.to_json()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Description":
        """Rebuild a description from its stored form.

        Args:
            content: What `to_json` gave.

        Returns:
            The description.
        """
        return cls(**{**content, "domain": domain_from_json(content["domain"])})

    def check(self, trajectory: Trajectory, label: str) -> None:
        """Refuse a trajectory whose shapes, length or parameters do not fit.

        The values of its arrays are checked later, as they are written.

        Args:
            trajectory: The trajectory to check.
            label: What the error calls it.

        Raises:
            OpmixError: It does not fit.
        """
        frames = len(trajectory.fields)
        domain = trajectory.mesh or self.domain
        if self.has_own_meshes and not (trajectory.mesh and same_geometry(domain, self.domain)):
            raise OpmixError(f"{label} needs a mesh of its own, in as many dimensions as the others.")
        if domain != self.domain and not self.has_own_meshes:
            raise OpmixError(f"{label} has a mesh of its own. For a dataset with one for each, give domain=None.")
        expected = {
            "fields": (frames, len(self.fields), *domain.shape),
            "static": (len(self.static), *domain.shape) if self.static else None,
            "forcing": (frames, len(self.forcing), *domain.shape) if self.forcing else None,
            "quantities": (frames, len(self.quantities)) if self.quantities else None,
        }
        for name, shape in expected.items():
            array = getattr(trajectory, name)
            found = None if array is None else tuple(array.shape)
            if found != shape:
                names = f"the names {list(getattr(self, name))} on a {domain}"
                raise OpmixError(f"{label}: {name} has shape {found}, but {names} need {shape}.")
        if frames <= self.given_frames:
            raise OpmixError(f"{label} has {frames} frames: with {self.given_frames} given, none is left to predict.")
        if self.steady and frames > 1:
            raise OpmixError(f"{label} has {frames} frames, but given_frames=0 is for steady data, which have one.")
        if trajectory.times is not None and len(trajectory.times) != frames:
            raise OpmixError(f"{label} has {frames} frames but {len(trajectory.times)} times.")
        if set(trajectory.params) != set(self.parameters):
            raise OpmixError(f"{label} has the parameters {sorted(trajectory.params)}, not {sorted(self.parameters)}.")
        if not all(math.isfinite(value) for value in trajectory.params.values()):
            raise OpmixError(f"{label} has a parameter that is not finite: {dict(trajectory.params)}.")
