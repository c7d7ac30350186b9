"""A training step of SpectralOperator beside neuraloperator's FNO of the same size, interleaved in one process."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from neuralop.layers.channel_mlp import ChannelMLP
from neuralop.models import FNO
from torch import Tensor, nn

from framework import SpectralOperator

WIDTH, MODES, LAYERS, SHAPE = 32, (16, 16), 4, (16, 1, 64, 64)


def peer(bare: bool) -> nn.Module:
    """`bare` gives it a linear lift and projection and no coordinates, which is exactly SpectralOperator's work."""
    options = {"positional_embedding": None} if bare else {}
    model = FNO(MODES, 1, 1, hidden_channels=WIDTH, n_layers=LAYERS, use_channel_mlp=False, **options)
    if bare:
        model.lifting, model.projection = ChannelMLP(1, WIDTH, n_layers=1), ChannelMLP(WIDTH, 1, n_layers=1)
    return model


def timed_step(model: nn.Module, given: Tensor, target: Tensor) -> Callable[[], float]:
    optimiser = torch.optim.AdamW(model.to(given.device).parameters())

    def step() -> float:
        start = time.perf_counter()
        optimiser.zero_grad()
        nn.functional.mse_loss(model(given), target).backward()
        optimiser.step()
        if given.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    given, target = torch.randn(2, *SHAPE, device=options.device)
    models = {
        "opmix": SpectralOperator(1, 1, width=WIDTH, modes=MODES, layers=LAYERS),
        "neuraloperator": peer(bare=False),
        "neuraloperator, bare": peer(bare=True),
    }
    steps = {name: timed_step(model, given, target) for name, model in models.items()}
    rounds = [{name: step() for name, step in steps.items()} for _ in range(5 + options.rounds)][5:]
    print(f"{options.device}, {options.threads} thread(s): median step, and its ratio to opmix's (with quartiles)")
    for name in steps:
        low, middle, high = statistics.quantiles((times[name] / times["opmix"] for times in rounds), n=4)
        milliseconds = 1e3 * statistics.median(times[name] for times in rounds)
        print(f"{name:<22}{milliseconds:7.1f} ms  {middle:.2f}× ({low:.2f}–{high:.2f})")


if __name__ == "__main__":
    main()
