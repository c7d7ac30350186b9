"""One family as a model sees it: how many frames it reads, on what domain, and in what units."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from data_tools.format.statistics import Moments
from data_tools.geometry.domain import Axis, Domain, Grid, same_geometry
from data_tools.trajectory import Description
from framework.bases.calculus import has_other_length
from framework.bases.selection import as_periodic
from framework.bases.uneven import taken_as_even
from framework.models.settings import FamilySpec, ModelSettings

UNSCALED = (1.0, 0.0, 1.0, -math.inf, math.inf)  # the count, mean, spread and range of a channel that is left as it is


class Standardiser(nn.Module):
    """Shifts and scales channels-last values to mean 0 and spread 1. A constant channel is only shifted."""

    mean: Tensor
    std: Tensor
    like: Tensor  # empty, and of the model's type

    def __init__(self, moments: Moments | None) -> None:
        super().__init__()
        _register(self, mean=moments.mean if moments else (), std=_or_one(moments.std if moments else ()), like=())

    def forward(self, physical: Tensor) -> Tensor:
        """From physical units to standardised values."""
        centred = (physical - self.mean).to(self.std.dtype)  # float64 is narrowed only now
        return (centred / self.std).to(self.like.dtype)

    def restore(self, standardised: Tensor) -> Tensor:
        """From standardised values to physical units."""
        return standardised * self.std + self.mean


class FamilyView(nn.Module):
    """A family's window, domain and scales. It has no weights: the scales are the statistics of its training data."""

    increment: Tensor  # (field,): the typical change of a standardised field in one frame; 1 if it is steady
    is_constant: Tensor  # (field,): whether it never changed in training
    typical_params: Tensor  # (parameter,): each one's root mean square, with the sign of its mean

    def __init__(
        self,
        spec: FamilySpec,
        settings: ModelSettings,
        memory_factor: int = 1,
        takes_any_step: bool = False,
        takes_any_family: bool = False,
    ) -> None:
        super().__init__()
        self.spec = spec
        self._settings = settings
        self.takes_any_family = takes_any_family
        self.is_foreign = False  # whether the data are other than those of training
        self.memory_factor = memory_factor  # the model's, by which batches of rollouts are made smaller
        self.takes_any_step = takes_any_step  # the model's too
        # A model that fits an equation differentiates its inputs. The others learn from training what a gap looks like.
        self.interpolates_gaps = takes_any_step or takes_any_family
        self.modes = settings.modes
        self.description = description = spec.description
        self.key = "family:" + description.family.replace("%", "%25").replace(".", "%2E")  # fit for an nn.ModuleDict
        self.window = min(settings.window, description.given_frames)  # 0 for a steady family
        self.full_window = self.window  # which `with_window` leaves as it is
        self.domain = as_periodic(description.domain) if settings.basis == "fourier" else description.domain
        self.domain = taken_as_even(self.domain) if spec.takes_nodes_as_even else self.domain
        self.fields = Standardiser(spec.statistics["fields"])
        self.static = Standardiser(spec.statistics.get("static"))
        self.forcing = Standardiser(spec.statistics.get("forcing"))
        std = _or_one(spec.statistics["fields"].std)
        increments = spec.statistics.get("increments")
        parameters = spec.statistics.get("parameters")
        _register(self, increment=_or_one(abs(increments.typical()) / std if increments else np.ones(len(std))))
        _register(self, typical_params=_or_one(parameters.typical() if parameters else ()))
        is_constant = np.equal(spec.statistics["fields"].std, 0)
        if increments:  # a field that was never measured in two frames in a row has none
            is_constant = np.where(increments.count, np.equal(increments.typical(), 0), is_constant)
        self.conserved = description.among(settings.conserve) if not description.steady else (False,) * len(std)
        self.positive = description.among(settings.positive)
        self.has_constants = bool(is_constant.any())
        self.register_buffer("is_constant", torch.tensor(is_constant, device="cpu"), persistent=False)

    def with_window(self, window: int) -> "FamilyView":
        """The same view, with another number of frames to read."""
        view = copy.copy(self)
        view.window = window
        return view

    def unscaled(self) -> "FamilyView":
        """The same view with no statistics, so that a forecast depends on its own history alone."""
        abilities = self.memory_factor, self.takes_any_step, self.takes_any_family
        view = FamilyView(unscaled_spec(self.description).with_transforms_of([self.spec]), self._settings, *abilities)
        return view.to(self.increment).with_window(self.window)

    def seen_as(self, domain: Domain) -> Domain:
        """Another domain of this geometry, as the model takes it. A grid keeps the boundaries of training.

        Its axes also keep the lengths of training, unless the model is continuous and so can follow other ones.
        """
        if not same_geometry(domain, self.domain):
            raise OpmixError(f"{self.description.family} lives on a {self.description.domain}, not on a {domain}.")
        if not (isinstance(domain, Grid) and isinstance(self.domain, Grid)):
            return domain
        axes = []
        for trained, given in zip(self.domain.axes, domain.axes, strict=True):
            if self.takes_any_step and has_other_length(given, trained):
                axes.append(replace(given, boundary=trained.boundary))
            elif not (given.nodes or trained.nodes):
                axes.append(given if trained.covers(given) else trained.resized(given.size))
            else:
                axes.append(trained.resized(given.size) if self.spec.takes_nodes_as_even else _onto(trained, given))
        return taken_as_even(Grid(tuple(axes))) if self.spec.takes_nodes_as_even else Grid(tuple(axes))


def _onto(trained: Axis, given: Axis) -> Axis:
    """An axis with the boundary of training and the given spacing, scaled to that interval if it has another."""
    given = given.with_boundary(trained.boundary)
    if trained.covers(given):
        return given
    scale = trained.length / given.length
    nodes = given.nodes and tuple(trained.origin + (node - given.origin) * scale for node in given.nodes)
    return replace(given, origin=trained.origin, length=trained.length, nodes=nodes)


def unscaled_spec(description: Description) -> FamilySpec:
    """A spec whose statistics leave all values as they are, and find none unfamiliar."""
    names = {group: getattr(description, group) for group in ("fields", "parameters", "static", "forcing")}
    names["increments"] = description.fields
    statistics = {
        group: Moments(*((value,) * len(channels) for value in UNSCALED))
        for group, channels in names.items()
        if channels
    }
    return FamilySpec(description, statistics)


def _or_one(scales: np.ndarray | tuple[float, ...]) -> np.ndarray:
    return np.where(np.equal(scales, 0), 1.0, scales)


def _register(module: nn.Module, **values: np.ndarray | tuple[float, ...]) -> None:
    # Saved as JSON and not with the weights, so they must be real even in a model built on the meta device.
    for name, value in values.items():
        module.register_buffer(name, torch.tensor(value, dtype=torch.float32, device="cpu"), persistent=False)
