"""The log's measures of speed: samples a second, and the share of the device's peak that the model's products reach."""

import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch

from framework.replay.graphs import has_graphs
from framework.training.engine.passes import Passes
from framework.training.step import LocalBatch, forward_flops

_RECENT_STEPS = 12  # single steps differ by family, and are not read at an even pace
_PRODUCTS_FOR_A_FORWARD_ONE = 3  # the backward pass has two. Those that are recomputed do not count
# By a part of its name, a GPU's TFLOP/s in float32, tf32 and bf16: NVIDIA's figures, without sparsity.
_PEAKS = {
    "H100 PCIe": (51, 378, 756),
    "H100 NVL": (60, 417, 835),
    "H200 NVL": (60, 417, 835),
    "H100": (67, 494, 989),
    "H200": (67, 494, 989),
    "A100": (19.5, 156, 312),
    "L40S": (91.6, 183, 362),
}


def peak_flops(name: str, precision: str) -> float | None:
    """The most operations a second of a GPU of this name, in a `train.precision`; None for one that is not known."""
    peaks = next((peaks for part, peaks in _PEAKS.items() if re.search(rf"{part}\b(?!.*MIG)", name)), None)
    return peaks and 1e12 * peaks[("float32", "tf32", "bf16").index(precision)]


class Work(NamedTuple):
    """What one step does."""

    samples: int  # of all the ranks
    flops: float  # of this rank


class Throughput:
    """Follows the speed of the recent steps. All ranks call `work_of`."""

    def __init__(self, passes: Passes) -> None:
        device = passes.ranks.device
        self._passes = passes
        self._counts_flops = has_graphs(device)  # on every rank or none, since it runs the model
        name = torch.get_device_module(device).get_device_name() if self._counts_flops else ""
        self._peak = peak_flops(name, passes.settings.precision)
        self._flops: dict[tuple[str, int], float] = {}  # of a group, by its family and rollout
        self._recent: deque[tuple[int, float, float]] = deque(maxlen=_RECENT_STEPS)

    def work_of(self, batches: Sequence[LocalBatch]) -> Work:
        """Count the work of a step. The first of each shape is forecast once more for that."""
        samples = sum(len(local.group.windows) for local in batches)
        return Work(samples, sum(map(self._flops_of, batches)) if self._counts_flops else 0.0)

    def _flops_of(self, local: LocalBatch) -> float:
        if (key := (local.group.family, local.group.rollout)) not in self._flops:
            self._flops[key] = _PRODUCTS_FOR_A_FORWARD_ONE * forward_flops(self._passes, local)
        return self._flops[key]

    def entries(self, work: Work, seconds: float) -> dict[str, float]:
        """The log's entries, after one more step that took so long."""
        self._recent.append((*work, seconds))
        samples, flops, seconds = map(sum, zip(*self._recent, strict=True))
        speed = {"samples_per_second": samples} | ({"share_of_peak": flops / self._peak} if self._peak else {})
        return {name: float(f"{amount / max(seconds, 1e-9):.4g}") for name, amount in speed.items()}
