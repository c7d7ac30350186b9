"""The part of a mixture that belongs to one family and to no one expert."""

from typing import NamedTuple

from torch import nn

from data_tools.domain import Domain
from framework.bases.choice import as_periodic, coordinate_count, derivative_names, kind_of
from framework.mixture.fusion import NetworkFusion, SumFusion
from framework.mixture.masks import Masks
from framework.mixture.scales import Scales
from framework.mixture.settings import FamilySpec, ModelSettings


class Channels(NamedTuple):
    fields: int
    features: int  # all that an expert reads: the derivatives come last
    drivers: int  # static fields, and the forcing at both ends of a step
    parameters: int


def module_key(family: str) -> str:
    """A name for a ModuleDict, which forbids dots and its own attributes' names."""
    return "family:" + family.replace("%", "%25").replace(".", "%2E")


class Adapter(nn.Module):
    def __init__(self, spec: FamilySpec, settings: ModelSettings) -> None:
        super().__init__()
        self.spec, self.description = spec, spec.description
        self.key = module_key(self.description.family)
        self.window = min(settings.window, self.description.given_frames)
        domain, fields = self.description.domain, self.description.fields
        self.domain: Domain = as_periodic(domain) if settings.basis == "fourier" else domain
        self.kind = kind_of(self.domain, settings.modes)
        self.derivatives = [f"{field}_{axes}" for axes in derivative_names(domain) for field in fields]
        drivers = len(self.description.static) + 2 * len(self.description.forcing)
        features = coordinate_count(self.domain) + drivers + self.window * len(fields) + len(self.derivatives)
        self.channels = Channels(len(fields), features, drivers, max(len(self.description.parameters), 1))
        self.scales = Scales(spec.statistics)
        self.masks = Masks(settings.experts, len(self.derivatives))
        self.fusion: nn.Module = SumFusion()
        if spec.fusion == "network":
            self.fusion = NetworkFusion(settings.experts, len(fields), settings.fusion_width, self.kind)
