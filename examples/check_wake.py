"""Set a surrogate of the wake beside the solver, on the new cases that examples/wake.py solved.

python examples/check_wake.py wake runs/wake table.csv
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

import opmix

GIVEN, PREDICTED = 10, 30  # frames


def vrmse(forecast: np.ndarray, truth: np.ndarray) -> float:
    """The error over each field's standard deviation, of frames (time, field, y, x) with NaN in the solid."""
    axes = (0, 2, 3)
    return float(np.mean(np.sqrt(np.nanmean((forecast - truth) ** 2, axes)) / np.nanstd(truth, axes)))


def mean_drag_and_frequency(case: xr.Dataset) -> tuple[float, float]:
    """Over the whole periods between the first and the last time at which the lift rises through its mean."""
    lift, times = (case.lift - case.lift.mean()).values, case.time.values
    before = np.flatnonzero((lift[:-1] < 0) & (lift[1:] >= 0))
    if len(before) < 2:
        return np.nan, np.nan
    rises = times[before] - lift[before] * np.diff(times)[before] / np.diff(lift)[before]
    drag = np.interp(np.linspace(rises[0], rises[-1], 1000), times, case.drag).mean()
    return drag, (len(rises) - 1) / np.ptp(rises)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
for name in ("wake", "run", "table"):
    parser.add_argument(name, type=Path)
options = parser.parse_args()
model = opmix.load(options.run)
rows = []
for design in pd.read_csv(options.table).itertuples():
    case = xr.load_dataset(options.wake / "new" / Path(design.geometry).name)
    frames = case[["u", "v", "p"]].where(case.solid < 0.5).to_dataarray().transpose("time", ...).values
    truth = frames[GIVEN : GIVEN + PREDICTED]
    with torch.no_grad():
        forecast = model.forecast(case.drop_vars(["drag", "lift"]).isel(time=slice(GIVEN)), len(truth)).frames[0]
    error, persistence = vrmse(forecast.numpy(), truth), vrmse(frames[GIVEN - 1], truth)
    drag, frequency = mean_drag_and_frequency(case)
    rows.append(
        {"Re": design.Re, "VRMSE": error, "over persistence": error / persistence}
        | {"drag": design.drag_mean, "solver's": drag, "off by %": 100 * (design.drag_mean / drag - 1)}
        | {"frequency": design.lift_frequency, "solver's ": frequency}
        | {"off by % ": 100 * (design.lift_frequency / frequency - 1), "settled": design.settled}
    )
print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format))
