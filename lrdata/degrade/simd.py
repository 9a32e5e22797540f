"""Vectors as Numba values: sixteen 16-bit `Words`; and a register of 32-bit sums, or of pairs of words.

Numba vectorises simple float loops, but not 16-bit arithmetic, and it will not keep a tile of sums in registers. These
are LLVM's generic vectors, so they compile for any processor. They exist only inside kernels. Arrays are contiguous
with 16-bit items, and offsets count items and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any, Final

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

#: Words take `+ - * & ^ << >>` with each other or a whole number. They wrap, and `>>` keeps the sign.
Words = Any

WORDS: Final = 16
#: The results are the same at either width.
SUMS: Final = 16 if "+avx512bw" in (config.CPU_FEATURES or get_host_cpu_features()) else 8
#: The fractional bits of a weight. Turning sums into words drops them.
WEIGHT_BITS: Final = 14

_I16, _I32 = ir.IntType(16), ir.IntType(32)
_WORDS, _WIDE = ir.VectorType(_I16, WORDS), ir.VectorType(_I32, WORDS)
_PAIRS, _PRODUCTS, _SUMS = ir.VectorType(_I16, 2 * SUMS), ir.VectorType(_I32, 2 * SUMS), ir.VectorType(_I32, SUMS)


class _Vector(types.Type):  # type: ignore[misc]
    pass


_words, _pairs, _sums = _Vector("Words"), _Vector("Pairs"), _Vector("Sums")
_LAYOUTS = {_words: _WORDS, _pairs: _PAIRS, _sums: _SUMS}
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LAYOUTS[kind]))


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a kernel function from one that emits IR. Arrays reach it as pointers, and whole numbers as 64 bits."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            for i, kind in enumerate(signature.args[0]):
                if isinstance(kind, types.Array):
                    values[i] = context.make_array(kind)(context, builder, values[i]).data
                elif isinstance(kind, types.Integer):
                    values[i] = context.cast(builder, values[i], kind, types.int64)
            value = emit(builder, *values)
            return context.get_dummy_value() if result == types.none else value

        return intrinsic(lambda _, *kinds: (result(types.StarArgTuple.from_types(kinds)), generate))

    return define


def _pick(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))


def _repeat(builder: Any, value: Any, kind: Any) -> Any:
    if value.type == kind:
        return value
    single = builder.insert_element(kind(None), builder.trunc(value, kind.element), _I32(0))
    return _pick(builder, single, single, [0] * kind.count)


def _address(builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return _instruction(_words)(lambda builder, *both: emit(builder, *(_repeat(builder, x, _WORDS) for x in both)))


def _from_llvm(name: str) -> Any:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        kind = ir.FunctionType(_WORDS, [_WORDS, _WORDS])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v16i16"), [first, second]
        )

    return _lanewise(emit)


def _add_operator(symbol: Any, name: str) -> None:
    function = _lanewise(getattr(ir.IRBuilder, name))
    overload(symbol)(lambda a, b: (lambda a, b: function(a, b)) if _words in (a, b) else None)


_add_operator(operator.add, "add")
_add_operator(operator.sub, "sub")
_add_operator(operator.mul, "mul")
_add_operator(operator.and_, "and_")
_add_operator(operator.xor, "xor")
_add_operator(operator.lshift, "shl")
_add_operator(operator.rshift, "ashr")
shift_down = _lanewise(ir.IRBuilder.lshr)
minimum, maximum, add_saturated = _from_llvm("smin"), _from_llvm("smax"), _from_llvm("sadd.sat")


@_lanewise
def scale(builder: Any, value: Any, fraction: Any) -> Any:
    """`value * fraction // 65536`, both unsigned."""
    product = builder.mul(builder.zext(value, _WIDE), builder.zext(fraction, _WIDE))
    return builder.trunc(builder.lshr(product, _WIDE(16)), _WORDS)


@_instruction(_words)
def ramp(builder: Any) -> Any:
    """0 to 15."""
    return _WORDS(list(range(WORDS)))


def _loading(kind: Any) -> Any:
    return _instruction(kind)(
        lambda builder, array, at: builder.load(_address(builder, array, at, _LAYOUTS[kind]), align=2)
    )


load, load_pairs = _loading(_words), _loading(_pairs)


@_instruction(types.none)
def store(builder: Any, array: Any, offset: Any, words: Any) -> None:
    builder.store(words, _address(builder, array, offset, words.type), align=2)


@_instruction(_sums)
def sums_from(builder: Any, start: Any) -> Any:
    return _repeat(builder, start, _SUMS)


@_instruction(_sums)
def add_pairs(builder: Any, sums: Any, pairs: Any, array: Any, offset: Any) -> Any:
    """Add to each sum the dot product of its own pair of words with the one pair at `offset`."""
    pair = builder.load(_address(builder, array, offset, _I32), align=2)
    repeated = builder.bitcast(_repeat(builder, pair, _SUMS), _PAIRS)
    products = builder.mul(builder.sext(pairs, _PRODUCTS), builder.sext(repeated, _PRODUCTS))
    even, odd = (_pick(builder, products, products, list(range(half, 2 * SUMS, 2))) for half in (0, 1))
    return builder.add(builder.add(even, odd), sums)


@_instruction(_pairs)
def in_line(builder: Any, first: Any, second: Any) -> Any:
    """Two sets of sums as words, one after the other."""
    both = builder.ashr(_pick(builder, first, second, list(range(2 * SUMS))), _PRODUCTS(WEIGHT_BITS))
    for comparison, limit in ((">", _PRODUCTS(-32768)), ("<", _PRODUCTS(32767))):
        both = builder.select(builder.icmp_signed(comparison, both, limit), both, limit)
    return builder.trunc(both, _PAIRS)


@_instruction(_pairs)
def as_pairs(builder: Any, first: Any, second: Any) -> Any:
    """Two sets of sums as words, interleaved as pairs."""
    low = builder.bitcast(builder.lshr(first, _SUMS(WEIGHT_BITS)), _PAIRS)
    high = builder.bitcast(builder.shl(second, _SUMS(16 - WEIGHT_BITS)), _PAIRS)
    return _pick(builder, low, high, [lane + lane % 2 * 2 * SUMS for lane in range(2 * SUMS)])
