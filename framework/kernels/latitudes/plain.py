"""The transform along latitude in ordinary operations: the definition."""

import torch
from torch import Tensor


def plain_along_latitudes(values: Tensor, table: Tensor, is_analysis: bool) -> Tensor:
    """Apply a table (order, latitude, degree), which is zero at the degrees below each order, along latitude.

    An analysis takes (…, latitude, order, k) to (…, degree, order, k), and a synthesis goes the other way.
    """
    multiply = torch.bmm if values.ndim == 3 else torch.matmul
    return multiply(table.mT if is_analysis else table, values.transpose(-3, -2)).transpose(-3, -2)


def new_result(values: Tensor, table: Tensor, is_analysis: bool) -> Tensor:
    """Contiguous room for the transform of these values."""
    orders, given, made = table.shape if is_analysis else table.mT.shape
    if values.shape[-3:-1] != (given, orders):
        raise RuntimeError(f"Values of shape {tuple(values.shape)} met a table of shape {tuple(table.shape)}.")
    return values.new_empty(*values.shape[:-3], made, *values.shape[-2:])
