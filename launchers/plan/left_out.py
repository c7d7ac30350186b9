"""Check before training that the left-out datasets can be scored, and that the model will not have seen them."""

from collections.abc import Mapping, Sequence

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from data_tools.notices import Notice
from data_tools.sources.mix import MixedDataset
from framework.evaluation.evaluation_set import EvaluationSet
from framework.inference.matching import view_for
from framework.models.model import Model
from framework.saving.models import SavedModel
from launchers.config.recipe import Recipe


def scored_splits(recipe: Recipe, dataset: MixedDataset, present: Sequence[str]) -> list[str]:
    """Those of `evaluate.splits` that a dataset has. If a left-out one has none, all its splits are as new."""
    wanted = [split for split in recipe.evaluate.splits if split in present]
    return wanted or (list(present) if dataset.is_left_out else [])


def check_left_out(
    recipe: Recipe, model: Model, datasets: Sequence[MixedDataset], stored: Mapping[str, Dataset]
) -> None:
    """Refuse a left-out dataset that `model` could not forecast after its training, or that it trains on after all."""
    trained = [stored[one.family] for one in datasets if one.family in stored and not one.is_left_out]
    for one in (one for one in datasets if one.is_left_out):
        if not model.takes_any_family:
            found = f"This model cannot forecast {one.family} without training on it"
            raise OpmixError(f"{found}. Give data.left_out=[], or use recipe=shared, whose model takes any family.")
        if one.solver or (dataset := stored.get(one.family)) is None:
            continue
        if copies := [other.store for other in trained if _is_copy(dataset, other)]:
            raise OpmixError(
                f"{one.family} cannot be left out, since {copies[0]} holds the same data. Remove that one."
            )
        view = view_for(model, dataset, None)
        for split in scored_splits(recipe, one, list(dataset.manifest.splits)):
            EvaluationSet(Dataset(dataset.store, dataset.manifest, split), view, recipe.evaluate)


def _is_copy(dataset: Dataset, trained: Dataset) -> bool:
    """Whether two datasets are one under two names. Their shards would differ, since those hold the name."""
    return dataset.manifest.statistics == trained.manifest.statistics


def seen_before(datasets: Sequence[MixedDataset], saved: SavedModel | None) -> list[Notice]:
    """A warning for each left-out dataset whose family the checkpoint has trained on."""
    seen = {spec.description.family for spec in saved.families} if saved else set()
    text = "{} is left out, but the checkpoint was trained on a family of that name. Its scores may not be zero-shot."
    return [
        Notice.warning("data", text.format(one.family)) for one in datasets if one.is_left_out and one.family in seen
    ]
