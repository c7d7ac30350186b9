"""Find the user's datasets that `data.left_out` names by their folders or addresses."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from data_tools.addresses import is_address
from data_tools.errors import OpmixError
from launchers.config.recipe import Inputs, Recipe, absolute_location


def with_left_out_families(recipe: Recipe, given: Collection[str], inputs: Inputs) -> Recipe:
    """The recipe with only names of families in `data.left_out`. A dataset given by its place joins `data.extra`.

    A run then knows it as it knows any other dataset, whose place may change and whose secrets it does not keep.
    """
    data = recipe.data
    if not data.left_out:
        return recipe
    families = {location: recipe.family_at(location, inputs) for location in recipe.given_datasets}
    known = {*data.families, data.download.family, *families.values()}
    entries = data.left_out if "data.left_out" in given else []
    names = []
    if not set(entries) & set(data.families):
        # To leave out one's own dataset is not to train on the equations that the recipe keeps for its test.
        names = [name for name in recipe.rules.left_out if name not in families.values()]
    extra = list(data.extra)
    for entry in entries:
        if entry in known or not _is_location(entry, recipe):
            names.append(entry)
            continue
        if (location := absolute_location(entry)) not in families:
            families[location] = recipe.family_at(location, inputs)
            extra.append(location)
        names.append(families[location])
    if recipe.rules.trains and recipe.dataset and families[recipe.dataset] in names:
        found = f"data.left_out names {families[recipe.dataset]}, which is the dataset= that this run trains on"
        raise OpmixError(f"{found}. Leave out another, or score this one with recipe=evaluate.")
    return replace(recipe, data=replace(data, extra=extra, left_out=list(dict.fromkeys(names))))


def _is_location(entry: str, recipe: Recipe) -> bool:
    """Whether an entry is meant as a folder or an address, and is no misspelt name."""
    return is_address(entry) or "/" in entry or Path(entry).is_dir() or recipe.is_assumed(entry)
