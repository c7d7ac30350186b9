"""What an instrument makes of a solution: a window of it, on a coarser grid, with noise and with gaps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from data_tools.seeding import log_uniform


def random_view(
    dimensions: int, size: int, points: int, refinement: int, random: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """The function from (…, *space) with `size` points along each axis to a window of `points` coarser cells.

    Each cell holds the mean of `refinement` points along each axis, or the value at one of them.
    """
    width = points * refinement
    firsts = random.integers(size - width + 1, size=dimensions) if width < size else [0] * dimensions
    takes_means = refinement > 1 and random.random() < 0.6
    index: Any = (..., *(slice(first, first + width, 1 if takes_means else refinement) for first in firsts))

    def seen(values: np.ndarray) -> np.ndarray:
        part = values[index]
        if not takes_means:
            return part
        cells = part.reshape(*part.shape[:-dimensions], *(points, refinement) * dimensions)
        return cells.mean(tuple(range(-1, -2 * dimensions, -2)))

    return seen


def root_mean_square(frames: np.ndarray) -> np.ndarray:
    """The root mean square of each field of (time, field, *space). The other axes are kept, with a length of one."""
    return np.sqrt(np.mean(frames**2, axis=(0, *range(2, frames.ndim)), keepdims=True))


def with_noise(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The frames (time, field, *space), with white noise that is smaller than the change between them."""
    noise = log_uniform(random, 3e-3, 0.3) * root_mean_square(np.diff(frames, axis=0))
    return frames + noise * random.standard_normal(frames.shape, np.float32)


def with_gaps(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The frames, with NaN at scattered points, in a patch that is never measured, or in some whole frames."""
    times, _, *space = frames.shape
    share = log_uniform(random, 0.02, 0.2)
    kind = random.choice(("points", "patch", "frames"))
    missing = np.zeros((times, 1, *space), bool)
    if kind == "points":
        missing = random.random(missing.shape) < share
    elif kind == "patch":
        widths = [max(round(size * share ** (1 / len(space))), 1) for size in space]
        firsts = [random.integers(size - width + 1) for size, width in zip(space, widths, strict=True)]
        patch: Any = (..., *(slice(first, first + width) for first, width in zip(firsts, widths, strict=True)))
        missing[patch] = True
    else:
        missing[random.integers(4) :: random.integers(4, 12)] = True
    return np.where(missing, np.float32(np.nan), frames)
