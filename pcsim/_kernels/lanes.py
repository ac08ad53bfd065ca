"""Eight floats at once, for Numba.

The rows that a Kalman step rotates are too short for the compiler's own vectorising, which leaves them to
a scalar remainder loop. These work on any processor: LLVM splits them where registers are narrower.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    place = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [place]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + 8]` of a contiguous matrix."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *arguments), align=8)

    return _LANES(matrix, types.intp, types.intp), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, matrix, *arguments[:3]), align=8)

    return types.void(matrix, types.intp, types.intp, _LANES), emit


@intrinsic
def mix(_: Any, a: Any, x: Any, b: Any, y: Any) -> Any:
    """a x + b y, for numbers a and b."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def times(number: Any, lanes: Any) -> Any:
            one = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
            every = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), WIDTH)(None))
            return builder.fmul(every, lanes, flags=("contract",))

        return builder.fadd(times(*arguments[:2]), times(*arguments[2:]), flags=("contract",))

    return _LANES(types.float64, _LANES, types.float64, _LANES), emit
