"""Fill in the settings that follow from `checkpoint=` and `dataset=`, except those that the user gave."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_tools.dataset import Dataset, open_dataset
from data_tools.downloads import DownloadSettings
from data_tools.errors import OpmixError
from data_tools.stores.store import MANIFEST
from framework.mixture.settings import FamilySpec, ModelSettings
from framework.run_folder import RunFolder, located_model
from launchers.recipe import Recipe, read_config

_NEEDS = {"fit": ("dataset",), "finetune": ("checkpoint", "dataset"), "evaluate": ("checkpoint",)}
_EXAMPLES = {"dataset": "DIR, a folder that `opmix import` made", "checkpoint": "RUN, a run, an export or opmix-small"}
_FREE_IN_FINETUNING = ("model.window", "model.modes", "model.integrator", "model.substeps")
_POINTS_IN_A_BATCH = {"smoke": 2**10, "laptop": 2**12}  # other sizes keep their own batch
_LAPTOP_LAYERS = 5  # of opmix's own backbone
_MOST_SAMPLES, _TINY_GRID = 32, 64  # points
_MOST_DENSE_WEIGHTS = {"laptop": 4e6}  # beyond it, a CPU spends its time in the optimiser
_MOST_POINTS_KEPT = 2**19  # for the backward pass of a rollout, before it is recomputed instead


def adapted(recipe: Recipe, given: Collection[str]) -> Recipe:
    """`given` holds the keys of the user's overrides."""
    for key in _NEEDS.get(recipe.recipe, ()):
        if not getattr(recipe, key):
            raise OpmixError(f"recipe={recipe.recipe} needs {key}={_EXAMPLES[key]}.")
    if recipe.files and not recipe.data.download.family:
        raise OpmixError(f"recipe={recipe.recipe} imports no files=. Use `opmix import`, and then dataset=DIR.")
    if recipe.dataset and not recipe.files:  # the user has imported them
        recipe = replace(recipe, data=replace(recipe.data, download=DownloadSettings()))
    if recipe.recipe == "fit" and recipe.checkpoint:
        raise OpmixError("recipe=fit trains from scratch. To start from checkpoint=, use recipe=finetune.")
    if not recipe.checkpoint and (stray := [key for key in given if key == "family" or key.startswith("finetune.")]):
        raise OpmixError(f"{stray[0]}= is about the model in checkpoint=, which is not given.")
    if recipe.checkpoint:
        from framework.saving.models import open_model

        recipe = replace(recipe, checkpoint=str(located_model(recipe.checkpoint)))
        saved = open_model(recipe.checkpoint, recipe.trust, "trust=true")
        recipe = _with_saved_model(recipe, saved.settings, given)
        if not recipe.trains:
            return recipe if recipe.dataset or recipe.data.extra else _with_data_of_run(recipe, saved.families, given)
    if recipe.recipe in _NEEDS:
        dataset = open_dataset(recipe.dataset, cache=recipe.data.cache)
        FamilySpec.of(dataset.manifest)
        return _suited_to(recipe, Dataset(dataset.store, dataset.manifest, "train"), given)
    return recipe


def _with_saved_model(recipe: Recipe, saved: ModelSettings, given: Collection[str]) -> Recipe:
    free = _FREE_IN_FINETUNING if recipe.trains else ()
    for key in given:
        if key.partition(".")[0] in ("model", "backbone") and key not in free:
            hint = f" Only {', '.join(free)} can change." if free else ""
            raise OpmixError(f"{key} is fixed by the checkpoint, so leave it out.{hint}")
    own = {name: getattr(recipe.model, name) for name in (key.partition(".")[2] for key in free if key in given)}
    return replace(recipe, model=replace(saved, **own))


def _with_data_of_run(recipe: Recipe, families: Collection[FamilySpec], given: Collection[str]) -> Recipe:
    """The datasets that the checkpoint's run trained on."""
    folder = Path(recipe.checkpoint).resolve()
    runs = [run for run in map(RunFolder, (folder, *folder.parents[:2])) if run.config.is_file()]
    if not runs:
        raise OpmixError(f"{folder} does not say which data it was trained on. Give dataset=DIR.")
    config = read_config(runs[0])
    generated = Path(recipe.data_dir if "data_dir" in given else config["data_dir"])
    folders = [generated / name for name in (*config["data"]["families"], config["data"]["download"]["family"])]
    extra = [location for location in (config["dataset"], *config["data"]["extra"]) if location]
    known = {spec.description.family for spec in families}
    folders = [path for path in folders if path.name in known]
    if lost := [path for path in folders if not (path / MANIFEST).exists()]:
        raise OpmixError(f"The run's dataset {lost[0]} is no longer there. Give data_dir=DIR, or dataset=DIR.")
    return replace(recipe, data=replace(recipe.data, extra=[*map(str, folders), *extra]))


def _suited_to(recipe: Recipe, dataset: Dataset, given: Collection[str]) -> Recipe:
    from framework.mixture.suiting import affordable_modes, suited_modes, suited_window

    def unless_given(section: str, **values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if f"{section}.{name}" not in given}

    model, train, points = recipe.model, recipe.train, math.prod(dataset.description.domain.shape)
    modes, window = suited_modes(dataset), suited_window(dataset)
    objective = recipe.objective
    if recipe.size == "laptop" and not recipe.checkpoint and "backbone" not in given and "kernel" in model.backbone:
        model = replace(model, backbone=model.backbone | unless_given("model.backbone", layers=_LAPTOP_LAYERS))
    if recipe.size == "laptop" and not recipe.checkpoint and 1 < points <= _TINY_GRID:
        # A step there costs what its calls cost, and the error falls with the number of steps, to below the noise.
        shallow = unless_given("model.backbone", layers=2, norm=False) if "kernel" in model.backbone else {}
        model = replace(model, backbone=model.backbone | shallow)
        train = replace(train, **unless_given("train", steps=3000, rollout_start=0.95, noise=0.0))
        objective = replace(objective, **unless_given("objective", frequency=0.5))
    if recipe.size == "smoke":
        modes = min(modes, model.modes)
    affordable = affordable_modes(dataset, model, modes, _MOST_DENSE_WEIGHTS.get(recipe.size, math.inf))
    if recipe.checkpoint:  # nothing that was learned is dropped, and frozen weights gain no modes
        modes = max(model.modes, (affordable or 0) * (recipe.finetune.weights == "all"))
        window = min(max(model.window, window), max(dataset.description.given_frames, 1))
    else:
        modes = affordable or modes
        if model.backbone.get("kernel") == "both":
            kernel = "smooth" if not affordable else "dense" if points <= _TINY_GRID else "both"
            model = replace(model, backbone=model.backbone | unless_given("model.backbone", kernel=kernel))
    samples = train.batch.group_size
    if recipe.size in _POINTS_IN_A_BATCH:
        samples = min(max(_POINTS_IN_A_BATCH[recipe.size] // points, 2), _MOST_SAMPLES)
    environments = min(len({entry.environment for entry in dataset.entries}), max(samples // 2, 1), 8)
    batch = replace(
        train.batch, **unless_given("train.batch", environments=environments, samples=samples // environments)
    )
    recompute = train.recompute or points * batch.group_size * train.rollout > _MOST_POINTS_KEPT
    return replace(
        recipe,
        objective=objective,
        model=replace(model, **unless_given("model", window=window, modes=modes)),
        train=replace(train, batch=batch, **unless_given("train", recompute=recompute)),
    )
