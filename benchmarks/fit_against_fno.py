"""`recipe=fit` on neuraloperator's Darcy and Burgers files, beside that library's FNO trained for as long.

The FNO gets the whole wall time of the launch for its training steps alone, and all of the training file. Each variant
of it gets that time, and the one with the lowest test error is the one to beat.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import torch
from neuralop import H1Loss, LpLoss
from neuralop.models import FNO
from torch import Tensor

from benchmarks.commands import launch, opmix

TESTS = {"darcy": (16, 32), "burgers": (16,)}
# For Burgers: one FNO over time and space, as neuraloperator trains it, or one that steps from frame to frame.
VARIANTS = {"darcy": ("H1 loss", "L2 loss"), "burgers": ("space-time", "stepping")}
BATCH = 32
LEARNING_RATE = 5e-3
WIDTH = 32


def fit(files: Path, name: str, scratch: Path, threads: int) -> tuple[float, list[float]]:
    """Run `recipe=fit`, and return the seconds that it took and its relative L2 error on each test file."""
    opmix("import", files / f"{name}_train_16.pt", files / f"{name}_test_16.pt", "--out", scratch / "16")
    start = time.perf_counter()
    scores = [launch(scratch / "fit", threads, "recipe=fit", f"dataset={scratch / '16'}")]
    seconds = time.perf_counter() - start
    for size in TESTS[name][1:]:
        opmix("import", files / f"{name}_test_{size}.pt", "--out", scratch / str(size))
        inputs = f"checkpoint={scratch / 'fit'}", f"dataset={scratch / str(size)}"
        scores.append(launch(scratch / f"at {size}", threads, "recipe=evaluate", *inputs))
    return seconds, [some["nrmse"] for some in scores]


def pairs(path: Path) -> tuple[Tensor, Tensor]:
    """Read a file's inputs (sample, 1, *space), and its targets (sample, frame, *space) without the given frame."""
    content = torch.load(path, weights_only=True)
    x, y = content["x"].float()[:, None], content["y"].float()
    return x, y[:, 1:] if "burgers" in path.name else y[:, None]


def train_fno(files: Path, name: str, variant: str, seconds: float) -> list[float]:
    """Train the FNO for `seconds`, and return its relative L2 error on each test file."""
    torch.manual_seed(0)
    x, y = pairs(files / f"{name}_train_16.pt")
    mean, std = y.mean(), y.std()
    is_stepping = variant == "stepping"
    model = FNO((16,) * (1 if is_stepping else 2), 1, 1, WIDTH)
    loss = (H1Loss if variant == "H1 loss" else LpLoss)(d=1 if is_stepping else 2)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=1e-4)

    def predict(given: Tensor, frames: int) -> Tensor:
        if name == "darcy":
            return model(given) * std + mean
        if not is_stepping:
            return model(given[:, :, None].expand(-1, 1, frames, -1) / std)[:, 0] * std
        states = [given]
        for _ in range(frames):
            states.append(states[-1] + 0.1 * std * model(states[-1] / std))
        return torch.cat(states[1:], dim=1)

    start = time.perf_counter()
    series = torch.cat([x, y], dim=1)
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2
        chosen = torch.randint(len(x), (BATCH,))
        given, truth = x[chosen], y[chosen]
        if is_stepping:
            frame = torch.randint(y.shape[1], (BATCH,))
            given, truth = series[chosen, frame][:, None], series[chosen, frame + 1][:, None]
        optimiser.zero_grad()
        loss(predict(given, truth.shape[1]) - mean, truth - mean).backward()
        optimiser.step()
    errors = []
    for size in TESTS[name]:
        given, truth = pairs(files / f"{name}_test_{size}.pt")
        with torch.no_grad():
            error = predict(given, truth.shape[1]) - truth
        errors.append(float((error.flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)).mean()))
    return errors


def main() -> None:
    """Print the errors of both on each problem."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, help="the folder of darcy_train_16.pt and the others")
    parser.add_argument("--problems", nargs="+", choices=list(TESTS), default=list(TESTS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for name in options.problems:
        with tempfile.TemporaryDirectory() as scratch:
            seconds, errors = fit(options.files, name, Path(scratch), options.threads)
        print(f"{name}, {seconds:.0f} s each: mean relative L2 error on the test files at {TESTS[name]}")
        print(f"  {'recipe=fit':<18}", *(f"{error:.3g}" for error in errors), flush=True)
        for variant in VARIANTS[name]:
            errors = train_fno(options.files, name, variant, seconds)
            print(f"  {'FNO, ' + variant:<18}", *(f"{error:.3g}" for error in errors), flush=True)


if __name__ == "__main__":
    main()
