"""What all the Triton kernels share: how they read, multiply and write blocks of matrices."""

import triton
import triton.language as tl

SMALLEST_BLOCK = 16  # of each axis of a product
ALL_REGISTERS = 255  # of a thread. As `maxnreg`, it keeps ptxas from spilling so that more programs fit at once
_LONGEST_STRIDE = 2**31 // 128


def block_for(size: int, most: int) -> int:
    """The smallest block that holds an axis of a product, or `most` if that is less."""
    return min(max(triton.next_power_of_2(size), SMALLEST_BLOCK), most)


def can_stride(*strides: int) -> bool:
    """Whether blocks can have these strides. A block's corner is found in 64 bits, and the places within it in 32."""
    return max(strides) < _LONGEST_STRIDE


@triton.jit
def dot(a, b, total, TF32: tl.constexpr):
    """total + a × b, summed in float32. Unlike `tl.dot`, it rounds float32 only with `TF32`."""
    if TF32 and a.dtype == tl.float32:
        total = tl.dot(_nearest_tf32(a), _nearest_tf32(b), total, input_precision="tf32")
    elif a.dtype == tl.float32 and a.shape[1] > 16:
        # Without tensor cores, a thread holds all that it sums over in registers at once. So halve that.
        left, right = tl.split(tl.reshape(a, (a.shape[0], a.shape[1] // 2, 2)))
        upper, lower = tl.split(tl.permute(tl.reshape(b, (b.shape[0] // 2, 2, b.shape[1])), (0, 2, 1)))
        for half in tl.range(2, disable_licm=True):  # unrolled, ptxas would load both halves first
            total = dot(tl.where(half == 0, left, right), tl.where(half == 0, upper, lower), total, TF32)
    else:
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit
def _nearest_tf32(x):
    """Tensor cores cut the last bits off, which would shrink every product. cuBLAS rounds first, and so does this."""
    # As an impure instruction, it is not put off until every warp holds a copy of the block.
    return tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], tl.float32, is_pure=False, pack=1)


@triton.jit
def load_block(corner, rows, columns, by_row, by_column, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The block (ROWS, COLUMNS) of a matrix with these strides. It is zero beyond so many `rows` and `columns`."""
    row = tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    places = corner + (row * tl.cast(by_row, tl.int32) + column * tl.cast(by_column, tl.int32))
    return tl.load(places, (row < rows) & (column < columns), 0.0)


@triton.jit
def store_block(corner, block, rows, columns, by_row):
    """Write the first `rows` and `columns` of a block into a matrix whose rows are contiguous."""
    row = tl.arange(0, block.shape[0])[:, None]
    column = tl.arange(0, block.shape[1])[None, :]
    tl.store(corner + (row * tl.cast(by_row, tl.int32) + column), block, (row < rows) & (column < columns))
