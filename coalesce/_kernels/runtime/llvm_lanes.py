"""A Numba type for a row of floats that is held in vector registers, and its arithmetic.

LLVM unrolls a short loop of constant length before it would vectorise it, and Numba switches off
the pass that could pack it again.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic


class Lanes(numba.types.Type):  # type: ignore[misc]
    """A constant number of floats, or of the bools that comparing them gives."""

    def __init__(self, scalar: Any, count: int) -> None:
        super().__init__(f"Lanes({scalar}, {count})")
        self.scalar, self.count = scalar, count


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        scalar = manager.lookup(lanes.scalar).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(scalar, lanes.count))


def _row_pointer(context: Any, builder: Any, matrix: Any, array: Any, row: Any, count: int) -> Any:
    data = context.make_array(matrix)(context, builder, array).data
    vector = context.get_value_type(Lanes(matrix.dtype, count))
    return builder.bitcast(
        builder.gep(data, [builder.mul(row, row.type(count))]), vector.as_pointer()
    )


def _cast(context: Any, builder: Any, value: Any, given: Lanes, scalar: Any) -> Any:
    if scalar == given.scalar:
        return value
    convert = builder.fpext if scalar.bitwidth > given.scalar.bitwidth else builder.fptrunc
    return convert(value, context.get_value_type(Lanes(scalar, given.count)))


@_instruction
def load_lanes(_context: Any, matrix: Any, _row: Any, count: Any) -> Any:
    """Read a row of a contiguous matrix of `count` columns."""
    if not isinstance(count, numba.types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = _row_pointer(context, builder, matrix, args[0], args[1], count.literal_value)
        return builder.load(pointer, align=1)

    return Lanes(matrix.dtype, count.literal_value)(matrix, numba.uint64, count), generate


@_instruction
def cast_lanes(_context: Any, lanes: Lanes, kind: Any) -> Any:
    """Round or widen lanes to floats of the class `kind`."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], lanes, kind.instance_type)

    return Lanes(kind.instance_type, lanes.count)(lanes, kind), generate


@_instruction
def store_lanes(_context: Any, matrix: Any, _row: Any, lanes: Lanes) -> Any:
    """Write a row of a contiguous matrix that is as wide as `lanes`."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = _row_pointer(context, builder, matrix, args[0], args[1], lanes.count)
        builder.store(_cast(context, builder, args[2], lanes, matrix.dtype), pointer, align=1)

    return numba.void(matrix, numba.uint64, lanes), generate


@_instruction
def select(_context: Any, condition: Any, if_true: Any, _if_false: Any) -> Any:
    """Do the work of `a if condition else b`, for numbers or lane by lane."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return if_true(condition, if_true, if_true), generate


@_instruction
def select_rarely(_context: Any, condition: Any, if_true: Any, _if_false: Any) -> Any:
    """Do the same for a rare condition. For numbers it is a branch, which nothing waits for."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        chosen, odds = builder.select(*args), map(cgutils.int32_t, (1, 2000))
        chosen.set_metadata("prof", builder.module.add_metadata(["branch_weights", *odds]))
        return chosen

    return if_true(condition, if_true, if_true), generate


def _define(operation: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    """Let an operator take lanes on its left, and lanes or one number on its right."""

    @_instruction
    def apply(_context: Any, left: Lanes, right: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            one, other = args
            if right != left:
                spread = one.type(None)
                for lane in range(left.count):
                    spread = builder.insert_element(spread, other, cgutils.int32_t(lane))
                other = spread
            return emit(builder, one, other)

        result = Lanes(numba.boolean, left.count) if compares else left
        return result(left, left if right == left else left.scalar), generate

    @overload(operation)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.lt, lambda builder, *both: builder.fcmp_ordered("<", *both), compares=True)
_define(operator.gt, lambda builder, *both: builder.fcmp_ordered(">", *both), compares=True)
_define(operator.ne, lambda builder, *both: builder.fcmp_unordered("!=", *both), compares=True)
