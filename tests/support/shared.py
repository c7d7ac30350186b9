"""A small shared mixture, and solutions in closed form for it to forecast."""

import numpy as np
import torch

from data_tools.trajectory import Description
from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.problem import Problem
from framework.models.shared.model import SharedMixture
from framework.models.view import unscaled_spec
from tests.support.data import CORPUS
from tests.support.models import SHARED, family_specs, model_settings


def shared_model(toys, stir=0.0, limits=None, **changes):
    """Untrained, it has only its regression. `stir` moves every weight, so that all its parts act."""
    arguments = {"passes": 2, "terms": 2, **(limits or {})}
    settings = model_settings(**SHARED | {"forecaster": {"_target_": "shared", **arguments}} | changes)
    model = as_forecaster(SharedMixture(settings, family_specs(toys, CORPUS), **arguments))
    initialise(model, 0)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += stir * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def problem_of_history(model, history, domain, forcing=None):
    """The problem of forecasting (batch, time, field, *space), for a model that takes any family."""
    batch, given, fields, *space = history.shape
    forcing = history[:, :, :0] if forcing is None else forcing
    names = (tuple(f"{kind}{n}" for n in range(count)) for kind, count in (("u", fields), ("f", forcing.shape[2])))
    view = model.view_of(unscaled_spec(Description("history", domain, next(names), 1.0, given, forcing=next(names))))
    tensors = (history, history.new_zeros(batch, 0), history.new_zeros(batch, 0, *space), forcing)
    return Problem.of_tensors(view, tensors, domain, has_gaps=False)


def drifting(shape, frames, seed=0, speed=0.012, diffusivity=2e-4):
    """(time, 1, *space): a solution of u_t + speed Σ u_i = diffusivity Δu on a periodic box of side one."""
    random = np.random.default_rng(seed)
    position = np.stack(np.meshgrid(*(np.arange(size) / size for size in shape), indexing="ij"), -1)
    time = np.arange(frames).reshape(-1, *[1] * len(shape))
    values = np.zeros((frames, *shape))
    for k in 2 * np.pi * random.integers(-3, 4, (8, len(shape))):
        phase = position @ k - speed * k.sum() * time + random.uniform(0, 7)
        values += random.normal() * np.exp(-diffusivity * (k @ k) * time) * np.sin(phase)
    return values[:, None].astype(np.float32)


def over_persistence(forecast, frames, given):
    """The error of a forecast of `frames[:, given:]`, over that of repeating the last given frame."""
    truth = frames[:, given:]
    return float((forecast.detach() - truth).norm() / (frames[:, given - 1 : given] - truth).norm())
