"""Recognise a global latitude-longitude grid from its coordinates."""

from dataclasses import dataclass

import numpy as np

from data_tools.domain import SPHERE_GRIDS, Sphere
from data_tools.errors import OpmixError

_TOLERANCE = 0.02  # of a grid step: coordinates are often stored rounded


@dataclass(frozen=True)
class Globe:
    sphere: Sphere
    rows: np.ndarray  # the file's, in the sphere's order
    columns: np.ndarray
    notes: list[str]


def recognise_globe(latitudes: np.ndarray, longitudes: np.ndarray, label: str) -> Globe:
    """Coordinates in degrees."""
    rows, notes = np.argsort(-latitudes), []
    if rows[0] != 0:
        notes.append("Latitudes are turned to run from north to south.")
    unwrapped = np.unwrap(longitudes, period=360)
    columns = np.argsort(unwrapped)
    if abs(np.ptp(unwrapped) - 360) < _TOLERANCE * 360 / len(columns):
        columns = columns[:-1]
        notes.append("The last longitude repeats the first, and is left out.")
    if min(len(rows), len(columns)) >= 3:
        for grid in SPHERE_GRIDS:
            sphere = Sphere(len(rows), len(columns), grid, float(unwrapped[columns[0]]))
            row_error = np.abs(90 - np.degrees(sphere.colatitudes()) - latitudes[rows]).max() * len(rows) / 180
            column_error = np.abs(np.degrees(sphere.longitudes()) - unwrapped[columns]).max() * len(columns) / 360
            if max(row_error, column_error) < _TOLERANCE:
                return Globe(sphere, rows, columns, notes)
    raise OpmixError(
        f"{label} is not on a global grid: it has {len(latitudes)} latitudes from {latitudes[0]:g} to "
        f"{latitudes[-1]:g}, and {len(longitudes)} longitudes from {longitudes[0]:g} to {longitudes[-1]:g}. Latitudes "
        "must be Gauss nodes or evenly spaced from pole to pole, and longitudes evenly spaced all the way round."
    )
