"""A source that stores nothing."""

import numpy as np

from data_tools.format.statistics import Moments
from data_tools.loading.source import Source, Window
from data_tools.seeding import random_for
from data_tools.trajectory import Description
from opmix import Axis, Grid, Trajectory


class TravellingWaves(Source):
    """Never gives a trajectory twice: each is solved when it is read, from its number."""

    def __init__(self):
        self.description = Description("waves", Grid([Axis("x", 8)]), ["u"], 0.05, 2)
        self.statistics = {
            "fields": Moments((1,), (0,), (0.7,), (-1,), (1,)),
            "increments": Moments((1,), (0,), (0.2,), (-0.3,), (0.3,)),
        }
        self.fingerprint = "travelling waves"

    def longest_rollout(self, history):
        return 100

    def windows(self, seed, turn, batch, history, rollout):
        numbers = random_for(seed, "waves", turn).integers(2**31, size=batch.group_size)
        return [Window(int(number), slot // batch.samples, 0, history + rollout) for slot, number in enumerate(numbers)]

    def read(self, window):
        position = np.arange(8) / 8 - 0.05 * np.arange(window.start, window.stop)[:, None]
        phase = random_for(window.trajectory).random()
        return Trajectory(np.sin(2 * np.pi * (position + phase))[:, None].astype(np.float32))
