"""The MATLAB files of the original FNO paper: Burgers, Darcy and Navier-Stokes."""

import numpy as np

from data_tools.importers.containers.archive import Archive
from data_tools.importers.file import File
from data_tools.importers.options import SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Labelled, Part, Recording

NAME = "the FNO paper's MATLAB files"
_PAIRS = (("a", "u"), ("coeff", "sol"), ("input", "output"))


def recognises(file: File) -> bool:
    return file.archive.kind.startswith("MATLAB") and _pair(file.archive) is not None


def _pair(archive: Archive) -> tuple[str, str] | None:
    for first, second in _PAIRS:
        if first in archive.arrays and second in archive.arrays:
            given, result = archive.arrays[first].shape, archive.arrays[second].shape
            fits = {
                "a": result == given if len(given) == 2 else len(given) == 3 and result[:-1] == given,
                "coeff": len(given) == 3 and result == given,
                "input": len(given) == 2 and (result == given or (len(result) == 3 and result[::2] == given)),
            }
            if fits[first] and min(given[1:]) > 1:
                return first, second
    return None


def read(file: File, options: ImportOptions) -> list[Recording]:
    path, arrays = file.path, file.archive.arrays
    first, second = _pair(file.archive) or ("", "")
    space, result = "xy"[: arrays[first].ndim - 1], arrays[second]
    given, sizes = (
        Labelled(path, first, arrays[first], (SAMPLE, *space)),
        dict(zip(space, arrays[first].shape[1:], strict=True)),
    )
    notes = [f"{name} is left out." for name in arrays if name not in (first, second, "t", "tspan")]
    if first == "coeff":
        fields = [
            Field("sol", (Part(Labelled(path, second, result, given.axes)),)),
            Field("coeff", (Part(given),), "input"),
        ]
        coordinates = {axis: np.linspace(0, 1, size) for axis, size in sizes.items()}
        return [Recording(path, fields, coordinates, dict.fromkeys(space, "zero_value"), notes=notes)]
    axes = (
        given.axes if result.ndim == given.stored.ndim else (SAMPLE, TIME, "x") if space == "x" else (*given.axes, TIME)
    )
    if first == "input" and TIME in axes:
        result = result.cut(1, 1, result.shape[1])  # the generator leaves its first frame at zero
    field = Field("u" if space == "x" else "vorticity", (Part(given), Part(Labelled(path, second, result, axes))))
    notes += [
        f"{first} is the first frame, and {second} follows it.",
        "The file does not hold the viscosity (--param).",
    ]
    coordinates = {axis: np.arange(size) / size for axis, size in sizes.items()}
    recording = Recording(path, [field], coordinates, dict.fromkeys(space, "periodic"), notes=notes)
    if clock := arrays.get("t") or arrays.get("tspan"):
        times = clock.numbers()
        if len(times) == field.frames - 1 > 1:
            times = np.concatenate([2 * times[:1] - times[1], times])
        recording.times = times if len(times) == field.frames else None
    return [recording]
