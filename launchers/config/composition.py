"""From the overrides of a command line to a frozen recipe. Nothing changes a setting after that."""

import json
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from data_tools.addresses import local_path, with_public_addresses, without_secrets
from data_tools.errors import OpmixError, require_choice
from data_tools.sources.mix import DataSettings
from launchers.config.adaptation import adapt
from launchers.config.catalogue import choices, generated_families
from launchers.config.hydra_config import merge
from launchers.config.recipe import Inputs, Recipe, has_experts, with_defaults
from launchers.config.site import read_site
from launchers.config.stored_runs import in_its_folder

_GROUPS = ("recipe", "size", "model", "backbone", "data")
# Paths and names are text, and not for Hydra's grammar, in which commas, brackets and most letters are special.
_PATHS = ("run_dir", "data_dir", "dataset", "files", "checkpoint", "family")
_TEXT = (*_PATHS, "cluster")


def compose(overrides: Sequence[str], inputs: Inputs | None = None) -> Recipe:
    """The recipe that `overrides` name, at its size, completed from its checkpoint and dataset, and with its paths."""
    for override in overrides:
        if key_of(override) not in _TEXT and _parse(override).is_sweep_override():
            raise OpmixError(f"{key_of(override)} has several values. Add --multirun, or write a list in [ ].")
    given = values_of(overrides)
    if "recipe" not in given:
        raise OpmixError("Name a recipe, as in recipe=imooe_multi_pde. `opmix recipes` lists them.")
    for group in set(_GROUPS) & set(given):
        require_choice(group, without_secrets(given[group]), choices(group))
    cluster, site = _cluster(given)
    groups = [override for override in overrides if override.partition("=")[0] in _GROUPS]
    settings = [override for override in overrides if override.partition("=")[0] not in (*_GROUPS, *_TEXT)]
    recipe = merge(size_of(overrides), [f"cluster={cluster}", *groups], settings, site)
    paths: dict[str, Any] = {key: given[key] for key in _PATHS if key in given}
    recipe = replace(recipe, **paths, command=_command(overrides)).with_absolute_paths()
    keys = list(map(key_of, overrides))
    return in_its_folder(_with_safe_precision(adapt(recipe, keys, inputs or Inputs()), keys), keys)


def _with_safe_precision(recipe: Recipe, given: Sequence[str]) -> Recipe:
    """A size's bf16 is meant for a mixture's experts. Any other model takes it whole, and so only if it is `given`."""
    if recipe.train.precision != "bf16" or has_experts(recipe.model.forecaster):
        return recipe
    return with_defaults(recipe, given, "train", precision="tf32")


def compose_family(family: str, overrides: Sequence[str] = ()) -> DataSettings:
    """The `data` section of the main job on this machine, with one built-in family as its only data."""
    data_choices = generated_families()
    require_choice("family", family, data_choices)
    only_this_family = [f"data={data_choices[family]}", f"data.only=[{family}]"]
    return compose(["recipe=imooe_multi_pde", "cluster=local", *only_this_family, *overrides]).data


def _command(overrides: Sequence[str]) -> str:
    """The command line, with no secret in an address, and without the site's settings, which may hold tokens.

    Nor has it `overwrite`, which whoever copies it has not meant.
    """
    kept = (one for one in overrides if not key_of(one).startswith("cluster.") and key_of(one) != "overwrite")
    public = map(_public, kept)
    return shlex.join(["opmix", "launch", *public])


def _public(override: str) -> str:
    """An override that gives the same settings, but for the secrets of its addresses."""
    if "://" not in override:
        return override
    key = override.partition("=")[0]
    value = values_of([override])[key] if key in _TEXT else _parse(override).value()
    public = with_public_addresses(value)
    if key in _TEXT:
        return f"{key}={public}"
    return f"{key}={json.dumps(public, ensure_ascii=False)}" if public != value else without_secrets(override)


def compose_sweep(overrides: Sequence[str], inputs: Inputs | None = None) -> list[Recipe]:
    """One recipe for each point of a sweep such as seed=0,1,2, each with a run folder of its own."""
    text = [override for override in overrides if key_of(override) in _TEXT]
    try:
        parsed = [_parse(override) for override in overrides if override not in text]
        points = BasicSweeper.split_arguments(parsed, max_batch_size=None)[0]
    except HydraException as error:
        raise OpmixError(without_secrets(str(error))) from None
    recipes = [compose([*point, *text], inputs) for point in points]
    if len(recipes) <= 1:
        return recipes
    for place, recipe in enumerate(recipes):
        swept = [override for override in points[place] if any(override not in other for other in points)]
        parent = local_path(values_of(text).get("run_dir") or f"runs/{recipe.recipe}-{recipe.size}-sweep")
        run_dir = parent / re.sub(r"[^\w.,=+-]", "_", ",".join(map(_public, swept)))
        recipes[place] = in_its_folder(replace(recipe, run_dir=str(run_dir)), list(map(key_of, points[place])))
    if len({recipe.run_dir for recipe in recipes}) < len(recipes):
        raise OpmixError("The sweep has the same point twice. Give each value once.")
    return recipes


def size_of(overrides: Sequence[str]) -> str:
    """The size that `overrides` choose: by default, laptop on this machine and paper on a cluster."""
    given = values_of(overrides)
    cluster, site = _cluster(given)
    is_local = (site.get("executor") if site else cluster) == "local"
    return given.get("size", "laptop" if is_local else "paper")


def key_of(override: str) -> str:
    """The setting that an override is about, without Hydra's + or ~."""
    return override.partition("=")[0].lstrip("+~")


def values_of(overrides: Sequence[str]) -> dict[str, str]:
    """The text that each override gives its key, without quotes."""
    pairs = (override.partition("=")[::2] for override in overrides)
    return {key: re.sub(r"""^(['"])(.*)\1\Z""", r"\2", value, flags=re.DOTALL) for key, value in pairs}


def _cluster(given: dict[str, str]) -> tuple[str, dict[str, Any] | None]:
    """The choice of the cluster group; and if that is "site", the content of the user's site file."""
    name = given.get("cluster") or ("slurm" if shutil.which("sbatch") else "local")
    return (name, None) if name in choices("cluster") else ("site", read_site(name, choices("cluster")))


def _parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        raise OpmixError(  # with no value, which may hold a secret
            f"The override {without_secrets(override).partition('=')[0]} is not of the form key=value. Put a value "
            """with unusual characters in quotes that reach Hydra, as in "data.extra=['my data']"."""
        ) from None
