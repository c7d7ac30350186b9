"""Compare the estimated errors of forecasts with the true ones, and count the warnings.

A model that takes any family forecasts the `calibration` or the `held-out` cases, and another a split of datasets.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import opmix
from benchmarks.error_estimate_cases import Case, calibration_cases, held_out_cases
from data_tools.loading.batches import Batch

_FACTOR = 3  # within which an estimate counts as near
_GOOD = 0.15  # of persistence's error
_LEADS = (1, 3, 10, 30)
_MEMBERS = 3


class Outcome(NamedTuple):
    """One forecast. Its errors are by lead: root mean squares over space and the fields, each over its own spread."""

    name: str
    error: np.ndarray
    estimate: np.ndarray
    persistence: np.ndarray
    spread: np.ndarray | None  # of an ensemble about the forecast
    is_warned: bool


def main() -> None:
    """Print a Markdown table with a row for each system, and then the figures of all the forecasts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("cases", nargs="+", help="calibration, held-out, or datasets")
    parser.add_argument("--public", type=Path, help="the folder of the public files, which join the held-out cases")
    parser.add_argument("--seed", type=int, default=0, help="of the held-out cases")
    parser.add_argument("--split", default="id")
    parser.add_argument("--ensemble-every", type=int, default=8, help="make an ensemble for one case in so many")
    parser.add_argument("--every", type=int, default=1, help="take only one case in so many")
    parser.add_argument("--effort", type=float, help="0 measures the second start of a zero-shot mixture's network")
    options = parser.parse_args()
    model = opmix.load(options.checkpoint)
    outcomes = []
    for number, (case, arguments) in enumerate(itertools.islice(cases_of(options), 0, None, options.every)):
        arguments["effort"] = options.effort
        outcomes += outcomes_of(model, case, arguments, with_ensemble=number % options.ensemble_every == 0)
    report(outcomes)


def cases_of(options: argparse.Namespace) -> Iterator[tuple[Case, dict[str, Any]]]:
    """Each case, with what else a model is told of it."""
    for name in options.cases:
        if name in ("calibration", "held-out"):
            cases = calibration_cases() if name == "calibration" else held_out_cases(options.public, options.seed)
            yield from ((case, {"domain": case.domain}) for case in cases)
            continue
        dataset = opmix.open_dataset(name, options.split)
        described = dataset.description
        batch = Batch.of(list(dataset), described)
        static, forcing = batch.static if described.static else None, batch.forcing if described.forcing else None
        case = Case(described.family, described.domain, batch.fields, static, forcing, described.given_frames)
        yield case, {"family": described.family, "params": batch.params}


@torch.no_grad()
def outcomes_of(model: opmix.Forecaster, case: Case, arguments: dict[str, Any], with_ensemble: bool) -> list[Outcome]:
    """Forecast a case's trajectories."""
    history, truth = np.split(case.fields.astype(float), [case.given], axis=1)
    batch, steps, fields, *_ = truth.shape
    shares = case.domain.area_shares().ravel()
    units = np.nanstd(history.swapaxes(1, 2).reshape(batch, 1, fields, -1), axis=-1)

    def size(differences: np.ndarray) -> np.ndarray:
        """From (batch, step, field, *space) to (batch, step). Points where the truth is missing are left out."""
        is_scored = ~np.isnan(truth + history[:, -1:]).reshape(batch, steps, fields, -1)
        squares = np.nan_to_num(differences.reshape(is_scored.shape) ** 2, nan=np.inf, posinf=np.inf)
        with np.errstate(invalid="ignore"):  # a frame with no values is NaN
            return _root_mean_square(np.sqrt(np.where(is_scored, squares, 0) @ shares / (is_scored @ shares)) / units)

    arguments = arguments | {"history": case.fields[:, : case.given], "static": case.static, "forcing": case.forcing}
    forecast = model.forecast(steps=steps, **arguments)
    frames = forecast.frames.double().numpy()
    spreads = [None] * batch
    if with_ensemble:
        members = model.forecast(steps=steps, members=_MEMBERS, **arguments).frames.double().numpy()
        spreads = list(_root_mean_square(np.stack([size(member - frames) for member in members], axis=-1)))
    estimates = _root_mean_square(forecast.error.double().numpy() / units)
    columns = size(frames - truth), estimates, size(history[:, -1:] - truth), spreads, forecast.good_for.numpy() < steps
    return [Outcome(case.name, *row) for row in zip(*columns, strict=True)]


def report(outcomes: list[Outcome]) -> None:
    """Print the table, the estimate's accuracy by lead, and the ensembles' spread."""
    by_name = defaultdict(list)
    for outcome in outcomes:
        by_name[outcome.name.rstrip(" ,0123456789")].append(outcome)
    headings = [
        "forecasts",
        "warned, if worse",
        f"warned, if {_GOOD} to 0.5",
        f"warned, if under {_GOOD}",
        "near",
        "median",
    ]
    print("| system |", " | ".join(headings), "|\n" + "|---" * (1 + len(headings)) + "|")
    for name, some in [*by_name.items(), ("all", outcomes)]:
        skill = np.array([_ratio(one.error, one.persistence) for one in some])
        warned = np.array([one.is_warned for one in some])
        bands = skill > 1, (skill >= _GOOD) & (skill < 0.5), skill < _GOOD
        counts = " | ".join(f"{warned[band].sum()} of {band.sum()}" for band in bands)
        print(f"| {name} | {len(some)} | {counts} | {_accuracy([_ratio(one.error, one.estimate) for one in some])} |")
    print("\n| lead | forecasts | near | median |\n|---|---|---|---|")
    for lead in _LEADS:
        ratios = [one.error[lead - 1] / one.estimate[lead - 1] for one in outcomes if len(one.error) >= lead]
        if ratios:
            print(f"| {lead} | {len(ratios)} | {_accuracy(ratios)} |")
    spreads = [_ratio(one.spread, one.error) for one in outcomes if one.spread is not None]
    low, median, high = np.nanquantile(spreads, [0.1, 0.5, 0.9])
    print(f"\nSpread over error, in {len(spreads)} ensembles: {median:.2f}, and {low:.2f} to {high:.2f} for 80%.")


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=-1))


def _ratio(errors: np.ndarray, others: np.ndarray) -> float:
    """One error over another in the whole rollout, at the leads where the first is known."""
    is_scored = ~np.isnan(errors)
    return float(_root_mean_square(errors[is_scored]) / _root_mean_square(others[is_scored]))


def _accuracy(ratios: list[float]) -> str:
    """Two cells: the share of true errors that lie near their estimates, and their median ratio. NaN is not near."""
    return f"{np.mean([1 / _FACTOR < ratio < _FACTOR for ratio in ratios]):.0%} | {np.nanmedian(ratios):.2f}"


if __name__ == "__main__":
    main()
