"""Fit a readout to trajectories, from a bounded sample of their frames."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.geometry.solids import SOLID_DISTANCE
from data_tools.trajectory import Description, Trajectory
from framework.models.readout.features import Block, Features, Scales, Snapshots
from framework.models.readout.readout import Readout
from framework.models.readout.regions import regions_of
from framework.models.readout.regression import Columns, regress

Read = Callable[[int, int, int], Trajectory]  # a trajectory's frames, from a start to a stop

_MOST_VALUES = 2**24  # of all the frames that are read, unless that leaves too few
_FEWEST_FRAMES, _MOST_FRAMES = 64, 1200
_VALUES_AT_ONCE = 2**18
_FRAMES_FOR_SCALES = 16
_MOST_FEATURES = 256  # of a block
_FOLDS = 5
_ERROR = 0.01  # of each field's spread: a forecast's error that the readout must not amplify
_ERROR_WAVES = 32
_LOCALS = {
    "domain": ("one", "values", "products", "rates", "slope_products", "extremes"),
    "sides": ("values", "products", "slopes"),
    "waves": ("values", "rates"),
    "solid": ("shape", "values", "products", "rates"),
}


def readouts_of(datasets: Mapping[str, Dataset]) -> dict[str, Readout]:
    """A readout for each of some train splits that has quantities, by family."""
    return {
        family: fit_readout(data.description, [one.frames for one in data.entries], partial(data.read, remember=True))
        for family, data in datasets.items()
        if data.description.quantities
    }


@torch.no_grad()
def fit_readout(description: Description, lengths: Sequence[int], read: Read) -> Readout:
    """Fit the quantities of trajectories that have these numbers of frames. The result depends on the data alone."""
    first = int(max(lengths) > 1)  # a trajectory's first frame has none before it
    frame_size = len(description.fields) * math.prod(description.domain.shape)
    wanted = min(max(_MOST_VALUES // frame_size, _FEWEST_FRAMES), _MOST_FRAMES)
    owners, frames = _sampled([max(length - first, 0) for length in lengths], wanted)

    def window(row: int) -> Trajectory:
        return read(int(owners[row]), int(frames[row]), int(frames[row]) + first + 1)

    few = range(0, len(owners), math.ceil(len(owners) / _FRAMES_FOR_SCALES))
    firsts = np.unique(owners, return_index=True)[1]
    params = np.array([_params_of(window(row), description) for row in firsts])
    scales = _scales_of([window(row) for row in few], params)
    blocks = _blocks_for(description, params, has_rates=bool(first))
    generator = torch.Generator().manual_seed(0)
    parts: dict[Block, list[Columns]] = {block: [] for block in blocks}
    targets = []
    for rows in _runs(owners, max(_VALUES_AT_ONCE // frame_size, 1)):
        windows = [window(row) for row in rows]
        targets += [np.asarray(one.quantities)[-1] for one in windows]
        snapshots = _snapshots_of(windows, description)
        disturbed = _disturbed(snapshots, description, scales, generator)
        exact, changed = (Features(some, description, scales) for some in (snapshots, disturbed))
        for block in list(parts):
            if (values := exact(block)[0]).shape[1] > _MOST_FEATURES:
                del parts[block]
            else:
                parts[block].append(Columns(values.numpy(), (changed(block)[0] - values).numpy()))
    columns = {block: Columns(*map(np.concatenate, zip(*some, strict=True))) for block, some in parts.items()}
    regressions = []
    for name, target in zip(description.quantities, np.transpose(targets), strict=True):
        if not (is_known := np.isfinite(target)).any():
            found = f"{description.family} has no value of {name} in the {len(target)} frames from which it is learned"
            raise OpmixError(f"{found}. Leave it out, with --quantities.")
        regressions.append(regress(target, _folds_of(owners, is_known), columns))
    return Readout(description, scales, regressions)


def _sampled(counts: Sequence[int], wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """The trajectories and the frames of a sample. It is random, since even steps may keep to one phase of a wave."""
    ends = np.cumsum(counts)
    chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(wanted, ends[-1]), replace=False))
    owners = np.searchsorted(ends, chosen, side="right")
    return owners, chosen - (ends - counts)[owners]


def _runs(owners: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """The rows of each trajectory, up to so many at once."""
    for rows in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1):
        yield from np.split(rows, range(most, len(rows), most))


def _folds_of(owners: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """The fold of each row: by trajectory, so that the fit is judged on new cases; or with very few, by time."""
    known = np.unique(owners[is_known])
    if len(known) > 2:
        return np.searchsorted(known, owners) % _FOLDS
    return (np.cumsum(is_known) - 1) * _FOLDS // is_known.sum()


def _params_of(trajectory: Trajectory, description: Description) -> list[float]:
    return [trajectory.params[name] for name in description.parameters]


def _scales_of(windows: Sequence[Trajectory], params: np.ndarray) -> Scales:
    def channels(one: Trajectory) -> np.ndarray:
        groups = [one.fields[-1], None if one.forcing is None else one.forcing[-1], one.static]
        return np.concatenate([group.reshape(len(group), -1) for group in groups if group is not None])

    values = np.ma.masked_invalid(np.concatenate(list(map(channels, windows)), axis=1))
    means, spreads = (np.ma.filled(some(axis=1, dtype=float), 0) for some in (values.mean, values.std))
    typical = np.copysign(np.sqrt(np.square(params).mean(0)), params.mean(0))
    return Scales(means.tolist(), np.where(spreads, spreads, 1).tolist(), np.where(typical, typical, 1).tolist())


def _blocks_for(description: Description, params: np.ndarray, has_rates: bool) -> list[Block]:
    """The blocks that a family's data have."""
    regions = ["domain"]
    lacking = set() if has_rates else {"rates"}
    if description.domain.shape:
        regions += ["sides", "waves", "solid"] if SOLID_DISTANCE in description.static else ["sides", "waves"]
    else:
        lacking |= {"slope_products", "extremes"}
    powers = [0]
    if np.ptp(params, axis=0).any():
        powers += [1, -1] if (params * params[0] > 0).all() else [1]  # a friction goes with one over Reynolds's number
    pairs = [(local, region) for region in regions for local in _LOCALS[region] if local not in lacking]
    return [Block(*pair, power) for power in powers for pair in pairs]


