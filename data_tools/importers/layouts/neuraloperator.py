"""neuraloperator's .pt files: `x` and `y`, with no channel axis, coordinates or time step."""

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.file import File
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import SAMPLE, TIME, UNUSED, ImportOptions
from data_tools.importers.recording import Field, Part, Recording, split_named

NAME = "neuraloperator"
_FEWEST_POINTS = 4  # a shorter axis is likelier to hold channels


def recognises(file: File) -> bool:
    """Whether this is a .pt file with tensors x and y of two or more axes."""
    arrays = file.archive.arrays
    return file.archive.kind == ".pt" and all(name in arrays and arrays[name].ndim > 1 for name in "xy")


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A steady problem if x and y have one shape; else trajectories y that start from x."""
    arrays = dict(file.archive.arrays)
    x, y = map(arrays.pop, "xy")
    sizes = [size for size in x.shape[1:] if size > 1]
    is_pair = x.shape == y.shape
    if not (is_pair or y.shape[:1] + y.shape[2:] == x.shape) or not 1 <= len(sizes) <= 3 or min(sizes) < _FEWEST_POINTS:
        raise OpmixError(
            f"{file.path} has x {x.shape} and y {y.shape}, where x should be (sample, *space), and y the same or "
            "(sample, time, *space). Name y's axes, as in --fields y --inputs x --axes sample,field,x,y."
        )
    names = iter("xyz")
    given = Labelled(file.path, "x", x, (SAMPLE, *(next(names) if size > 1 else UNUSED for size in x.shape[1:])))
    result = Labelled(file.path, "y", y, given.axes if is_pair else (SAMPLE, TIME, *given.axes[1:]))
    if is_pair:
        fields = [Field("u", (Part(result),), is_anonymous=True), Field("input", (Part(given),), "input")]
        notes = ["x and y are a steady input and its output, here named input and u."]
    else:
        firsts = ((given.read(sample, range(1)), result.read(sample, range(1))) for sample in range(given.samples))
        repeats = all(np.array_equal(*pair, equal_nan=True) for pair in firsts)
        fields = [Field("u", (Part(result),) if repeats else (Part(given), Part(result)), is_anonymous=True)]
        relation = "the first frame of" if repeats else "the frame before"
        notes = [f"x is {relation} y, and all that evaluation gives a model."]
    params = {name: array.numbers() for name, array in arrays.items() if array.size in (1, given.samples)}
    notes += [f"{name} is neither a field nor a parameter, and is left out." for name in arrays if name not in params]
    # That library's grids start on the edge, so that every second point of one is the grid of half the size.
    coordinates = {axis: np.arange(size) / size for axis, size in zip(given.space, sizes, strict=True)}
    split = split_named(file.path.stem)
    return [Recording(file.path, fields, coordinates, given_frames=1, params=params, split=split, notes=notes)]
