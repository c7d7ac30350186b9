"""DyAd (Wang and others, 2022): an encoder reads the dynamics from a history, and steers a forecaster with them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from framework.layers.backbone import Convolution
from framework.models.baselines.forecasters import SteppingForecaster
from framework.models.gaps import nearest_in_time
from framework.models.mixture.fusion import ZeroLinear
from framework.models.problem import Problem
from framework.models.settings import FamilySpec, ModelSettings

_ENCODER_LAYERS = 3


class Dynamics(NamedTuple):
    """What the encoder has read."""

    code: Tensor  # (batch, width)
    loss: Tensor | float


class Dyad(SteppingForecaster):
    """A residual network, whose normalisation and padding follow a code that does not depend on the time of a history.

    The encoder's loss is the model's penalty. The code must tell the physical parameters, be the same for frames that
    come later, and have a size near one.
    """

    grid_dimensions = (2,)

    def __init__(self, settings: ModelSettings, families: Sequence[FamilySpec], layers: int = 4) -> None:
        super().__init__(settings, families, layers)
        width = settings.width
        self.encoder = Encoder(self.fields, width)
        self.to_parameters = nn.Linear(width, max(len(families[0].description.parameters), 1))
        self.lift = nn.Linear(self.channels, width)
        self.blocks = nn.ModuleList(_SteeredBlock(width) for _ in range(layers))
        self.head = ZeroLinear(width, self.fields)

    def prepare(self, problem: Problem) -> Dynamics:
        """Encode the given frames."""
        window = problem.view.window
        code = self.encoder(problem.frames[:window])
        if not problem.lesson:
            return Dynamics(code, 0.0)
        frames = torch.cat([problem.frames[:window], problem.with_gaps(problem.lesson.truth)])
        later = self.encoder(nearest_in_time(frames)[-window:])  # its gaps are filled as those of a history are
        errors = self.to_parameters(code) - problem.params, later - code, code.square().mean(1) - 1
        return Dynamics(code, sum(error.square().mean() for error in errors))

    @staticmethod
    def penalty(context: Dynamics) -> Tensor | float:
        """The encoder's loss."""
        return context.loss

    def next_frame(self, problem: Problem, frames: Sequence[Tensor], step: int, context: Dynamics) -> Tensor:
        """One step of the steered network."""
        image = self.lift(self.features(problem, frames, step)).permute(2, 3, 0, 1)
        for block in self.blocks:
            image = block(image, context.code, self.kind.wraps)
        return frames[-1] + problem.view.increment * self.head(image.permute(2, 3, 0, 1))


class Encoder(nn.Module):
    """Convolutions over time and space, and then their mean."""

    def __init__(self, fields: int, width: int) -> None:
        super().__init__()
        input_widths = [fields] + [width] * (_ENCODER_LAYERS - 1)
        self.layers = nn.ModuleList(nn.Conv3d(inputs, width, 3, (1, 2, 2), padding=1) for inputs in input_widths)
        self.output = nn.Linear(width, width)

    def forward(self, frames: Tensor) -> Tensor:
        """From (time, x, y, batch, field) to (batch, width)."""
        video = frames.permute(3, 4, 0, 1, 2)
        for layer in self.layers:
            video = functional.leaky_relu(layer(video))
        return self.output(video.mean((2, 3, 4)))


class _SteeredBlock(nn.Module):
    """Two convolutions. The code sets each channel's mean and spread (AdaIN), and what lies beyond a wall (AdaPad)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Convolution(2, width, width)
        self.second = Convolution(2, width, width)
        self.steering = nn.Linear(width, 4 * width)

    def forward(self, image: Tensor, code: Tensor, wraps: Sequence[bool]) -> Tensor:
        scale, shift, edge_scale, edge_shift = self.steering(code)[..., None, None].chunk(4, dim=1)
        padded = image
        for axis, periodic in enumerate(wraps, 2):
            ends = [padded.narrow(axis, place, 1) for place in ((-1, 0) if periodic else (0, -1))]
            before, after = ends if periodic else (end * (1 + edge_scale) + edge_shift for end in ends)
            padded = torch.cat([before, padded, after], dim=axis)
        hidden = self.first.kernel(padded)
        variance, mean = torch.var_mean(hidden, (2, 3), correction=0, keepdim=True)
        hidden = (hidden - mean) * (variance + 1e-5).rsqrt() * (1 + scale) + shift
        return image + self.second(functional.leaky_relu(hidden), wraps)
