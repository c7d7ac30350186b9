"""Hand small constants to a device. Unlike `Tensor.new_tensor`, this does not make the host wait for it."""

from typing import Any

import torch
from torch import Tensor


def constant_like(like: Tensor, values: Any) -> Tensor:
    """The values, with the type and on the device of `like`."""
    return torch.as_tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)
