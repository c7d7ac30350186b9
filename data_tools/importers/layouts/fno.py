"""The MATLAB files of the original FNO paper: Burgers, Darcy and Navier-Stokes."""

import numpy as np

from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, fields_of

NAME = "the FNO paper's MATLAB files"
_PAIRS = (("a", "u"), ("coeff", "sol"), ("input", "output"))


def recognises(file: File) -> bool:
    """Whether this is a MATLAB file with one of the paper's pairs of input and output."""
    return file.archive.kind.startswith("MATLAB") and _pair(file.archive) is not None


def _pair(archive: Archive) -> tuple[str, str] | None:
    """The names of the input and the output, if the archive has such a pair and their shapes fit."""
    for first, second in _PAIRS:
        if first in archive.arrays and second in archive.arrays:
            given, result = (archive.arrays[name].shape for name in (first, second))
            fits = {
                "a": result == given if len(given) == 2 else len(given) == 3 and result[:-1] == given,
                "coeff": len(given) == 3 and result == given,
                "input": len(given) == 2 and (result == given or (len(result) == 3 and result[::2] == given)),
            }
            if fits[first] and min(given[1:]) > 1:
                return first, second
    return None


def read(file: File, options: ImportOptions) -> list[Recording]:
    """Darcy as a steady problem; the others as trajectories whose first frame is the input."""
    arrays = file.archive.arrays
    first, second = _pair(file.archive) or ("", "")
    space = "xy"[: arrays[first].ndim - 1]
    given = Labelled(file.path, first, arrays[first], (SAMPLE, *space))
    result = arrays[second]
    clock = next((name for name in ("t", "tspan") if name in arrays and first != "coeff"), "")
    notes = [f"{name} is left out." for name in arrays if name not in (first, second, clock)]
    if first == "coeff":
        solution = Labelled(file.path, second, result, given.axes)
        fields = [Field("sol", (Part(solution),)), *fields_of(given, "input")]
        coordinates = {axis: np.linspace(0, 1, given.size(axis)) for axis in space}
        return [Recording(file.path, fields, coordinates, dict.fromkeys(space, "zero_value"), notes=notes)]
    with_time = (SAMPLE, TIME, "x") if space == "x" else (*given.axes, TIME)
    axes = given.axes if result.ndim == given.stored.ndim else with_time
    if first == "input" and TIME in axes:
        result = result.cut(1, 1, result.shape[1])  # the generator leaves its first frame at zero
    field = Field("u" if space == "x" else "vorticity", (Part(given), Part(Labelled(file.path, second, result, axes))))
    notes.append(f"{first} is the first frame, and {second} follows it.")
    notes.append("The file does not hold the viscosity (--param).")
    coordinates = {axis: np.arange(given.size(axis)) / given.size(axis) for axis in space}
    recording = Recording(file.path, [field], coordinates, dict.fromkeys(space, "periodic"), notes=notes)
    if clock:
        times = arrays[clock].numbers()
        if len(times) == field.frames - 1 > 1:
            times = np.concatenate([2 * times[:1] - times[1], times])
        if len(times) == field.frames:
            recording.times = times
        else:
            notes.append(f"{clock} does not give the times of the {field.frames} frames, and is left out.")
    return [recording]
