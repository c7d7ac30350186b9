"""Find a class by its name in a recipe or a stored model: one of opmix's own, or a user's."""

import functools
import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from data_tools.errors import OpmixError, suggestion

_ACCEPTED = {int: (int,), float: (int, float), bool: (bool,), str: (str,)}


class BuiltIn(NamedTuple):
    """One of opmix's own classes. Both paths are within its registry's package."""

    path: str  # where it lies today
    alias: str | None = None  # where it lay in format version 1, which stores it by that path


@dataclass(frozen=True)
class Registry:
    """The subclasses of `base` that opmix has, by short names that stay the same when their files move.

    Classes are named as text, and imported only when they are asked for.
    """

    package: str
    base: str
    built_in: Mapping[str, BuiltIn]

    def stored_name(self, name: str) -> str:
        """The one spelling of a class that is stored, so that a run keeps its folder whichever was typed."""
        short = self._short_name(name)
        alias = self.built_in[short].alias if short else None
        return f"{self.package}.{alias}" if alias else short or name

    def is_own(self, name: str) -> bool:
        """Whether loading `name` would import opmix's own code only."""
        return name in self.built_in or name.startswith(f"{self.package}.")

    def load(self, setting: str, name: str) -> Any:
        """The class with a short name, an alias or a dotted path. Errors name the `setting` that gave it."""
        short = self._short_name(name)
        if not short and "." not in name:
            raise OpmixError(f"{setting}={name} is not known. {suggestion(name, self.built_in)}")
        try:
            target = _imported(f"{self.package}.{self.built_in[short].path}" if short else name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise OpmixError(f"{setting}={name} cannot be imported: {error}.") from None
        if not (inspect.isclass(target) and issubclass(target, _imported(self.base))):
            raise OpmixError(f"{setting}={name} is not a subclass of {self.base}.")
        if inspect.isabstract(target):
            raise OpmixError(f"{setting}={name} lacks {', '.join(sorted(vars(target)['__abstractmethods__']))}.")
        return target

    def build(self, setting: str, spec: Mapping[str, Any], **given: Any) -> Any:
        """An instance of the class `spec["_target_"]`, whose arguments are the rest of `spec`, and `given`."""
        options = dict(spec)
        target = self.load(f"{setting}._target_", str(options.pop("_target_", "")))
        signature = inspect.signature(target)
        arguments = {key: argument for key, argument in signature.parameters.items() if key not in given}
        for key, value in options.items():
            if key not in arguments:
                raise OpmixError(f"{setting}.{key} is not a setting of {target.__name__}. {suggestion(key, arguments)}")
            expected = arguments[key].annotation
            if type(value) not in _ACCEPTED.get(expected, (type(value),)):
                raise OpmixError(f"{setting}.{key}={value} must be of type {expected.__name__}.")
        try:
            signature.bind(**given, **options)
        except TypeError as error:
            raise OpmixError(f"{setting} does not fit {target.__name__}: {error}.") from None
        return target(**given, **options)

    def _short_name(self, name: str) -> str | None:
        by_path = {f"{self.package}.{path}": short for short, paths in self.built_in.items() for path in paths if path}
        return name if name in self.built_in else by_path.get(name)


def users_callable(setting: str, spec: Any, *leading: Any) -> Any:
    """Build the user's callable that `spec["_target_"]` names, with the rest of `spec` as its keyword arguments.

    A class is instantiated, with the `leading` arguments first. A function is returned with the keywords bound.
    """
    target = users_target(setting, spec)
    options = {key: value for key, value in spec.items() if key != "_target_"}
    try:
        if inspect.isclass(target):
            return target(*leading, **options)
        inspect.signature(target).bind_partial(**options)
    except (TypeError, ValueError) as error:
        raise OpmixError(f"{setting} does not fit {spec['_target_']}: {error}.") from None
    return functools.partial(target, **options)


def users_target(setting: str, spec: Any) -> Any:
    """The class or the function that `spec["_target_"]` names."""
    if not (isinstance(spec, Mapping) and isinstance(name := spec.get("_target_"), str)):
        raise OpmixError(f"{setting} needs a function or a class, as in +{setting}._target_=my_file.my_function.")
    if name.startswith("__main__."):
        raise OpmixError(f"{setting}._target_={name} cannot be found by a job. Put it in a file, and name that.")
    try:
        target = _imported(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OpmixError(f"{setting}._target_={name} cannot be imported: {error}.") from None
    if not callable(target):
        raise OpmixError(f"{setting}._target_={name} is neither a function nor a class.")
    return target


def _imported(path: str) -> Any:
    module, _, attribute = path.rpartition(".")
    return getattr(importlib.import_module(module), attribute)
