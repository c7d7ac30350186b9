"""Let Hydra merge the recipe files of one size with the overrides, and check the result against the schema."""

import copy
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigNode, ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException, UnsupportedInterpolationType

from data_tools.addresses import without_secrets
from data_tools.errors import OpmixError, suggestion
from data_tools.sources.mix import FamilySettings
from launchers.config.catalogue import RECIPES
from launchers.config.recipe import Recipe, dotted_items, use_short_names


def merge(size: str, groups: Sequence[str], settings: Sequence[str], site: Mapping[str, Any] | None) -> Recipe:
    """Merge the files that `groups` choose, such as recipe=fit, and then the overrides in `settings`."""
    keys = [override.partition("=")[0] for override in settings]
    added = [match[1] for key in keys if (match := re.fullmatch(r"\++data\.families\.([^.]+)\..+", key))]
    try:
        defaults = _composed(size, tuple(added), json.dumps(site), *groups)
        _check_keys([key for key in keys if not key.startswith("evaluate.probes.")], defaults)
        # Any name may be that of a probe, so none needs Hydra's +.
        settings = [re.sub(r"^\+*(evaluate\.probes[.=])", r"++\1", one) for one in settings]
        # Hydra's + refuses a key that is there, as those of a family are once it has a place.
        settings = [re.sub(r"^\+(data\.families\.[^.]+\.(weight|fusion)=)", r"\1", one) for one in settings]
        config = _overridden(defaults, settings)
        _check_added_keys(config)
        config.rules.left_out = defaults.data.left_out
        if config.model.backbone.get("_target_") != defaults.model.backbone.get("_target_"):
            _keep_only_given(config.model.backbone, "model.backbone.", keys)
        return cast(Recipe, OmegaConf.to_object(config))
    except (HydraException, OmegaConfBaseException) as error:
        cause = error if isinstance(error, OmegaConfBaseException) else error.__cause__ or error.__context__ or error
        key = getattr(cause, "full_key", None)
        message = without_secrets(str(cause).splitlines()[0])
        if str(key).startswith("cluster.setup"):  # the library quotes the value, which may hold a secret
            message = "it must be a list of shell commands. Give them in a site file, where they are taken as written."
        elif isinstance(cause, UnsupportedInterpolationType) and "by_size" in message:
            message = "${by_size:…} is not known. Put each size's values under its name: smoke, laptop, paper or large."
        raise OpmixError(f"{key}: {message}" if key else message) from None


@functools.lru_cache(maxsize=64)  # the runs of a sweep or a study share their groups
def _composed(size: str, added_families: tuple[str, ...], site: str, *groups: str) -> DictConfig:
    """Run Hydra, and give built-in classes their short names. `site` is JSON, since the cache must hash it."""
    store = ConfigStore.instance()
    store.repo["schema.yaml"] = _LazyConfig("schema.yaml", functools.partial(_schema, added_families))
    for path in RECIPES.rglob("*.yaml"):
        if (group := path.parent.relative_to(RECIPES).name) != "study":
            entry = _LazyConfig(path.name, functools.partial(_content_at_size, path, size), group, _package_of(path))
            (store.repo.setdefault(group, {}) if group else store.repo)[path.name] = entry
    store.store("site", json.loads(site) or {}, group="cluster")
    with hydra.initialize_config_module("hydra.conf", version_base="1.3"):  # `initialize` inspects the whole stack
        config = hydra.compose("config", [f"size={size}", *groups])
    use_short_names(config)
    return config


def _overridden(defaults: DictConfig, settings: list[str]) -> DictConfig:
    """A copy with these overrides, by the last step of Hydra's `compose`. Its other steps are the slow ones."""
    config = copy.deepcopy(defaults)
    ConfigLoaderImpl._apply_overrides_to_config(OverridesParser.create().parse_overrides(settings), config)
    use_short_names(config)
    return config


class _LazyConfig(ConfigNode):
    """An entry of Hydra's store that is made only if it is used. Hydra copies the whole store for each recipe."""

    def __init__(self, name: str, make: Callable[[], DictConfig], group: str = "", package: str | None = None) -> None:
        self.name = name
        self.group = group or None
        self.package = package
        self.provider = None
        self._make = make

    @functools.cached_property
    def node(self) -> DictConfig:  # type: ignore[override]
        """Its content."""
        return self._make()

    def __deepcopy__(self, memo: dict[int, Any]) -> "_LazyConfig":
        return self


@functools.cache
def _schema(added_families: tuple[str, ...]) -> DictConfig:
    schema = _writable(OmegaConf.structured(Recipe))
    for name in added_families:  # Hydra cannot make a place for them in a typed dict
        schema.data.families[name] = FamilySettings()
    return schema


@functools.cache
def _content_at_size(path: Path, size: str) -> DictConfig:
    """A recipe file, with what its `sizes` block says of this size in place of the plain values."""
    content = cast(DictConfig, OmegaConf.load(path))
    content.merge_with(content.pop("sizes", {}).get(size, {}))
    return content


@functools.cache
def _package_of(path: Path) -> str | None:
    header = re.search(r"^# *@package +(\S+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return header[1] if header else None


def _keep_only_given(node: DictConfig, prefix: str, given: Iterable[str]) -> None:
    """Drop the recipe's arguments, which are for the recipe's class, and not for one that takes its place."""
    named = {key.lstrip("+").removeprefix(prefix).partition(".")[0] for key in given if prefix in key}
    with open_dict(node):
        for key in set(node) - named:
            del node[key]


def _writable(node: Any) -> Any:
    """Unfreeze a schema: settings are frozen dataclasses, which OmegaConf would refuse to merge into."""
    if isinstance(node, DictConfig | ListConfig):
        OmegaConf.set_readonly(node, False)
        for child in node.values() if isinstance(node, DictConfig) else node:
            _writable(child)
    return node


def _check_keys(keys: Collection[str], config: DictConfig) -> None:
    """Refuse an override whose key is no setting, and suggest one that is."""
    known = [
        key
        for key, _ in dotted_items(cast(dict, OmegaConf.to_container(config)))
        if not key.startswith(("rules", "command"))
    ]
    for key in keys:
        if not key.startswith("+") and key.lstrip("~") not in known:
            # A right name at the wrong depth, as in steps=9, is likelier than the nearest spelling.
            same_name = [other for other in known if other.endswith(f".{key}")]
            raise OpmixError(f"{key} is not a setting. {suggestion(key, same_name or known)}")


def _check_added_keys(node: DictConfig, prefix: str = "") -> None:
    """Refuse a key that Hydra's + has added where the schema has no place for it."""
    fields = getattr(OmegaConf.get_type(node), "__dataclass_fields__", None)
    for key, value in node.items_ex(resolve=False):
        name = f"{prefix}{key!s}"
        if fields is not None and key not in fields:
            raise OpmixError(f"{name} is not a setting. {suggestion(name, (prefix + field for field in fields))}")
        if isinstance(value, DictConfig):
            _check_added_keys(value, f"{name}.")
