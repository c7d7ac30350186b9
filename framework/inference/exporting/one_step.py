"""One step of one family, on one domain, as a module of plain tensors that can be traced."""

import torch
from torch import Tensor, nn

from data_tools.geometry.domain import Domain
from framework.bases.waves import transforms_by
from framework.inference.inputs import Inputs
from framework.inference.predictor import Chunk, Predictor
from framework.models.model import Model


class OneStep(nn.Module):
    """Predicts one frame (batch, field, *space) from history, params, static and forcing, if the family has them."""

    def __init__(self, model: Model, family: str, domain: Domain) -> None:
        super().__init__()
        self.model = model
        self._family = family
        self._domain = model.view(family).seen_as(domain)
        description = model.view(family).description
        window = model.view(family).window
        self._shapes = {
            "history": (window, len(description.fields), *domain.shape),
            "params": (len(description.parameters),),
            "static": (len(description.static), *domain.shape),
            "forcing": (window + 1, len(description.forcing), *domain.shape),
        }
        self.inputs = {name: shape for name, shape in self._shapes.items() if all(shape)}  # without the batch

    def forward(self, *inputs: Tensor) -> Tensor:
        """Predict one frame from `inputs`, which are physical and in the order of `self.inputs`."""
        given = iter(inputs)
        batch = inputs[0].shape[0]
        history, params, static, forcing = (
            next(given) if all(shape) else inputs[0].new_zeros(batch, *shape) for shape in self._shapes.values()
        )
        posed = Inputs(self.model.view(self._family), self._domain, history, params, static, forcing, effort=0.0)
        chunks: list[Chunk] = []
        with transforms_by("gemm"):  # ONNX has no complex numbers
            Predictor(self.model, 1).predict(posed, chunks.append)
        return chunks[0].frames[0, :, 0]

    def example(self, batch: int) -> tuple[Tensor, ...]:
        """Random inputs with the means and spreads of the training data."""
        statistics = self.model.families[self._family].statistics
        generator = torch.Generator().manual_seed(batch)
        examples = []
        for name, shape in self.inputs.items():
            moments = statistics[{"history": "fields", "params": "parameters"}.get(name, name)]
            trailing = [] if name == "params" else [1] * len(self._domain.shape)
            mean, std = (torch.tensor(values).view(-1, *trailing) for values in (moments.mean, moments.std))
            # The history repeats one frame, since a trajectory's frames are alike.
            one_frame = (1, *shape[1:]) if name == "history" else shape
            values = mean + std * torch.randn(batch, *one_frame, generator=generator)
            if name == "history" and self.model.takes_any_family:
                # Such a model predicts no change from equal frames, so let them decay.
                values = mean + (values - mean) * (0.9 ** torch.arange(shape[0])).view(-1, 1, *trailing)
            examples.append(values.expand(batch, *shape).contiguous())
        return tuple(examples)
