"""The transform along latitude as a Triton kernel. A program makes one block of one order's result."""

import math

import triton
import triton.language as tl
from torch import Tensor

from framework.kernels.latitudes.plain import new_result
from framework.kernels.proving import allows_tf32
from framework.kernels.triton_parts import ALL_REGISTERS, can_stride, dot, load_block, store_block

_ROWS = 64
_COLUMNS = 64
_OPTIONS = {"num_warps": 4, "num_stages": 2, "maxnreg": ALL_REGISTERS}


def transform(values: Tensor, table: Tensor, is_analysis: bool) -> Tensor:
    """`opmix::along_latitudes`."""
    out = new_result(values, table, is_analysis)
    *experts, made, orders, columns = out.shape
    if not can_stride(orders * columns):
        return NotImplemented
    tf32 = allows_tf32()
    blocks = {"ROWS": _ROWS, "COLUMNS": _COLUMNS, "DEPTH": 32 if tf32 else 16}
    grid = (math.prod(experts) * orders * triton.cdiv(columns, _COLUMNS), triton.cdiv(made, _ROWS))
    operands = (values.contiguous(), table.contiguous(), out)
    along_latitudes[grid](*operands, *table.shape, columns, is_analysis, tf32, **blocks, **_OPTIONS)
    return out


@triton.jit(do_not_specialize=["orders", "latitudes", "degrees"])
def along_latitudes(
    values, table, out, orders, latitudes, degrees, columns,
    IS_ANALYSIS: tl.constexpr, TF32: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Multiply a block of an order's table with a strip of its values, leaving out the table's zeros."""
    strips = tl.cdiv(columns, COLUMNS)
    column = tl.program_id(0) % strips * COLUMNS
    order = tl.program_id(0) // strips % orders
    expert = (tl.program_id(0) // strips // orders).to(tl.int64)
    row = tl.program_id(1) * ROWS
    if IS_ANALYSIS:
        given, made, by_given, by_made = latitudes, degrees, degrees, 1
        begin = tl.where(row + ROWS <= order, given, 0)
    else:
        given, made, by_given, by_made = degrees, latitudes, 1, degrees
        begin = order
    pitch = orders.to(tl.int64) * columns
    within = order.to(tl.int64) * columns + column
    own_table = table + order.to(tl.int64) * latitudes * degrees + row * by_made
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(begin, given, DEPTH):
        functions = load_block(own_table + first * by_given, made - row, given - first, by_made, by_given, ROWS, DEPTH)
        corner = values + (expert * given + first) * pitch + within
        total = dot(
            functions, load_block(corner, given - first, columns - column, pitch, 1, DEPTH, COLUMNS), total, TF32
        )
    store_block(out + (expert * made + row) * pitch + within, total, made - row, columns - column, pitch)
