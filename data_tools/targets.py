"""Build the class that a `_target_` entry names, so that users can plug in their own."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from data_tools.errors import OpmixError, suggestion

_ACCEPTED = {int: (int,), float: (int, float), bool: (bool,), str: (str,)}


def import_class(setting: str, name: str, base: type) -> Any:
    module, _, attribute = name.rpartition(".")
    try:
        target = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OpmixError(f"{setting}={name} cannot be imported: {error}.") from None
    if not (isinstance(target, type) and issubclass(target, base)):
        raise OpmixError(f"{setting}={name} is not a subclass of {base.__module__}.{base.__name__}.")
    if inspect.isabstract(target):
        raise OpmixError(f"{setting}={name} lacks {', '.join(sorted(target.__abstractmethods__))}.")  # type: ignore[attr-defined]
    return target


def build_target(setting: str, spec: Mapping[str, Any], base: type, **given: Any) -> Any:
    """`spec` holds `_target_`, the dotted name of a subclass of `base`, and its arguments other than `given`."""
    options = dict(spec)
    target = import_class(f"{setting}._target_", str(options.pop("_target_", "")), base)
    attribute = target.__name__
    signature = inspect.signature(target)
    arguments = {key: argument for key, argument in signature.parameters.items() if key not in given}
    for key, value in options.items():
        if key not in arguments:
            raise OpmixError(f"{setting}.{key} is not a setting of {attribute}. {suggestion(key, arguments)}")
        expected = arguments[key].annotation
        if type(value) not in _ACCEPTED.get(expected, (type(value),)):
            raise OpmixError(f"{setting}.{key}={value} must be of type {expected.__name__}.")
    try:
        signature.bind(**given, **options)
    except TypeError as error:
        raise OpmixError(f"{setting} does not fit {attribute}: {error}.") from None
    return target(**given, **options)
