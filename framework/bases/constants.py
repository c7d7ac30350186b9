"""Objects that torch.compile takes as constants."""

from collections.abc import Callable
from typing import Any

import torch


class _Constants:
    """Holds all that was built, for as long as compiled code may use it."""


CONSTANTS = _Constants()


@torch.compiler.assume_constant_result
def name_of_built(build: Callable[..., Any], _: list[int], *arguments: Any) -> str:
    """Keep `build(*arguments)` as an attribute of `CONSTANTS`, and return its name.

    The unused list holds the ids of objects for which the code must be compiled again when they change.
    """
    built = build(*arguments)
    name = f"built_{id(built)}"
    setattr(CONSTANTS, name, built)
    return name
