"""Time steps in turns, and count the memory and the GEMM work of one."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from framework.training.counting import CostCounter

Step = Callable[[], object]
Times = dict[str, list[float]]  # the seconds of each round, by the step's name


@dataclass(frozen=True)
class Bench:
    """Where and how often to measure, and the clock."""

    device: torch.device
    rounds: int
    is_quick: bool  # tiny sizes, to check that all of it runs

    def seconds(self, step: Step) -> float:
        """Run a step once and time it, with all the work that it queues on a GPU."""
        self.wait()
        start = time.perf_counter()
        step()
        self.wait()
        return time.perf_counter() - start

    def wait(self) -> None:
        """Wait until the GPU, if there is one, has finished its work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def in_turns(self, steps: Mapping[str, Step], rounds: int | None = None, warm_up: int = 2) -> Times:
        """Time each step in every round. They take turns, so that a machine whose speed drifts slows all alike."""
        count = warm_up + (rounds or self.rounds)
        times = [{name: self.seconds(step) for name, step in steps.items()} for _ in range(count)]
        return {name: [one[name] for one in times[warm_up:]] for name in steps}

    @functools.cached_property
    def gemm_peak(self) -> float:
        """The floating-point operations a second in the best of several large matrix products."""
        size = 256 if self.is_quick else 1536 if self.device.type == "cpu" else 8192
        a, b, out = torch.randn(3, size, size, device=self.device)
        return 2 * size**3 / min(self.seconds(lambda: torch.mm(a, b, out=out)) for _ in range(8))


def training_step(model: nn.Module, loss: Callable[[], Tensor], capturable: bool = False) -> Step:
    """One step of training with PyTorch's quickest AdamW: the fused one, unless weights are complex."""
    is_real = not any(weight.is_complex() for weight in model.parameters())
    quickest: dict[str, Any] = {"fused": True} if is_real else {"foreach": True}
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, capturable=capturable, **quickest)

    def step() -> None:
        loss().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def cost_of(model: nn.Module, step: Step) -> tuple[int, int]:
    """Count a step's peak bytes, with the weights and Adam's two moments, and its GEMMs' operations.

    The step must have run before, or the optimiser's state would count twice.
    """
    device = next(model.parameters()).device.type
    with CostCounter(device) as usual:
        step()
    with CostCounter(device, as_cpu=True) as in_torch:  # with the products that the backward pass repeats
        step()
    return usual.peak + 3 * sum(weight.nbytes for weight in model.parameters()), in_torch.flops


def ratios(slower: Sequence[float], quicker: Sequence[float]) -> list[float]:
    """How many times longer one step took than another, round by round."""
    return [one / other for one, other in zip(slower, quicker, strict=True)]


def with_spread(values: Sequence[float]) -> str:
    """The median and the quartiles as text."""
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive") if len(values) > 1 else [*values] * 3
    return f"{middle:.2f} ({low:.2f}–{high:.2f})"


def milliseconds(seconds: Sequence[float]) -> str:
    """The median of some times as text, in milliseconds."""
    median = 1e3 * statistics.median(seconds)
    return f"{median:,.0f}" if median >= 10 else f"{median:.2g}"


def megabytes(size: float) -> str:
    """A number of bytes as text, in megabytes."""
    return f"{size / 1e6:,.0f}"


def row(*cells: object) -> str:
    """One line of a Markdown table."""
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    """The first two lines of a Markdown table."""
    return row(*cells) + "\n|" + "---|" * len(cells)
