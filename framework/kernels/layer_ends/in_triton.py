"""The layer's ends and their gradients as Triton kernels. launching.py starts them.

A job is one segment of one line of one sample. A program takes a job tile by tile, and a tile block by block of its
channels, so that no size is bounded by the registers. What does not fit in them is summed in memory that this program
alone writes, with a barrier before it is read again. The backward kernels compute the forward pass again.

Names in capitals are constants of a compiled kernel. `S` holds those that all kernels have: see `launching.Settings`.
Loops have `disable_licm`, since the addresses that would be hoisted out of them would fill the registers.
"""

import triton
import triton.language as tl

from framework.kernels.layer_ends import plain
from framework.kernels.triton_parts import dot, load_block, store_block

_EPSILON = tl.constexpr(plain.EPSILON)
_ROOT_OF_A_HALF = tl.constexpr(0.7071067811865476)
_PEAK_OF_A_GAUSSIAN = tl.constexpr(0.3989422804014327)
# One compiled kernel then serves every grid and batch.
_kernel = triton.jit(do_not_specialize=["jobs", "segments", "length", "batch", "modes"])


@triton.jit
def _locate(job, jobs, segments, length, S: tl.constexpr):
    """A job's line and sample as one number among all the experts', its segment, and the bounds of its points."""
    job += tl.program_id(1) * jobs
    segment = job % segments
    tiles = tl.cdiv(length, S.TILE)
    end = tl.minimum((segment + 1) * tiles // segments * S.TILE, length)
    return job // segments, segment, segment * tiles // segments * S.TILE, end


@triton.jit
def _row(line, row, rows, batch):
    """Which row of a tensor (line, rows, batch, channel) holds this row of a line and sample."""
    return ((line // batch).to(tl.int64) * rows + row) * batch + line % batch


@triton.jit
def _of_expert(maps, S: tl.constexpr):
    """This program's expert's weight and bias of each map."""
    expert = tl.program_id(1).to(tl.int64)
    own = ()
    for n in tl.static_range(len(maps)):
        own += (maps[n] + expert * (S.WIDTH if n % 2 else S.WIDTH * S.INPUTS),)
    return own


@triton.jit
def _inputs(v, points, batch, first, COUNT: tl.constexpr, S: tl.constexpr):
    """Some channels of a tile of v, or of its gradient."""
    return load_block(v + first, points, S.INPUTS - first, batch * S.INPUTS, 1, S.TILE, COUNT)


@triton.jit
def _linear(v, points, batch, weight, bias, channel, S: tl.constexpr):
    """A block of the channels of v × weightᵀ + bias, (point, channel)."""
    total = tl.full((S.TILE, S.CHANNELS), 0.0, tl.float32)
    for first in tl.range(0, S.INPUTS, S.DEPTH, disable_licm=True):
        some = _inputs(v, points, batch, first, S.DEPTH, S)
        corner = weight + tl.cast(channel, tl.int64) * S.INPUTS + first
        matrix = load_block(corner, S.INPUTS - first, S.WIDTH - channel, 1, S.INPUTS, S.DEPTH, S.CHANNELS)
        total = dot(some, matrix.to(some.dtype), total, S.TF32)
    channels = channel + tl.arange(0, S.CHANNELS)
    return total + tl.load(bias + channels, channels < S.WIDTH, 0.0).to(tl.float32)[None, :]


@triton.jit
def _factors(v, points, batch, maps, channel, S: tl.constexpr):
    """A block of the channels of each factor."""
    factors = ()
    for n in tl.static_range(len(maps) // 2):
        factors += (_linear(v, points, batch, maps[2 * n], maps[2 * n + 1], channel, S),)
    return factors


@triton.jit
def _product(first, factors, LEFT_OUT: tl.constexpr):
    """`first` times all the factors but one."""
    for n in tl.static_range(len(factors)):
        if n != LEFT_OUT:
            first = first * factors[n]
    return first


@triton.jit
def _turned(items, COUNT: tl.constexpr):
    """The items, with the first COUNT of them moved to the end."""
    turned = ()
    for n in tl.static_range(len(items)):
        turned += (items[(n + COUNT) % len(items)],)
    return turned


@triton.jit
def _no_squares(ORDER: tl.constexpr, S: tl.constexpr):
    squares = ()
    for _ in tl.static_range(ORDER):
        squares += (tl.full((S.TILE,), _EPSILON, tl.float32),)
    return squares


@triton.jit
def _add_squares(squares, factors, S: tl.constexpr):
    """Add a block's part to each factor's mean square, (point,)."""
    added = ()
    for n in tl.static_range(len(factors)):
        added += (squares[n] + tl.sum(factors[n] * factors[n], 1) * (1 / S.WIDTH),)
    return added


@triton.jit
def _synthesise(total, table, by_point, by_mode, points, lines, modes, batch, channel, S: tl.constexpr):
    """Add table × lines to a block (point, channel). The table starts at the tile, and has these two strides."""
    for first in tl.range(0, modes, S.MODES, disable_licm=True):
        mode = tl.cast(first, tl.int64)
        waves = load_block(table + mode * by_mode, points, modes - first, by_point, by_mode, S.TILE, S.MODES)
        corner = lines + mode * batch * S.WIDTH + channel
        some = load_block(corner, modes - first, S.WIDTH - channel, batch * S.WIDTH, 1, S.MODES, S.CHANNELS)
        total = dot(waves, some.to(waves.dtype), total, S.TF32)
    return total


@triton.jit
def _analyse(block, table, by_point, by_mode, points, lines, modes, batch, channel, adds, S: tl.constexpr):
    """Write tableᵀ × a block (point, channel) to the lines, or if it `adds`, add it to what earlier tiles wrote."""
    across = tl.trans(block.to(table.dtype.element_ty))  # as the left operand, it is not copied to every warp
    for first in tl.range(0, modes, S.MODES, disable_licm=True):
        mode = tl.cast(first, tl.int64)
        waves = load_block(table + mode * by_mode, points, modes - first, by_point, by_mode, S.TILE, S.MODES)
        corner = lines + mode * batch * S.WIDTH + channel
        written = tl.where(adds, modes - first, 0)
        total = load_block(corner, S.WIDTH - channel, written, 1, batch * S.WIDTH, S.CHANNELS, S.MODES)
        total = tl.trans(dot(across, waves, total, S.TF32))
        store_block(corner, total, modes - first, S.WIDTH - channel, batch * S.WIDTH)


@triton.jit
def _begin_sums(shares, COUNT: tl.constexpr, S: tl.constexpr):
    """Where this program's share of the gradient of each weight and bias goes, and sums of zero for those."""
    experts = tl.num_programs(1).to(tl.int64)
    own = shares + tl.program_id(0) * experts * (COUNT * S.WIDTH * (S.INPUTS + 1))
    places = ()
    sums = ()
    for n in tl.static_range(COUNT):
        weight = own + experts * (n * S.WIDTH * (S.INPUTS + 1))
        places += (weight, weight + experts * (S.WIDTH * S.INPUTS))
        if S.HOLDS_SUMS:
            sums += (tl.full((S.CHANNELS, S.BREADTH), 0.0, tl.float32), tl.full((S.CHANNELS,), 0.0, tl.float32))
        else:
            sums += (tl.full((1,), 0.0, tl.float32), tl.full((1,), 0.0, tl.float32))  # never used
    return _of_expert(places, S), sums


@triton.jit
def _add_sums(sums, places, grad, some, channel, first, adds, S: tl.constexpr):
    """Add a tile's part to the first map's gradients: to its sums, or if registers cannot hold those, at its places.

    Returns the sums, with that map's last.
    """
    weight_sum, bias_sum, weight, bias = sums[0], sums[1], places[0], places[1]
    across = tl.trans(grad.to(some.dtype))
    if S.HOLDS_SUMS:
        weight_sum = dot(across, some, weight_sum, S.TF32)
        bias_sum += tl.sum(grad, 0)
    else:
        written = tl.where(adds, S.WIDTH - channel, 0)
        corner = weight + tl.cast(channel, tl.int64) * S.INPUTS + first
        total = load_block(corner, written, S.INPUTS - first, S.INPUTS, 1, S.CHANNELS, S.BREADTH)
        store_block(corner, dot(across, some, total, S.TF32), S.WIDTH - channel, S.INPUTS - first, S.INPUTS)
        channels = tl.arange(0, S.CHANNELS)
        earlier = tl.load(bias + channel + channels, (channels < written) & (first == 0), 0.0)
        tl.debug_barrier()  # several warps read each entry
        tl.store(bias + channel + channels, earlier + tl.sum(grad, 0), (channels < S.WIDTH - channel) & (first == 0))
    others = ()
    for n in tl.static_range(2, len(sums)):
        others += (sums[n],)
    others += (weight_sum, bias_sum)
    return others


@triton.jit
def _finish_sums(places, sums, S: tl.constexpr):
    if S.HOLDS_SUMS:
        channels = tl.arange(0, S.CHANNELS)
        for n in tl.static_range(len(sums) // 2):
            store_block(places[2 * n], sums[2 * n], S.WIDTH, S.INPUTS, S.INPUTS)
            tl.store(places[2 * n + 1] + channels, sums[2 * n + 1], channels < S.WIDTH)


@triton.jit
def _adjoint(total, grad, weight, channel, first, S: tl.constexpr):
    """Add grad × weight to a block (point, input)."""
    corner = weight + tl.cast(channel, tl.int64) * S.INPUTS + first
    matrix = load_block(corner, S.WIDTH - channel, S.INPUTS - first, S.INPUTS, 1, S.CHANNELS, S.BREADTH)
    return dot(grad, matrix.to(grad.dtype), total, S.TF32)


@_kernel
def enter(v, table, maps, lines, jobs, segments, length, batch, modes, NORM: tl.constexpr, S: tl.constexpr):
    """Multiply the factors of a job's points, and analyse the product. `lines` has a first axis of segments."""
    own = _of_expert(maps, S)
    line, segment, begin, end = _locate(tl.program_id(0), jobs, segments, length, S)
    all_lines = tl.num_programs(1) * (jobs // segments)
    out = lines + _row(segment * all_lines + line, 0, modes, batch) * S.WIDTH
    for start in tl.range(begin, end, S.TILE, disable_licm=True):
        points = end - start
        tile = v + _row(line, start, length, batch) * S.INPUTS
        squares = _no_squares(len(maps) // 2, S)
        if NORM and S.WIDTH > S.CHANNELS:
            for channel in tl.range(0, S.WIDTH, S.CHANNELS, disable_licm=True):
                squares = _add_squares(squares, _factors(tile, points, batch, own, channel, S), S)
        for channel in tl.range(0, S.WIDTH, S.CHANNELS, disable_licm=True):
            if len(maps) == 0:
                product = _inputs(tile, points, batch, channel, S.CHANNELS, S)
            else:
                factors = _factors(tile, points, batch, own, channel, S)
                product = _product(factors[0], factors, 0)
                if NORM:
                    whole = squares if S.WIDTH > S.CHANNELS else _add_squares(squares, factors, S)
                    product *= tl.rsqrt(_product(whole[0], whole, 0))[:, None]
            _analyse(product, table + start, 1, length, points, out, modes, batch, channel, start > begin, S)
        tl.debug_barrier()


@_kernel
def enter_backward(
    v, table, maps, grad_lines, grad_v, shares, jobs, segments, length, batch, modes,
    NORM: tl.constexpr, LEARNS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """Add `enter`'s part to the gradient of v, and sum this program's share of the gradients of the maps."""
    own = _of_expert(maps, S)
    places, sums = _begin_sums(shares, len(maps) // 2, S)
    for job in tl.range(tl.program_id(0), jobs, tl.num_programs(0), disable_licm=True):
        line, _, begin, end = _locate(job, jobs, segments, length, S)
        lines = grad_lines + _row(line, 0, modes, batch) * S.WIDTH
        for start in tl.range(begin, end, S.TILE, disable_licm=True):
            points = end - start
            tile = v + _row(line, start, length, batch) * S.INPUTS
            grad_tile = grad_v + _row(line, start, length, batch) * S.INPUTS
            adds = (job > tl.program_id(0)) | (start > begin)
            zeros = tl.full((S.TILE, S.CHANNELS), 0.0, tl.float32)
            squares = _no_squares(len(maps) // 2, S)
            along = tl.full((S.TILE,), 0.0, tl.float32)  # the product's gradient times the product, before the norm
            if NORM and S.WIDTH > S.CHANNELS:
                for channel in tl.range(0, S.WIDTH, S.CHANNELS, disable_licm=True):
                    incoming = _synthesise(zeros, table + start, 1, length, points, lines, modes, batch, channel, S)
                    block = _factors(tile, points, batch, own, channel, S)
                    squares = _add_squares(squares, block, S)
                    along += tl.sum(_product(incoming, block, -1), 1)
            for channel in tl.range(0, S.WIDTH, S.CHANNELS, disable_licm=True):
                grad = _synthesise(zeros, table + start, 1, length, points, lines, modes, batch, channel, S)
                if len(maps) == 0:
                    grad += _inputs(grad_tile, points, batch, channel, S.CHANNELS, S).to(tl.float32)
                    store_block(grad_tile + channel, grad, points, S.INPUTS - channel, batch * S.INPUTS)
                else:
                    factors = _factors(tile, points, batch, own, channel, S)
                    if NORM:
                        whole = squares if S.WIDTH > S.CHANNELS else _add_squares(squares, factors, S)
                        shrinking = along if S.WIDTH > S.CHANNELS else tl.sum(_product(grad, factors, -1), 1)
                        scale = tl.rsqrt(_product(whole[0], whole, 0))
                        shrinking *= scale * (1 / S.WIDTH)
                        grad *= scale[:, None]
                    gradients = ()
                    for n in tl.static_range(len(maps) // 2):
                        grad_factor = _product(grad, factors, n)
                        if NORM:
                            grad_factor -= factors[n] * (shrinking / whole[n])[:, None]
                        gradients += (grad_factor,)
                    for first in tl.range(0, S.INPUTS, S.BREADTH, disable_licm=True):
                        total = _inputs(grad_tile, points, batch, first, S.BREADTH, S).to(tl.float32)
                        # Each map in turn comes to the front of the tuples. Unrolled, this loop would spill.
                        for _turn in tl.range(len(maps) // 2, disable_licm=True):
                            total = _adjoint(total, gradients[0].to(v.dtype.element_ty), own[0], channel, first, S)
                            # There always are points. Apart in a branch, the product is split evenly among the warps.
                            if LEARNS and points > 0:
                                some = _inputs(tile, points, batch, first, S.BREADTH, S)
                                sums = _add_sums(sums, places, gradients[0], some, channel, first, adds, S)
                            gradients, own, places = _turned(gradients, 1), _turned(own, 2), _turned(places, 2)
                        store_block(grad_tile + first, total, points, S.INPUTS - first, batch * S.INPUTS)
                tl.debug_barrier()
    if LEARNS:
        _finish_sums(places, sums, S)


@_kernel
def leave(v, lines, table, skip, out, jobs, segments, length, batch, modes, RESIDUAL: tl.constexpr, S: tl.constexpr):
    """Synthesise a job's points, add the linear map of v, and apply the GELU."""
    weight, bias = _of_expert(skip, S)
    line, _, begin, end = _locate(tl.program_id(0), jobs, segments, length, S)
    own_lines = lines + _row(line, 0, modes, batch) * S.WIDTH
    for start in tl.range(begin, end, S.TILE, disable_licm=True):
        points = end - start
        row = _row(line, start, length, batch)
        tile = v + row * S.INPUTS
        waves = table + tl.cast(start, tl.int64) * modes
        for channel in tl.range(0, S.WIDTH, S.CHANNELS, disable_licm=True):
            total = _linear(tile, points, batch, weight, bias, channel, S)
            total = _synthesise(total, waves, modes, 1, points, own_lines, modes, batch, channel, S)
            total *= 0.5 + 0.5 * tl.erf(total * _ROOT_OF_A_HALF)
            if RESIDUAL:
                total += _inputs(tile, points, batch, channel, S.CHANNELS, S).to(tl.float32)
            store_block(out + row * S.WIDTH + channel, total, points, S.WIDTH - channel, batch * S.WIDTH)


@_kernel
def leave_backward(
    v, lines, table, skip, grad_out, grad_v, grad_lines, shares, jobs, segments, length, batch, modes,
    RESIDUAL: tl.constexpr, LEARNS: tl.constexpr, S: tl.constexpr,
):  # fmt: skip
    """The gradients of v and of the lines, with a first axis of segments, and this program's share of the map's."""
    weight, bias = _of_expert(skip, S)
    places, sums = _begin_sums(shares, 1, S)
    all_lines = tl.num_programs(1) * (jobs // segments)
    for job in tl.range(tl.program_id(0), jobs, tl.num_programs(0), disable_licm=True):
        line, segment, begin, end = _locate(job, jobs, segments, length, S)
        own_lines = lines + _row(line, 0, modes, batch) * S.WIDTH
        own_grad_lines = grad_lines + _row(segment * all_lines + line, 0, modes, batch) * S.WIDTH
        for start in tl.range(begin, end, S.TILE, disable_licm=True):
            points = end - start
            row = _row(line, start, length, batch)
            tile = v + row * S.INPUTS
            grad_tile = grad_v + row * S.INPUTS
            incoming = grad_out + row * S.WIDTH
            waves = table + tl.cast(start, tl.int64) * modes
            adds = (job > tl.program_id(0)) | (start > begin)
            for channel in tl.range(0, S.WIDTH, S.CHANNELS, disable_licm=True):
                before = _linear(tile, points, batch, weight, bias, channel, S)
                before = _synthesise(before, waves, modes, 1, points, own_lines, modes, batch, channel, S)
                slope = 0.5 + 0.5 * tl.erf(before * _ROOT_OF_A_HALF)
                slope += before * _PEAK_OF_A_GAUSSIAN * tl.exp(-0.5 * before * before)
                grad = load_block(incoming + channel, points, S.WIDTH - channel, batch * S.WIDTH, 1, S.TILE, S.CHANNELS)
                grad = grad.to(tl.float32) * slope
                _analyse(grad, waves, modes, 1, points, own_grad_lines, modes, batch, channel, start > begin, S)
                for first in tl.range(0, S.INPUTS, S.BREADTH, disable_licm=True):
                    total = tl.full((S.TILE, S.BREADTH), 0.0, tl.float32)
                    if RESIDUAL:
                        total += _inputs(incoming, tl.where(channel == 0, points, 0), batch, first, S.BREADTH, S)
                    if S.WIDTH > S.CHANNELS:
                        total += _inputs(grad_tile, tl.where(channel > 0, points, 0), batch, first, S.BREADTH, S)
                    total = _adjoint(total, grad.to(v.dtype.element_ty), weight, channel, first, S)
                    store_block(grad_tile + first, total, points, S.INPUTS - first, batch * S.INPUTS)
                    if LEARNS and points > 0:  # see `enter_backward`
                        some = _inputs(tile, points, batch, first, S.BREADTH, S)
                        sums = _add_sums(sums, places, grad, some, channel, first, adds, S)
                tl.debug_barrier()
    if LEARNS:
        _finish_sums(places, sums, S)
