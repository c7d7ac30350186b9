"""The user's functions that are called after each step."""

import json
from collections.abc import Mapping
from numbers import Real
from typing import Any

from data_tools.errors import OpmixError
from data_tools.registry import users_callable
from framework.models.model import Model


class Callbacks:
    """The callbacks of `train.callbacks`.

    Each is called as `callback(record, model)`. It may add numbers to the record, and returns True to stop.
    """

    def __init__(self, specs: Mapping[str, Any], states: Mapping[str, Any]) -> None:
        self._callbacks = {name: users_callable(f"train.callbacks.{name}", spec) for name, spec in specs.items()}
        for name, callback in self._callbacks.items():
            if name in states and hasattr(callback, "load_state_dict"):
                callback.load_state_dict(states[name])

    def __call__(self, record: dict[str, Any], model: Model) -> bool:
        """Call them all, and return whether any asks to stop."""
        stops = False
        for name, callback in self._callbacks.items():
            seen = dict(record)
            stops |= bool(callback(seen, model))
            for key in seen.keys() - record.keys():
                value = seen[key].item() if getattr(seen[key], "ndim", None) == 0 else seen[key]
                if not isinstance(value, Real):
                    raise OpmixError(f"train.callbacks.{name} added {key}={value!r} to the log, which takes numbers.")
                record[key] = value
        return stops

    def states(self) -> dict[str, Any]:
        """The `state_dict` of each that has one."""
        states = {name: one.state_dict() for name, one in self._callbacks.items() if hasattr(one, "state_dict")}
        try:
            return json.loads(json.dumps(states, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise OpmixError(f"The state_dict of one of train.callbacks cannot be stored as JSON: {error}.") from None
