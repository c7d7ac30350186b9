"""Find a class by its name in a recipe or a stored model: one of opmix's own, or a user's."""

import functools
import importlib
import inspect
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from data_tools.addresses import with_whole_addresses
from data_tools.errors import OpmixError, suggestion

_ACCEPTED = {int: (int,), float: (int, float), bool: (bool,), str: (str,)}


@dataclass(frozen=True)
class Registry:
    """The subclasses of `base` that opmix has, by short names that stay the same when their files move.

    Classes are named as text, by their paths within `package`, and imported only when they are asked for.
    """

    package: str
    base: str
    public_base: str  # the name under which users subclass it
    built_in: Mapping[str, str]
    stored_package: str | None = None  # version 0.1.0 stored a class as STORED_PACKAGE.SHORT_NAME.CLASS

    def short_name(self, name: str) -> str:
        """The short name of a built-in class, however it is spelt. Any other name comes back as it is."""
        for short, path in self.built_in.items():
            if name in (f"{self.package}.{path}", f"{self.stored_package}.{short}.{path.rpartition('.')[2]}"):
                return short
        return name

    def is_own(self, name: str) -> bool:
        """Whether loading `name` would import opmix's own code only."""
        return self.short_name(name) in self.built_in

    def load(self, setting: str, name: str) -> Any:
        """The class with a short name or a dotted path. Errors name the `setting` that gave it."""
        path = self.built_in.get(self.short_name(name))
        if not path and "." not in name:
            raise OpmixError(f"{setting}={name} is not known. {suggestion(name, self.built_in)}")
        target = _imported(setting, f"{self.package}.{path}" if path else name)
        if not (inspect.isclass(target) and issubclass(target, _imported(setting, f"{self.package}.{self.base}"))):
            raise OpmixError(f"{setting}={name} is not a subclass of {self.public_base}.")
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


def users_callable(setting: str, spec: Any, *leading: Any) -> Any:
    """Build the user's callable that `spec["_target_"]` names, with the rest of `spec` as its keyword arguments.

    A class is instantiated, with the `leading` arguments first. A function is returned with the keywords bound.
    """
    target = users_target(setting, spec)
    options = {key: with_whole_addresses(value) for key, value in spec.items() if key != "_target_"}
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
    target = _imported(f"{setting}._target_", name)
    if not callable(target):
        raise OpmixError(f"{setting}._target_={name} is neither a function nor a class.")
    return target


class UsersModules:
    """Finds a module that the user names, and those that it imports itself, in the working directory or in `folders`.

    Those are not on `sys.path`. There, a stranger's cupy.py would run as soon as any library looked for cupy.
    """

    def __init__(self) -> None:
        self.folders: list[str] = []
        self._named: set[str] = set()
        self._found: set[str] = set()

    def import_named(self, module: str) -> ModuleType:
        """Import a module. One that is installed, or on `sys.path`, comes first."""
        self._named.add(module.partition(".")[0])
        if self not in sys.meta_path:
            sys.meta_path.append(self)
        return importlib.import_module(module)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Answer Python's import system, once all its other finders have failed."""
        if path is not None or not (name in self._named or _importing_package() in self._found):
            return None
        spec = PathFinder.find_spec(name, [str(Path(folder).resolve()) for folder in (".", *self.folders)])
        if spec:
            self._found.add(name)
        return spec


USERS_MODULES = UsersModules()


def _importing_package() -> str:
    """The top package of the code whose import is being answered."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = (name.partition(".")[0] for name in names if name != __name__)
    return next((package for package in packages if "importlib" not in package), "")


def _imported(setting: str, path: str) -> Any:
    module, _, attribute = path.rpartition(".")
    try:
        return getattr(USERS_MODULES.import_named(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OpmixError(f"{setting}={path} cannot be imported: {error}.") from None
