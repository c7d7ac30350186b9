"""Random fields that no equation explains, such as measurements hold beside their physics."""

import numpy as np

from data_tools.seeding import log_uniform

Shape = tuple[int, ...]


def drifting_eddies(frames: int, fields: int, space: Shape, random: np.random.Generator) -> np.ndarray:
    """(time, field, *space): periodic waves that drift and forget their past, the short ones sooner."""
    waves = _wavevectors(space)
    sizes, relative = _spectrum(space, random)
    memory = np.exp(-log_uniform(random, 3e-3, 1.5) * (1 + relative) ** random.uniform(0, 1.2))
    velocity = random.standard_normal(len(space)) * log_uniform(random, 0.05, 2.5)
    turn = np.exp(-1j * np.tensordot(velocity, waves, 1))
    kicks = sizes * (random.standard_normal((frames, fields, *space, 2)) @ [1, 1j])
    spectra = [kicks[0]]
    for kick in kicks[1:]:
        spectra.append(memory * turn * spectra[-1] + np.sqrt(1 - memory**2) * kick)
    return np.fft.ifftn(spectra, axes=range(-len(space), 0)).real


def cycle(frames: int, fields: int, space: Shape, random: np.random.Generator) -> np.ndarray:
    """(time, field, *space): a period with its harmonics, which stands or travels, as a day's heat or a wake does."""
    times = np.arange(frames).reshape(-1, 1, *[1] * len(space))
    positions = np.indices(space) / np.reshape(space, (-1, *[1] * len(space)))
    travel = np.tensordot(random.integers(-3, 4, len(space)) * (random.random() < 0.6), positions, 1)
    phase = 2 * np.pi * (times / log_uniform(random, 6, 40) + travel)
    decay = random.uniform(0.05, 0.6)
    harmonics = [
        decay**order * pattern(fields, space, random) * np.cos((order + 1) * phase + shift)
        for order in range(4)
        for shift in (0, np.pi / 2)
    ]
    return np.sum(harmonics, axis=0)


def pattern(fields: int, space: Shape, random: np.random.Generator) -> np.ndarray:
    """(field, *space): smooth and periodic, with a root mean square of one."""
    spectra = _spectrum(space, random)[0] * (random.standard_normal((fields, *space, 2)) @ [1, 1j])
    values = np.fft.ifftn(spectra, axes=range(-len(space), 0)).real
    return values / np.sqrt(np.mean(values**2))


def _wavevectors(space: Shape) -> np.ndarray:
    """(axis, *space), in radians for each cell."""
    return 2 * np.pi * np.stack(np.meshgrid(*map(np.fft.fftfreq, space), indexing="ij"))


def _spectrum(space: Shape, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The size of each wave, and its wavenumber over that from which the sizes fall."""
    relative = np.linalg.norm(_wavevectors(space), axis=0) * max(space) / (2 * np.pi * log_uniform(random, 1, 6))
    return 1 / (1 + relative ** random.uniform(1.2, 5)), relative
