"""Read a step's results without making the device wait for the host."""

import torch
from torch import Tensor

from framework.replay.graphs import has_graphs

_STEPS_AHEAD = 2


def steps_ahead(device: torch.device) -> int:
    """How many further steps the host queues on a device before it reads one's results."""
    return _STEPS_AHEAD if has_graphs(device) else 0


class LateValues:
    """A vector on its way to the host. Its copy is queued behind the work that makes it, and before any later work."""

    def __init__(self, values: Tensor) -> None:
        self._arrived = torch.get_device_module(values.device).Event() if steps_ahead(values.device) else None
        self._values = values.to("cpu", non_blocking=self._arrived is not None)
        if self._arrived:
            self._arrived.record()

    def read(self) -> list[float]:
        """The values, once they have come."""
        if self._arrived:
            self._arrived.synchronize()
        return self._values.tolist()
