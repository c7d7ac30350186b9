"""One step of one family, on one domain, as a module of plain tensors that can be traced."""

import torch
from torch import Tensor, nn

from data_tools.geometry.domain import Domain
from data_tools.geometry.solids import LEAST_FRACTION, without_distance
from framework.bases.waves import transforms_by
from framework.inference.inputs import Inputs
from framework.inference.predictor import Chunk, Predictor
from framework.inference.quantities import QuantityReader
from framework.inference.solid_distances import (
    distances_to,
    is_traceable,
    or_never_measured,
    with_distance,
    with_true_boundaries,
)
from framework.models.model import Model

_SOLID_SHARE = 0.1  # of the points of an example


class OneStep(nn.Module):
    """Predicts one frame (batch, field, *space) from history, params, static, solid and forcing, if it has them.

    Where a graph cannot measure a solid's distance, it has no `solid`, and takes the distance among its `static`.
    """

    def __init__(self, model: Model, family: str, domain: Domain) -> None:
        super().__init__()
        self.model = model
        self._family = family
        self._domain = model.view(family).seen_as(domain)
        description = model.view(family).description
        window = model.view(family).window
        self.has_solid = description.has_solid
        self._takes_mask = description.has_solid and is_traceable(domain)
        self.static = without_distance(description.static) if self._takes_mask else description.static
        self._shapes = {
            "history": (window, len(description.fields), *domain.shape),
            "params": (len(description.parameters),),
            "static": (len(self.static), *domain.shape),
            "solid": domain.shape if self._takes_mask else (0,),
            "forcing": (window + 1, len(description.forcing), *domain.shape),
        }
        self.inputs = {name: shape for name, shape in self._shapes.items() if all(shape)}  # without the batch
        self._readout = model.readouts.get(family)
        self.quantities = self._readout.description.quantities if self._readout else ()

    @property
    def quantity_spreads(self) -> Tensor:
        """The standard deviation of each quantity in training."""
        return torch.tensor([one.spread for one in self._readout.regressions] if self._readout else [])

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Predict one frame from `inputs`, which are physical and in the order of `self.inputs`.

        If the family has quantities, those of that frame follow, as (batch, quantity).
        """
        given = iter(inputs)
        batch = inputs[0].shape[0]
        history, params, static, solid, forcing = (
            next(given) if all(shape) else inputs[0].new_zeros(batch, *shape) for shape in self._shapes.values()
        )
        view = self.model.view(self._family)
        if self._takes_mask:
            is_solid = or_never_measured(solid >= LEAST_FRACTION, history)
            distance = distances_to(is_solid, with_true_boundaries(self._domain, view.description.domain))
            static = with_distance(static, distance, view.description.static)
        posed = Inputs(view, self._domain, history, params, static, forcing, effort=0.0)
        chunks: list[Chunk] = []
        with transforms_by("gemm"):  # ONNX has no complex numbers
            Predictor(self.model, 1).predict(posed, chunks.append)
        frame = chunks[0].frames[0, :, 0]
        return (frame, QuantityReader(self._readout, posed).following(chunks[0])[0, :, 0]) if self._readout else frame

    def example(self, batch: int) -> tuple[Tensor, ...]:
        """Random inputs with the means and spreads of the training data."""
        spec = self.model.families[self._family]
        generator = torch.Generator().manual_seed(batch)
        examples = []
        for name, shape in self.inputs.items():
            if name == "solid":
                examples.append((torch.rand(batch, *shape, generator=generator) < _SOLID_SHARE).float())
                continue
            moments = spec.statistics[{"history": "fields", "params": "parameters"}.get(name, name)]
            trailing = [] if name == "params" else [1] * len(self._domain.shape)
            mean, std = (torch.tensor(values).view(-1, *trailing) for values in (moments.mean, moments.std))
            if name == "static":
                mean, std = (some[[spec.description.static.index(one) for one in self.static]] for some in (mean, std))
            # The history repeats one frame, since a trajectory's frames are alike.
            one_frame = (1, *shape[1:]) if name == "history" else shape
            values = mean + std * torch.randn(batch, *one_frame, generator=generator)
            if name == "history" and self.model.takes_any_family:
                # Such a model predicts no change from equal frames, so let them decay.
                values = mean + (values - mean) * (0.9 ** torch.arange(shape[0])).view(-1, 1, *trailing)
            examples.append(values.expand(batch, *shape).contiguous())
        return tuple(examples)
