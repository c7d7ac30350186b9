"""What all the Triton kernels share: how they read, multiply and write blocks of matrices."""

import triton
import triton.language as tl

SMALLEST_BLOCK = 16  # of each axis of a product


def block_for(size: int, most: int) -> int:
    """The smallest block that holds an axis of a product, or `most` if that is less."""
    return min(max(triton.next_power_of_2(size), SMALLEST_BLOCK), most)


@triton.jit
def dot(a, b, total, TF32: tl.constexpr):
    """total + a × b, summed in float32. Unlike `tl.dot`, it rounds float32 only with `TF32`."""
    if TF32 and a.dtype == tl.float32:
        total = tl.dot(_nearest_tf32(a), _nearest_tf32(b), total, input_precision="tf32")
    else:
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit
def _nearest_tf32(x):
    """Tensor cores cut the last bits off, which would shrink every product. cuBLAS rounds first, and so does this."""
    rounded = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return tl.where(x == x, rounded, x)  # the carry would turn a GPU's NaN into zero


@triton.jit
def load_block(corner, rows, columns, by_row, by_column, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The block (ROWS, COLUMNS) of a matrix with these strides. It is zero beyond so many `rows` and `columns`."""
    row = tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    places = corner + row.to(tl.int64) * by_row + column.to(tl.int64) * by_column
    return tl.load(places, (row < rows) & (column < columns), 0.0)


@triton.jit
def store_block(corner, block, rows, columns, by_row):
    """Write the first `rows` and `columns` of a block into a matrix whose rows are contiguous."""
    row = tl.arange(0, block.shape[0])[:, None]
    column = tl.arange(0, block.shape[1])[None, :]
    tl.store(corner + row.to(tl.int64) * by_row + column, block, (row < rows) & (column < columns))
