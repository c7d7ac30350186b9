"""An FNO whose weights a small context adapts to each environment, as CoDA and GEPS have it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from framework.bases.on_device import constant_like
from framework.models.baselines.forecasters import SteppingForecaster, require_size
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.weight_roles import WeightRole

_MOST_ENVIRONMENTS = 1024
_LARGEST_CONTEXT = 256


class Contexts(nn.Module):
    """The learned contexts: one row for each environment."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(_MOST_ENVIRONMENTS, size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start every environment on the shared weights."""
        nn.init.zeros_(self.weight)

    def forward(self, shares: Tensor) -> Tensor:
        """The mean of the first rows under shares (batch, environment)."""
        return shares @ self.weight[: shares.shape[1]]


class ContextualForecaster(SteppingForecaster):
    """An FNO whose weights depend on each sample's context. The parameters are not among its inputs.

    In training, a sample takes its environment's context. Afterwards it takes that of the training environment with
    its parameters, or else the mean of all. Fine-tuning with `finetune.weights=adapters` learns only new contexts, from
    that mean. A sample then takes the context of the environment with the nearest parameters.
    """

    def __init__(self, settings: ModelSettings, families: Sequence[FamilySpec], layers: int, context: int) -> None:
        super().__init__(settings, families, layers)
        require_size("context", context, _LARGEST_CONTEXT)
        width = settings.width
        self.contexts = Contexts(context)
        self.lift = self.pointwise(self.channels, width, context)
        self.skips = nn.ModuleList(self.pointwise(width, width, context) for _ in range(layers))
        self.kernels = nn.ModuleList(self.spectral(width, context) for _ in range(layers))
        self.head = self.pointwise(width, self.fields, context)

    @abstractmethod
    def pointwise(self, inputs: int, outputs: int, context: int) -> nn.Module:
        """A linear map, called with a field and the contexts (batch, context)."""

    @abstractmethod
    def spectral(self, width: int, context: int) -> nn.Module:
        """A kernel, called with coefficients, the contexts and the basis."""

    def discover(self, datasets: Mapping[str, Dataset], earlier: Mapping[str, Any]) -> dict[str, Any]:
        """List the training environments, with the parameters of each one's first trajectory."""
        ((family, dataset),) = datasets.items()
        firsts = {entry.environment: index for index, entry in reversed(list(enumerate(dataset.entries)))}
        if len(firsts) > _MOST_ENVIRONMENTS:
            raise OpmixError(f"{family} has {len(firsts)} environments, and the most is {_MOST_ENVIRONMENTS:,}.")
        with torch.no_grad():
            known = len(earlier[family]["environments"]) if family in earlier else 0
            self.contexts.weight[:] = self.contexts.weight[:known].sum(0) / max(known, 1)
        params = [dataset.read(firsts[number], 0, 1).params for number in sorted(firsts)]
        listed = [[own[name] for name in dataset.description.parameters] for own in params]
        return {family: {"environments": sorted(firsts), "params": listed, "is_adapted": family in earlier}}

    def prepare(self, problem: Problem) -> Tensor:
        """The contexts, (batch, context)."""
        found = self.findings.get(problem.view.description.family, {"environments": [0], "params": [[]]})
        params = problem.params
        if problem.lesson:
            shares = params.new_tensor(
                [[own == one for one in found["environments"]] for own in problem.lesson.environments]
            )
        elif found["params"][0]:
            trained = constant_like(params, found["params"]) / problem.view.typical_params
            distances = (params[:, None] - trained).abs().amax(-1)
            shares = (distances <= 1e-5 + found["is_adapted"] * distances.amin(1, keepdim=True)).to(params)
        else:
            shares = params.new_zeros(params.shape[0], len(found["environments"]))
        shares = shares + (shares.sum(1, keepdim=True) == 0)  # a sample that matches none takes the mean of all
        return self.contexts(shares / shares.sum(1, keepdim=True))

    def next_frame(self, problem: Problem, frames: Sequence[Tensor], step: int, context: Tensor) -> Tensor:
        """An FNO's step, with each sample's own weights."""
        basis = self.basis(problem)
        v = self.lift(self.features(problem, frames, step), context)
        for skip, kernel in zip(self.skips, self.kernels, strict=True):
            v = functional.gelu(skip(v, context) + basis.synthesise(kernel(basis.analyse(v), context, basis)))
        return frames[-1] + problem.view.increment * self.head(v, context)

    def weight_roles(self) -> dict[Tensor, WeightRole]:
        """Say what each weight holds. Only the contexts belong to the family."""
        own = WeightRole("adapter: contexts", "contexts", self.views[0].description.family)
        return super().weight_roles() | {self.contexts.weight: own}
