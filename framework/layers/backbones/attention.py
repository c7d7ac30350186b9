"""Attention in linear time, as an integral over the domain. Tokens are points: (point, batch, head, channel)."""

import torch
from torch import Tensor

from data_tools.errors import OpmixError
from framework.bases.basis import Transform


def head_width(width: int, heads: int, in_pairs: bool = False) -> int:
    """The channels of each head. It refuses a width that the heads cannot share evenly, or `in_pairs` if asked."""
    if width % (multiple := 2 * heads if in_pairs else heads):
        raise OpmixError(f"model.width={width} must be a multiple of {multiple}, for a backbone with heads={heads}.")
    return width // heads


def attend(queries: Tensor, keys: Tensor, values: Tensor, basis: Transform) -> Tensor:
    """Linear attention: q(x) · ∫ k(y) v(y) dy, over a domain of area one."""
    integral = basis.total(torch.einsum("pbhk,pbhv->bhkv", keys * basis.area_shares.reshape(-1, 1, 1, 1), values))
    return torch.einsum("pbhk,bhkv->pbhv", queries, integral)
