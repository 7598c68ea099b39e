"""The matrix product at the heart of every convolution, with its sums held in registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from st_stereo_ros.runtime.cpu.buffers import aligned
from st_stereo_ros.runtime.cpu.compiling import intrinsic
from st_stereo_ros.runtime.cpu.vectors import LANES, emit_choice, emit_pair_sums, emit_repeated

# For so many outputs at once, the cells whose sums fit in AVX2's registers.
CELLS = {24: 4, 16: 6, 8: 6}
# Eight outputs would wait for their inputs, so they take those two at a time, as sixteen sums.
# In this order, adding the pairs up needs the cheapest of shuffles.
_PAIRED = [0, 1, 4, 5, 2, 3, 6, 7]
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def pack(matrices: np.ndarray) -> np.ndarray:
    """Turn ...x(1+K)xC weights, biases first, into the N blocks of `multiply`: ...xNxRowsxWidth.

    Outputs of zero fill the last block.
    """
    *others, _, outputs = matrices.shape
    width = 8 if outputs <= 8 else 16 if outputs % 24 else 24
    filled = np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, -outputs % width)])
    if width == 8:
        pairs = np.insert(filled, 1, 0, -2)[..., _PAIRED].reshape(*others, -1, 2, 8)
        filled = pairs.swapaxes(-1, -2).reshape(*others, -1, 8)
    blocks = filled.reshape(*filled.shape[:-1], -1, width).swapaxes(-2, -3)
    packed = aligned(*blocks.shape)
    packed[:] = blocks
    return packed


def multiplier(*widths: int) -> Any:
    """Return a `multiply` for blocks of these widths alone, which compiles sooner."""

    @intrinsic
    def multiply(
        _: Any,
        count: Any,
        source: Any,
        taps: Any,
        weights: Any,
        plus: Any,
        floor: Any,
        target: Any,
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            count, source, taps, weights, plus, floor, target = values
            taps = context.make_array(signature.args[2])(context, builder, taps)
            first, blocks, width = cgutils.unpack_tuple(builder, weights)
            lines = [cgutils.unpack_tuple(builder, line) for line in (source, plus, target)]
            for known in widths:
                cells = CELLS[known]
                with (
                    builder.if_then(builder.icmp_signed('==', width, width.type(known))),
                    cgutils.for_range(builder, blocks) as block,
                    cgutils.for_range_slice(
                        builder, count.type(0), count, count.type(cells)
                    ) as at,
                ):
                    last = builder.sub(count, count.type(1))
                    group = [builder.add(at[0], count.type(cell)) for cell in range(cells)]
                    # A short last group does its last cell again.
                    group = [
                        builder.select(builder.icmp_signed('<', c, last), c, last) for c in group
                    ]
                    _emit_group(builder, known, group, block.index, first, taps, floor, *lines)

        two, three = types.UniTuple(types.intp, 2), types.UniTuple(types.intp, 3)
        return types.void(types.intp, two, taps, three, three, types.float32, three), emit

    return multiply


multiply = multiplier(*CELLS)
"""Set a line of `count` cells to `max(floor, plus + biases + inputs @ weights)`.

`source` is the address of the first cell and the bytes to the next; a cell's inputs lie `taps`
bytes after it. `plus` and `target` have a third number, the bytes from eight outputs to the
next eight. `plus` may be the target, or zeros for none.
`weights` is the address, the number and the width of what `pack` made. For a width of eight,
every second tap must be the float after the one before it.
"""


def _emit_group(
    builder: Any,
    width: int,
    cells: list[Any],
    block: Any,
    weights: Any,
    taps: Any,
    floor: Any,
    source: list[Any],
    plus: list[Any],
    target: list[Any],
) -> None:
    word, paired = cgutils.intp_t, width == 8
    steps = builder.lshr(taps.nitems, word(int(paired)))
    vectors = 2 if paired else width // LANES  # Of sums, for each cell.

    def starts(line: list[Any]) -> list[Any]:
        return [builder.add(line[0], builder.mul(cell, line[1])) for cell in cells]

    def pointers(addresses: list[Any], index: Any, count: int, apart: Any) -> list[Any]:
        """Point to the `index`th `count` vectors after each address."""
        first = builder.mul(index, word(count))
        skips = [builder.mul(builder.add(first, word(n)), apart) for n in range(count)]
        places = (builder.add(address, skip) for address in addresses for skip in skips)
        return [builder.inttoptr(place, _VECTOR.as_pointer()) for place in places]

    def row(index: Any) -> list[Any]:
        index = builder.add(builder.mul(block, builder.add(steps, word(1))), index)
        found = pointers([weights], index, vectors, word(4 * LANES))
        return [builder.load(pointer, align=4) for pointer in found] * len(cells)

    sums = [cgutils.alloca_once_value(builder, bias) for bias in row(word(0))]
    inputs = [
        builder.inttoptr(a, cgutils.voidptr_t) for a in starts(source) for _ in range(vectors)
    ]
    taken = ir.DoubleType() if paired else ir.FloatType()
    with cgutils.for_range(builder, steps) as loop:
        tap = builder.load(builder.gep(taps.data, [builder.shl(loop.index, word(int(paired)))]))
        factors = row(builder.add(loop.index, word(1)))
        for each, start, factor in zip(sums, inputs, factors, strict=True):
            pointer = builder.bitcast(builder.gep(start, [tap]), taken.as_pointer())
            value = emit_repeated(builder, builder.load(pointer, align=4), LANES >> paired)
            product = builder.fmul(builder.bitcast(value, _VECTOR), factor)
            builder.store(builder.fadd(builder.load(each), product), each)
    if paired:
        for first, second in zip(sums[::2], sums[1::2], strict=True):
            builder.store(
                emit_pair_sums(builder, builder.load(first), builder.load(second)), first
            )
        sums = sums[::2]

    def outputs(line: list[Any]) -> Any:
        return zip(sums, pointers(starts(line), block, width // LANES, line[2]), strict=True)

    with builder.if_then(cgutils.is_not_null(builder, plus[0])):
        for each, pointer in outputs(plus):
            builder.store(builder.fadd(builder.load(each), builder.load(pointer, align=4)), each)
    least = emit_repeated(builder, floor)
    for each, pointer in outputs(target):
        builder.store(emit_choice('>', builder, least, builder.load(each)), pointer, align=4)
