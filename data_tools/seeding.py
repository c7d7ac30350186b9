"""Random numbers that depend on a few keys alone, so that there is no state to save."""

import math
import zlib

import numpy as np


def random_for(*keys: int | str) -> np.random.Generator:
    """A random generator that depends on the keys alone."""
    # The count is a key too, because NumPy ignores trailing zeros in a seed.
    words = [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys]
    return np.random.default_rng([len(words), *words])


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    """A number between `low` and `high` whose logarithm is uniform."""
    return math.exp(random.uniform(math.log(low), math.log(high)))
