"""Noise that is smooth in space and lasts through a history, as the errors of a long rollout do."""

import numpy as np

from data_tools.geometry.domain import Domain, Grid
from data_tools.geometry.resampling import positions_of

_WAVES = 32
_SHORTEST = 0.6  # of the highest wavenumber that the points hold
_CHANGING = 0.1  # of each wave, from frame to frame


def smooth_noise(random: np.random.Generator, frames: int, fields: int, domain: Domain) -> np.ndarray:
    """Random plane waves of all lengths, (time, field, *space). Their root mean square is drawn from 0 to 2."""
    if not domain.shape:
        return np.zeros((frames, fields), np.float32)
    positions = positions_of(domain)
    dimensions = positions.shape[1]
    extents = np.ptp(positions, axis=0)
    points = np.array(domain.shape) if isinstance(domain, Grid) else len(positions) ** (1 / dimensions)
    # Cycles across the domain, drawn apart for each axis, so that some waves are streaks.
    cycles = np.exp(random.uniform(np.log(1 / 4), np.log(_SHORTEST * points / 2), (_WAVES, dimensions)))
    cycles *= random.choice([-1, 1], cycles.shape)
    for number, axis in enumerate(domain.axes if isinstance(domain, Grid) else ()):
        if axis.periodic:
            cycles[:, number], extents[number] = cycles[:, number].round(), axis.length
    places = ((positions - positions.min(0)) / np.where(extents > 0, extents, 1)).astype(np.float32)
    waves = np.cos(2 * np.pi * (cycles.astype(np.float32) @ places.T + random.random((_WAVES, 1), np.float32)))
    lasting, changing = (random.standard_normal((count, fields, _WAVES), np.float32) for count in (1, frames))
    size = random.uniform(0, 2) * (2 / _WAVES) ** 0.5
    return (size * (lasting + _CHANGING * changing) @ waves).reshape(frames, fields, *domain.shape)
