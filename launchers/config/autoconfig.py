"""Choose the depth, the modes, the window and the batch of a recipe from the train split of its one dataset."""

import itertools
import math
from collections.abc import Collection

import numpy as np
import torch

from data_tools.format.dataset import Dataset
from data_tools.geometry.domain import Grid, Sphere
from data_tools.geometry.mesh import Mesh
from data_tools.loading.climatology import cycles_of
from framework.bases.selection import basis_for, kind_of
from framework.models.gaps import interpolated
from framework.models.model import forecaster_class
from framework.models.settings import ModelSettings
from framework.training.settings import STEPS_UNDER_A_BUDGET
from launchers.config.recipe import Recipe, with_defaults, with_section_defaults

_MOST_SAMPLES = 32
_TINY_GRID = 64  # points
_SHORT_RECORD = 120  # frames
_MOST_POINTS_KEPT = 2**19  # for the backward pass of a rollout, before it is recomputed instead
_WINDOW = 3
_KEPT_POWER = 0.999
_FEWEST_MODES = 16
_MODE_STEP = 8
_MOST_MODES = {1: 128, 2: 32, 3: 12}  # by dimension: a dense kernel grows with their product
_JUDGED = 8  # trajectories
_JUDGED_FOR_CYCLES = 3
_LONGEST_CYCLE = 128  # frames
_NEAR = 0.4  # of the greatest distance within a cycle
_MOST_READ = 16  # frames of each
_MOST_POINTS = 2**18  # a larger grid is not judged, and takes the most modes


def autoconfigure(recipe: Recipe, train: Dataset, given: Collection[str]) -> Recipe:
    """Follow the recipe's rules on a train split. `given` holds the keys that the user set, which are left alone."""
    points = math.prod(train.description.domain.shape)
    if forecaster_class(recipe.model).takes_any_family:  # whose weights fit any grid and any window
        recipe = with_section_defaults(recipe, given, recipe.rules.any_family)
    else:
        recipe = _with_depth(recipe, points, given)
        recipe = _with_modes_and_window(recipe, train, points, given)
        recipe = _with_seasons(recipe, train, given)
        if recipe.rules.recurring and not recipe.model.forecaster and _is_recurring_flow(train):
            recipe = with_section_defaults(recipe, given, recipe.rules.recurring)
    if "val" not in train.manifest.splits:
        recipe = with_defaults(recipe, given, "train", patience=None)
    if recipe.train.minutes:
        recipe = with_defaults(recipe, given, "train", steps=STEPS_UNDER_A_BUDGET)
    return _with_batch(recipe, train, points, given)


def _with_depth(recipe: Recipe, points: int, given: Collection[str]) -> Recipe:
    is_spectral = "kernel" in recipe.model.backbone
    if recipe.rules.spectral_layers and is_spectral and "backbone" not in given:
        recipe = with_defaults(recipe, given, "model.backbone", layers=recipe.rules.spectral_layers)
    for section, values in recipe.rules.tiny_grid.items():
        if 1 < points <= _TINY_GRID and (is_spectral or section != "model.backbone"):
            recipe = with_defaults(recipe, given, section, **values)
    return recipe


def _with_modes_and_window(recipe: Recipe, train: Dataset, points: int, given: Collection[str]) -> Recipe:
    model = recipe.model
    window = _needed_window(train)
    modes = needed_modes(train) if recipe.rules.raise_modes else min(needed_modes(train), model.modes)
    affordable = _affordable_modes(train, model, modes, recipe.rules.most_dense_weights)
    if recipe.checkpoint:  # nothing that was learned is dropped, and frozen weights gain no modes
        modes = max(model.modes, affordable) if affordable and recipe.finetune.weights == "all" else model.modes
        window = min(max(model.window, window), max(train.description.given_frames, 1))
    else:
        modes = affordable or modes
        if model.backbone.get("kernel") == "both":
            if train.description.has_own_meshes or not affordable:
                kernel = "smooth"
            else:
                kernel = "dense" if points <= _TINY_GRID else "both"
            recipe = with_defaults(recipe, given, "model.backbone", kernel=kernel)
    return with_defaults(recipe, given, "model", window=window, modes=modes)


def _with_seasons(recipe: Recipe, train: Dataset, given: Collection[str]) -> Recipe:
    """Apply the recipe's rules for dated data, which tell the model the time of year or of day."""
    cycles = recipe.model.cycles if "model.cycles" in given else cycles_of(train)
    if not (cycles and recipe.rules.seasonal) or recipe.model.forecaster:
        return recipe
    if train.description.symmetries or train.description.has_own_meshes:  # a climatology is tied to fixed points
        return recipe
    recipe = with_defaults(recipe, given, "model", cycles=cycles)
    recipe = with_section_defaults(recipe, given, recipe.rules.seasonal)
    if sum(entry.frames for entry in train.entries) <= _SHORT_RECORD:
        recipe = with_section_defaults(recipe, given, recipe.rules.short_record)
    return recipe


def _is_recurring_flow(train: Dataset) -> bool:
    """Whether the data are of a flow past a solid or from an inflow, which mostly comes back to its earlier states."""
    description = train.description
    axes = description.domain.axes if isinstance(description.domain, Grid) else ()
    if description.steady or not (description.has_solid or any("inflow" in axis.sides for axis in axes)):
        return False
    judged = {number * len(train) // _JUDGED_FOR_CYCLES for number in range(_JUDGED_FOR_CYCLES)}
    return 2 * sum(_recurs(train, index) for index in judged) > len(judged)


def _recurs(dataset: Dataset, index: int) -> bool:
    """Whether a trajectory has been near its last state before, with states far from it in between."""
    count = dataset.entries[index].frames
    last = dataset.read(index, count - 1, count).fields
    spreads = np.array(dataset.manifest.statistics["fields"].std).reshape(-1, *[1] * (last.ndim - 2))
    farthest = 0.0
    for frame in range(count - 2, max(count - 2 - _LONGEST_CYCLE, -1), -1):
        difference = (dataset.read(index, frame, frame + 1).fields - last) / np.where(spreads > 0, spreads, 1)
        if np.isnan(difference).all():
            continue
        distance = math.sqrt(np.nanmean(np.square(difference)))
        if distance < _NEAR * farthest:
            return True
        farthest = max(farthest, distance)
    return False


def _with_batch(recipe: Recipe, train: Dataset, points: int, given: Collection[str]) -> Recipe:
    samples = recipe.train.batch.group_size
    if recipe.rules.points_per_batch:
        samples = min(max(recipe.rules.points_per_batch // points, 2), _MOST_SAMPLES)
    environments = min(len({entry.environment for entry in train.entries}), max(samples // 2, 1), 8)
    recipe = with_defaults(recipe, given, "train.batch", environments=environments, samples=samples // environments)
    kept = points * recipe.train.batch.group_size * recipe.train.rollout
    return with_defaults(recipe, given, "train", recompute=None) if kept > _MOST_POINTS_KEPT else recipe


def _needed_window(dataset: Dataset) -> int:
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


def _affordable_modes(dataset: Dataset, model: ModelSettings, modes: int, most_weights: float) -> int | None:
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
