"""The window and the modes that suit a dataset, judged from its train split alone."""

import itertools
import math

import numpy as np
import torch

from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Sphere
from data_tools.geometry.mesh import Mesh
from framework.bases.selection import basis_for, kind_of
from framework.models.gaps import interpolated
from framework.models.settings import ModelSettings

_WINDOW = 3
_KEPT_POWER = 0.999
_FEWEST_MODES = 16
_MODE_STEP = 8
_MOST_MODES = {1: 128, 2: 32, 3: 12}  # by dimension: a dense kernel grows with their product
_JUDGED = 8  # trajectories
_MOST_READ = 16  # frames of each
_MOST_POINTS = 2**18  # a larger grid is not judged, and takes the most modes


def needed_window(dataset: Dataset) -> int:
    """The frames to read: a few, which tell a field's rate of change; or for a time series, all that are given."""
    given = dataset.description.given_frames
    return max(min(given, _WINDOW) if dataset.description.domain.shape else given, 1)


def needed_modes(dataset: Dataset) -> int:
    """The modes that hold nearly all the power of what is to be predicted, and no more than the grid has."""
    domain = dataset.description.domain
    if isinstance(domain, Mesh) or not domain.shape:
        return _FEWEST_MODES
    on_grid = domain.exact_degrees if isinstance(domain, Sphere) else max(domain.shape)
    most = min(_MOST_MODES.get(len(domain.shape), 4), on_grid)
    if most <= _FEWEST_MODES or np.prod(domain.shape) > _MOST_POINTS:
        return most
    targets = _targets(dataset)
    shares = torch.from_numpy(domain.area_shares())
    whole = torch.tensordot(shares, targets.square(), shares.ndim).sum(0)
    for modes in range(_FEWEST_MODES, most, _MODE_STEP):
        basis = basis_for(domain, modes, like=targets)
        kept = torch.tensordot(basis.multiplicities, basis.analyse(targets).square().sum((1, 2)), 1)
        if (kept >= _KEPT_POWER * whole).all():
            return modes
    return most


def affordable_modes(dataset: Dataset, model: ModelSettings, modes: int, most_weights: float) -> int | None:
    """Up to `modes`, the most for which there are data enough to learn a dense kernel; None if there are for none.

    With fewer values than weights it learns the training set by heart, and the smooth kernel alone does better.
    """
    domain = dataset.description.domain
    values = sum(entry.frames for entry in dataset.entries) * len(dataset.description.fields) * math.prod(domain.shape)
    for count in (*range(modes, _FEWEST_MODES, -_MODE_STEP), min(modes, _FEWEST_MODES)):
        kind = kind_of(domain, count)
        weights = kind.modes * (1 + kind.complex) * model.width**2 * model.backbone.get("layers", 1) * model.experts
        if weights <= min(values, most_weights):
            return count
    return None


def _targets(dataset: Dataset) -> torch.Tensor:
    """(*space, sample, field): changes from one frame to the next, or a steady family's fields about their mean."""
    domain = dataset.description.domain
    mean = torch.tensor(dataset.manifest.statistics["fields"].mean, dtype=torch.float64)
    targets = []
    for index in sorted({number * len(dataset) // _JUDGED for number in range(_JUDGED)}):
        frames = torch.from_numpy(_measured_frames(dataset, index).astype(np.float64)).movedim(1, -1)
        targets.append(frames[-1] - (frames[0] if len(frames) > 1 else mean))
    return interpolated(torch.stack(targets, dim=-2)[None], domain)[0]  # the edges of gaps would count as short waves


def _measured_frames(dataset: Dataset, index: int) -> np.ndarray:
    """Two frames from the middle of a trajectory on, passing over any that are wholly missing; or its only one."""
    count = dataset.entries[index].frames
    middle = (count - 1) // 2
    frames = (dataset.read(index, n, n + 1).fields for n in range(middle, min(middle + _MOST_READ, count)))
    measured = list(itertools.islice((frame for frame in frames if not np.isnan(frame).all()), 2))
    return (
        np.concatenate(measured) if len(measured) == 2 else dataset.read(index, middle, min(middle + 2, count)).fields
    )
