"""Searches 64 array elements at a time with SIMD instructions, and reads the resulting bit masks.

An array that these functions read must extend `PADDING` elements past the searched range.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from shardmill.curation.kernels.jit import compile_subroutine

#: Bit `index & 63` of element `index >> 6` represents position `index`.
type Bitmap = NDArray[np.uint64]

PADDING = 192
#: numba converts an expression that mixes uint64 and int64, so masks need unsigned constants.
ONE = np.uint64(1)


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's own annotations make callers pass the typing context, the first parameter of `definition`."""
    return intrinsic(definition)


def _load_vector(context: Any, builder: Any, array_type: Any, array: Any, index: Any, length: int) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for position in (index, builder.add(index, index.type(length - 1))):
            cgutils.do_boundscheck(context, builder, position, array.nitems)
    vector_type = ir.VectorType(ir.IntType(array_type.dtype.bitwidth), length)
    return builder.load(builder.gep(array.data, [index]), typ=vector_type, align=1)


@_define_intrinsic
def match_block(_: Any, array: Any, index: Any, mask: Any, value: Any) -> Any:
    """Return a uint64 whose bit `i` tells whether `array[index + i] & mask == value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _load_vector(context, builder, signature.args[0], arguments[0], arguments[1], 64)
        zeros = ir.VectorType(ir.IntType(32), 64)(None)
        masks, values = (
            builder.shuffle_vector(builder.insert_element(vector, scalar, ir.IntType(32)(0)), vector, zeros)
            for scalar in arguments[2:]
        )
        return builder.bitcast(builder.icmp_unsigned("==", builder.and_(vector, masks), values), ir.IntType(64))

    return types.uint64(array, types.int64, array.dtype, array.dtype), generate_code


@_define_intrinsic
def load_uint64(_: Any, data: Any, index: Any) -> Any:
    """Return `data[index : index + 8]` as one integer."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _load_vector(context, builder, signature.args[0], arguments[0], arguments[1], 8)
        return builder.bitcast(vector, ir.IntType(64))

    return types.uint64(data, types.int64), generate_code


@_define_intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@_define_intrinsic
def find_lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.false_bit)


@_define_intrinsic
def count_leading_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctlz(arguments[0], cgutils.false_bit)


@_define_intrinsic
def reverse_bits(_: Any, bits: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, arguments: builder.bitreverse(arguments[0])


@_define_intrinsic
def multiply_and_fold(_: Any, first: Any, second: Any) -> Any:
    """Return the exclusive or of the halves of the 128-bit product."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(factor, ir.IntType(128)) for factor in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, product.type(64))), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate_code


@compile_subroutine
def make_low_mask(bit_count: int) -> np.uint64:
    return ~np.uint64(0) if bit_count >= 64 else (ONE << np.uint64(bit_count)) - ONE


@compile_subroutine
def is_bit_set(bitmap: Bitmap, index: int) -> bool:
    return bool(bitmap[index >> 6] >> np.uint64(index & 63) & ONE)


@compile_subroutine
def set_bit(bitmap: Bitmap, index: int) -> None:
    bitmap[index >> 6] |= ONE << np.uint64(index & 63)


@compile_subroutine
def clear_bit(bitmap: Bitmap, index: int) -> None:
    bitmap[index >> 6] &= ~(ONE << np.uint64(index & 63))


@compile_subroutine
def get_following_bits(bitmap: Bitmap, block: int, distance: int) -> np.uint64:
    """Return the 64 bits from `block + distance`. `block` is a multiple of 64, and `distance` is from 1 to 63."""
    return bitmap[block >> 6] >> np.uint64(distance) | bitmap[(block >> 6) + 1] << np.uint64(64 - distance)


@compile_subroutine
def append_positions(bits: np.uint64, base: int, positions: NDArray[np.int32], count: int) -> int:
    """Return the new count. Writing 16 at a time, some of them past the count, avoids a mispredicted branch."""
    new_count = count + count_bits(bits)
    while count < new_count:
        for offset in range(16):
            positions[np.uint64(count + offset)] = base + find_lowest_bit(bits)
            bits &= bits - ONE
        count += 16
    return new_count


@compile_subroutine
def find_next_bit(bitmap: Bitmap, index: int) -> int:
    """Return the first set position from `index` on, which must exist."""
    bits = bitmap[index >> 6] >> np.uint64(index & 63)
    while not bits:
        index = (index | 63) + 1
        bits = bitmap[index >> 6]
    return index + find_lowest_bit(bits)


@compile_subroutine
def find_previous_bit(bitmap: Bitmap, index: int) -> int:
    """Return the last set position up to `index`, which must exist."""
    bits = bitmap[index >> 6] << np.uint64(63 - (index & 63))
    while not bits:
        index = (index & ~63) - 1
        bits = bitmap[index >> 6]
    return index - count_leading_zeros(bits)
