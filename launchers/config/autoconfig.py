"""Choose the depth, the modes, the window and the batch of a recipe from its one dataset."""

import math
from collections.abc import Collection

from data_tools.format.dataset import Dataset
from data_tools.loading.climatology import cycles_of
from framework.models.model import forecaster_class
from framework.training.settings import STEPS_UNDER_A_BUDGET
from launchers.config.data_analysis import affordable_modes, needed_modes, needed_window
from launchers.config.recipe import Recipe, with_defaults, with_section_defaults

_MOST_SAMPLES = 32
_TINY_GRID = 64  # points
_SHORT_RECORD = 120  # frames
_MOST_POINTS_KEPT = 2**19  # for the backward pass of a rollout, before it is recomputed instead


def autoconfigure(recipe: Recipe, train: Dataset, given: Collection[str]) -> Recipe:
    """Follow the recipe's rules on a train split. `given` holds the keys that the user set, which are left alone."""
    points = math.prod(train.description.domain.shape)
    if forecaster_class(recipe.model).takes_any_family:  # whose weights fit any grid and any window
        recipe = with_section_defaults(recipe, given, recipe.rules.any_family)
    else:
        recipe = _with_depth(recipe, points, given)
        recipe = _with_modes_and_window(recipe, train, points, given)
        recipe = _with_seasons(recipe, train, given)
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
    window = needed_window(train)
    modes = needed_modes(train) if recipe.rules.raise_modes else min(needed_modes(train), model.modes)
    affordable = affordable_modes(train, model, modes, recipe.rules.most_dense_weights)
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


def _with_batch(recipe: Recipe, train: Dataset, points: int, given: Collection[str]) -> Recipe:
    samples = recipe.train.batch.group_size
    if recipe.rules.points_per_batch:
        samples = min(max(recipe.rules.points_per_batch // points, 2), _MOST_SAMPLES)
    environments = min(len({entry.environment for entry in train.entries}), max(samples // 2, 1), 8)
    recipe = with_defaults(recipe, given, "train.batch", environments=environments, samples=samples // environments)
    kept = points * recipe.train.batch.group_size * recipe.train.rollout
    return with_defaults(recipe, given, "train", recompute=recipe.train.recompute or kept > _MOST_POINTS_KEPT)
