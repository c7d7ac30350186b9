"""Simple motions that the corpus seldom shows alone, and on which the gate sees some experts at their best."""

import numpy as np
from numpy.random import Generator

from data_tools.seeding import log_uniform
from framework.training.gate.weather import Shape, pattern


def fronts(frames: int, fields: int, space: Shape, random: Generator) -> np.ndarray:
    """(time, field, *space): steps and ramps that each move at a speed of their own, straight or as rings."""
    offsets = np.moveaxis(np.indices(space), 0, -1) - np.array(space) * random.uniform(0.3, 0.7, len(space))
    direction = random.standard_normal(len(space))
    is_round = len(space) > 1 and random.random() < 0.6
    place = np.linalg.norm(offsets, axis=-1) if is_round else offsets @ direction / np.linalg.norm(direction)
    times = (random.uniform(0, 8) + np.arange(frames)).reshape(-1, 1, *[1] * len(space))
    fastest = min(space) * random.uniform(0.25, 0.8) / times.max()
    scatter = min(space) * random.uniform(0, 0.25) * (random.random() < 0.5)  # or they all start from one place
    unsteady = log_uniform(random, 1e-3, 0.4) * times / times.max()
    values = np.zeros((frames, fields, *space))
    for _ in range(random.integers(1, 6)):
        speed = fastest * random.uniform(-1, 1) * (1 + random.normal() * unsteady)
        distance = place - scatter * random.normal() - (abs(speed) if is_round else speed) * times
        blur = np.sqrt(log_uniform(random, 0.3, 4) + random.uniform(0, 0.3) * (random.random() < 0.5) * times)
        half_width = 0.1 * blur + fastest * random.uniform(0, 0.3) * (random.random() < 0.35) * times
        upper, lower = ((distance + side * half_width) / blur for side in (1, -1))
        ramp = (np.logaddexp(upper, -upper) - np.logaddexp(lower, -lower)) / (upper - lower)  # a mean of tanh
        heights = random.standard_normal((fields, *[1] * len(space)))
        values += heights * (1 + random.normal() * unsteady) * ramp
    return values


def trains(frames: int, fields: int, space: Shape, random: Generator) -> np.ndarray:
    """(time, field, *space): rows of pulses with one period, which travel through a fixed pattern and change shape."""
    positions = np.indices(space) / np.reshape(space, (-1, *[1] * len(space)))
    direction = random.standard_normal(len(space))
    travel = np.tensordot(direction / np.linalg.norm(direction), positions, 1) * random.uniform(0.5, 5)
    times = np.arange(frames).reshape(-1, 1, *[1] * len(space))
    drift = 1 + random.normal() * log_uniform(random, 1e-4, 0.03) * times / frames
    phase = 2 * np.pi * (travel - drift * times / log_uniform(random, 7, 30))
    sharpness = log_uniform(random, 0.3, 3)
    values = random.uniform(0, 2) * pattern(fields, space, random)
    for _ in range(random.integers(1, 4)):
        shift = random.uniform(0, 2 * np.pi, (fields, *[1] * len(space))) + random.random() * pattern(1, space, random)
        values = values + pattern(fields, space, random) * np.exp(sharpness * (np.cos(phase + shift) - 1))
    return values
