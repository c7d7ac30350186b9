"""Refuse a user's loss terms, metrics, optimiser, schedule and callbacks if they cannot be made, or name nothing."""

from collections.abc import Collection, Mapping, Sequence

from data_tools.dates import is_dated
from data_tools.errors import OpmixError, require_choice
from data_tools.registry import users_callable, users_target
from framework.models.settings import FamilySpec
from framework.training.engine.whole_weights import require_working_optimiser
from framework.training.objectives.losses import Objective
from framework.training.progress import TrainingProgress
from framework.training.schedule import Schedule
from launchers.config.recipe import Recipe


def check_own_code(recipe: Recipe, families: Sequence[FamilySpec], splits: Mapping[str, Collection[str]]) -> None:
    """Check all that the user has added to a recipe. `splits` holds those that each dataset has."""
    for name, spec in recipe.evaluate.metrics.items():
        users_callable(f"evaluate.metrics.{name}", spec)
    if not recipe.rules.trains:
        return
    train = recipe.train
    Objective(recipe.objective)
    Schedule(train).rate_at(0, TrainingProgress())
    if isinstance(train.optimiser, dict):
        require_working_optimiser(train)
    for name, spec in train.callbacks.items():
        users_target(f"train.callbacks.{name}", spec)  # not made, since that may open files
    descriptions = [spec.description for spec in families]
    if train.patience and not any("val" in splits[one.family] for one in descriptions):
        raise OpmixError("train.patience needs a val split, and no dataset has one. See --split of `opmix import`.")
    fields = [name for one in descriptions for field in one.fields for name in (field, f"{one.family}/{field}")]
    named = {"objective.field_weights": list(recipe.objective.field_weights)}
    if not recipe.checkpoint:  # whose constraints may be on the fields of other families
        named |= {"model.conserve": recipe.model.conserve, "model.positive": recipe.model.positive}
        if recipe.model.cycles and not any(is_dated(one.time_units) for one in descriptions):
            raise OpmixError("model.cycles needs frames with dates, and no dataset has time units with a date.")
        if recipe.model.cycles and any(one.has_own_meshes for one in descriptions):
            raise OpmixError("model.cycles needs a climatology, which trajectories with their own meshes cannot have.")
    for setting, names in named.items():
        for name in names:
            require_choice(setting, name, dict.fromkeys(fields))
    for name, term in recipe.objective.terms.items():
        for family in term.get("families", ()):
            require_choice(f"objective.terms.{name}.families", family, [one.family for one in descriptions])
