"""Bring a model over from neuraloperator: the same outputs on opmix's layers. Needs `pip install '.[peers]'`."""

import timeit
from functools import partial

import torch
from neuralop.models import FNO

import opmix


def training_step(model: torch.nn.Module, fields: torch.Tensor) -> None:
    """One pass forwards and backwards."""
    model.zero_grad()
    model(fields).square().mean().backward()


fno = FNO(n_modes=(16, 16), in_channels=3, out_channels=1, hidden_channels=32)  # or your trained one
converted = opmix.from_neuraloperator(fno)

fields = torch.randn(8, 3, 64, 64)
with torch.no_grad():
    expected = fno(fields)
    print(f"relative difference: {(converted(fields) - expected).norm() / expected.norm():.1e}")

for name, model in (("neuraloperator", fno), ("opmix", converted)):
    seconds = min(timeit.repeat(partial(training_step, model, fields), number=1, repeat=5))
    print(f"{name}: {1000 * seconds:.0f} ms a training step")
