"""What a dry run takes as given: the shape of data that are not on disk yet, and the speed of a rank."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from data_tools.addresses import without_secrets
from data_tools.errors import OpmixError, require_at_least, require_choice, suggestion
from data_tools.geometry.domain import Axis, Domain, Grid, Sphere
from data_tools.trajectory import Description

_SIZES = ("shape", "geometry", "fields", "frames", "given_frames", "trajectories")


def assumed_name(location: str) -> str:
    """The family of a dataset that is not there yet: the last part of its folder or address."""
    return PurePath(without_secrets(location)).name


@dataclass(frozen=True)
class Assumptions:
    """The `assume` section of a recipe. It is not stored, and changes no run."""

    shape: list[int] | None = None  # of one field; [] for a time series
    geometry: str = "grid"  # or "sphere"; a mesh costs about as much as a grid with one axis
    fields: int = 1
    frames: int = 21  # of a trajectory
    given_frames: int = 10
    trajectories: int = 1000  # in the train split
    datasets: dict[str, Any] = field(default_factory=dict)  # by name: the sizes in which one differs from those above
    gpu: dict[str, float] = field(default_factory=lambda: {"tflops": 15, "tb_per_second": 1.2, "launch_us": 20})
    cpu: dict[str, float] = field(default_factory=lambda: {"tflops": 0.05, "tb_per_second": 0.02, "launch_us": 10})

    def __post_init__(self) -> None:
        require_choice("assume.geometry", self.geometry, ("grid", "sphere"))
        require_at_least(1, "assume.", self, "fields", "frames", "trajectories")
        require_at_least(0, "assume.", self, "given_frames")
        if min(self.shape or [1]) < 1:
            raise OpmixError(f"assume.shape={self.shape} must have at least one point along each axis.")
        if self.geometry == "sphere" and len(self.shape or ()) != 2:
            raise OpmixError("assume.geometry=sphere needs assume.shape=[LATITUDES,LONGITUDES].")
        for name in self.datasets:
            try:
                self.of(name)
            except OpmixError as error:
                raise OpmixError(str(error).replace("assume.", f"assume.datasets.{name}.")) from None
        if min([*self.gpu.values(), *self.cpu.values()]) <= 0:
            raise OpmixError("The speeds in assume.gpu and assume.cpu must be positive.")

    def of(self, name: str) -> "Assumptions":
        """What is assumed of one dataset."""
        own = self.datasets.get(name, {})
        if not isinstance(own, dict):
            raise OpmixError("A dataset's sizes are given one by one, as in +assume.shape=[64,64].")
        for key, value in own.items():
            if key not in _SIZES:
                raise OpmixError(f"assume.{key} is not a setting. {suggestion(key, _SIZES)}")
            if key == "shape" and not (isinstance(value, list) and all(type(size) is int for size in value)):
                raise OpmixError(f"assume.shape={value} must be a list of whole numbers, such as [64,64].")
            if key not in ("shape", "geometry") and type(value) is not int:
                raise OpmixError(f"assume.{key}={value} must be a whole number.")
        return replace(self, datasets={}, **own)

    def description(self, family: str) -> Description:
        """Describe a dataset of the assumed shape."""
        shape = self.shape or []
        domain: Domain = Grid(tuple(Axis(f"axis {number}", size) for number, size in enumerate(shape)))
        if self.geometry == "sphere":
            domain = Sphere(shape[0], shape[1], "legendre-gauss")
        fields = tuple(f"field {number}" for number in range(self.fields))
        given_frames = min(self.given_frames, self.frames - 1)
        return Description(family, domain, fields, 1.0, given_frames, static=() if given_frames else ("input",))
