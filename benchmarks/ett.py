"""ETTh1 from 512 hours to 96: runs, such as those of recipe=ett, beside a linear baseline, on the same windows.

python -m benchmarks.ett DATASET RUN… [--split val]
"""

import argparse
import statistics
import warnings

import numpy as np
import torch

import opmix

LOOKBACK = 512
HORIZON = 96
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)  # of the ridge, chosen on val


def main() -> None:
    """Print the table of errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--split", default="id")
    options = parser.parse_args()
    series = {
        split: opmix.open_dataset(options.dataset, split)[0].fields.astype(float)
        for split in ("train", "val", options.split)
    }
    mean, std = series["train"].mean(0), series["train"].std(0)
    windows = {  # (window, field, time), standardised
        split: np.lib.stride_tricks.sliding_window_view((values - mean) / std, LOOKBACK + HORIZON, axis=0)
        for split, values in series.items()
    }
    past, future = np.split(windows[options.split], [LOOKBACK], axis=-1)
    print(f"MSE in training variances, over {len(past)} windows.\n\n| | all seven | oil temperature |\n|---|---|---|")

    def show(name: str, *predictions: np.ndarray) -> None:
        errors = [np.square(prediction - future).mean((0, 2)) for prediction in predictions]
        cells = [_spread([float(np.mean(error[part])) for error in errors]) for part in (slice(None), -1)]
        print(f"| {name} | {' | '.join(cells)} |")

    show("persistence", past[..., -1:])
    for name, is_relative in (("linear", False), ("linear, from the last value", True)):
        show(name, _linear(windows["train"], windows["val"], past, is_relative))
    history = torch.from_numpy(past.transpose(0, 2, 1) * std + mean)
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=opmix.UnfamiliarInputWarning):
        rollouts = [opmix.load(run).rollout(history, HORIZON).numpy() for run in options.runs]
    if rollouts:
        show("the runs", *(((rollout - mean) / std).transpose(0, 2, 1) for rollout in rollouts))


def _linear(train: np.ndarray, val: np.ndarray, past: np.ndarray, is_relative: bool) -> np.ndarray:
    """One ridge regression for all fields, from a field's own past to its whole horizon."""

    def level(windows: np.ndarray) -> np.ndarray:
        return windows[..., LOOKBACK - 1 : LOOKBACK] * is_relative

    def predict(weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
        return level(windows) + (windows[..., :LOOKBACK] - level(windows)) @ weights

    x, y = np.split((train - level(train)).reshape(-1, LOOKBACK + HORIZON), [LOOKBACK], axis=1)
    gram, moments = x.T @ x / len(x), x.T @ y / len(x)
    fits = [np.linalg.solve(gram + penalty * np.eye(LOOKBACK), moments) for penalty in PENALTIES]
    return predict(min(fits, key=lambda fit: np.square(predict(fit, val) - val[..., LOOKBACK:]).mean()), past)


def _spread(values: list[float]) -> str:
    return f"{statistics.fmean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else "")


if __name__ == "__main__":
    main()
