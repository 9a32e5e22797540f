"""Eight floats as one Numba value.

Numba vectorises simple loops but will not hold a tile of sums in registers, which is most of a matrix product's speed.
These are LLVM's generic vectors, so they compile for any processor. They exist only inside kernels.
"""

from typing import Any, Final

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES: Final = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def zeros(_: Any) -> Any:
    """Eight zeros."""
    return _lanes(), lambda *_: ir.Constant(_VECTOR, None)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset : offset + 8]` of a contiguous float32 array, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """`array.flat[offset : offset + 8] = value`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(array, types.intp, _lanes), generate


@intrinsic
def add_scaled(_: Any, total: Any, value: Any, array: Any, offset: Any) -> Any:
    """`total + value * array.flat[offset]`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, value, array, offset = arguments
        data = context.make_array(signature.args[2])(context, builder, array).data
        scale = ir.Constant(_VECTOR, None)
        factor = builder.load(builder.gep(data, [offset]))
        for lane in range(LANES):
            scale = builder.insert_element(scale, factor, ir.IntType(32)(lane))
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(multiply_add, [value, scale, total])

    return _lanes(_lanes, _lanes, array, types.intp), generate
