"""Instructions that look at many bytes of text at once. They obey `NUMBA_BOUNDSCHECK`."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic


def _load(context: Any, builder: Any, text_type: Any, args: Any, size: int) -> Any:
    """Return `size` bytes from a position on, as a vector."""
    text, position = context.make_array(text_type)(context, builder, args[0]), args[1]
    if context.enable_boundscheck:
        for byte in (position, builder.add(position, position.type(size - 1))):
            cgutils.do_boundscheck(context, builder, byte, text.nitems)
    vector = ir.VectorType(ir.IntType(8), size)
    address = builder.bitcast(builder.gep(text.data, [position]), vector.as_pointer())
    return builder.load(address, align=1)


@_instruction
def load_word(_context: Any, text: Any, _position: Any) -> Any:
    """Return eight bytes as a uint64, the first one lowest."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(_load(context, builder, text, args, 8), ir.IntType(64))

    return numba.uint64(text, numba.int64), generate


@_instruction
def white_space_bits(_context: Any, text: Any, _position: Any) -> Any:
    """Return a bit for each of 64 bytes, which is set for a space and for the codes 9 to 13."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = _load(context, builder, text, args, 64)
        space, tab, five = (data.type([byte] * 64) for byte in (32, 9, 5))
        is_control = builder.icmp_unsigned("<", builder.sub(data, tab), five)
        is_white = builder.or_(builder.icmp_unsigned("==", data, space), is_control)
        return builder.bitcast(is_white, ir.IntType(64))

    return numba.uint64(text, numba.int64), generate