def _snapshots_of(windows: Sequence[Trajectory], description: Description) -> Snapshots:
    """The last frame of each of one trajectory's windows, as a batch of one."""
    one = windows[0]
    domain = one.mesh or description.domain

    def stacked(arrays: Sequence[np.ndarray | None]) -> Tensor:
        present = [np.zeros((0, *domain.shape)) if array is None else array for array in arrays]
        return torch.from_numpy(np.array(present, np.float32))[None]

    intervals = [np.ptp(np.asarray(window.times)) / description.dt or 1.0 for window in windows]
    return Snapshots(
        domain,
        stacked([window.fields[-1] for window in windows]),
        stacked([window.fields[0] for window in windows]),
        torch.tensor([intervals], dtype=torch.float32),
        stacked([None if window.forcing is None else window.forcing[-1] for window in windows]),
        stacked([one.static])[0],
        torch.tensor([_params_of(one, description)], dtype=torch.float32),
    )


def _disturbed(snapshots: Snapshots, description: Description, scales: Scales, generator: torch.Generator) -> Snapshots:
    """The snapshots with errors like those of a forecast: waves of all lengths, which change from frame to frame."""
    frames = snapshots.frames
    places = frames.new_tensor(regions_of(snapshots.domain, description.domain).places)
    normal, uniform = (partial(draw, generator=generator) for draw in (torch.randn, torch.rand))
    points_along = places.shape[1] ** (1 / max(len(places), 1))
    wavenumbers = normal(_ERROR_WAVES, len(places)) * (2 * points_along) ** uniform(_ERROR_WAVES, 1)
    waves = (wavenumbers @ places + 2 * math.pi * uniform(_ERROR_WAVES, 1)).cos()
    sizes = _ERROR * math.sqrt(2 / _ERROR_WAVES) * frames.new_tensor(scales.spreads[: frames.shape[2]])[:, None]
    now, change = ((sizes * normal(*frames.shape[:3], _ERROR_WAVES) @ waves).view(frames.shape) for _ in range(2))
    return snapshots._replace(frames=frames + now, before=snapshots.before + now + change / 2)
