"""Teaches numba to run a pixel kernel on LANES pixels at once.

Pixel values are vector types, so a kernel is vectorised by construction, whatever its loops over
classes, channels and neighbours look like. Imported only when something has to be compiled.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from fuzzyseg.runtime import lanes
from fuzzyseg.runtime.lanes import EXP_FLOOR, LANES

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
FLAGS = ir.VectorType(ir.IntType(1), LANES)
WORD = ir.IntType(64)
_GROUPS_AHEAD = 3
_TOO_FEW_SLOTS = "a kernel used more slots than it was given: raise work= or sums= where it is run"
_OUTSIDE_PLANES = "a kernel wrote outside its planes: they are too few, or not this grid's"


class LaneType(types.Type):
    """`scalars` may stand for it, alike in every lane: that lets a total start as the literal 0.0."""

    def __init__(self, name: str, stored_as: ir.Type, scalars: tuple = ()) -> None:
        super().__init__(name)
        self.stored_as, self.scalars = stored_as, scalars

    def accepts(self, other: types.Type) -> bool:
        return other == self or isinstance(other, self.scalars)

    def unify(self, context: Any, other: types.Type) -> types.Type | None:
        return self if self.accepts(other) else None


value = LaneType("lane_value", FLOATS, (types.Float, types.Integer))
condition = LaneType("lane_condition", FLAGS, (types.Boolean,))
position = LaneType("lane_position", WORD)
slots = LaneType("lane_slots", ir.LiteralStructType([FLOATS.as_pointer(), WORD]))  # and how many


@register_model(LaneType)
class LaneModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LaneType) -> None:
        super().__init__(manager, kind, kind.stored_as)


@lower_cast(types.Number, LaneType)
@lower_cast(types.Boolean, LaneType)
def _broadcast(
    context: Any, builder: ir.IRBuilder, source: types.Type, kind: LaneType, scalar: Any
) -> ir.Value:
    scalar = context.cast(builder, scalar, source, types.float32 if kind == value else types.boolean)
    first = builder.insert_element(kind.stored_as(ir.Undefined), scalar, WORD(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def _register(function: Callable, infer: Callable, emit: Callable) -> None:
    """Like numba's `overload`, but emitted in place: compiling a function for each operator takes seconds."""

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: tuple, keywords: dict) -> Any:
            return infer(*args, **keywords)

        def get_impl_key(self, signature: Any) -> Callable:
            return emit

    infer_global(function, types.Function(Template))
    lower_builtin(emit, types.VarArg(types.Any))(emit)


def new_function(name: str, infer: Callable, emit: Callable) -> Callable:
    """A function that only compiled code can call. `infer` gives its signature, and `emit` its code."""

    def function() -> None: ...

    function.__name__ = function.__qualname__ = name
    _register(function, infer, emit)
    return function


def _define(function: Callable, result: types.Type, kinds: tuple, emit: Callable) -> None:
    """Give `function` a meaning for lane arguments of `kinds`."""

    def accepts(given: types.Type, kind: types.Type) -> bool:
        return kind.accepts(given) if isinstance(kind, LaneType) else given == kind

    def infer(*given: types.Type) -> Any:
        is_ours = function in lanes.PRIMITIVES or any(isinstance(kind, LaneType) for kind in given)
        matches = len(given) == len(kinds) and all(map(accepts, given, kinds))
        return result(*kinds) if is_ours and matches else None

    _register(function, infer, lambda context, builder, signature, args: emit(builder, *args))


def _call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(FLOATS, [FLOATS] * len(args))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), args
    )


def _polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    total = FLOATS(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _call(builder, "fmuladd", total, x, FLOATS(coefficient))
    return total


def _exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2**n times a series in the remainder: the C library's `exp` takes one value at a time."""
    twos = builder.fmul(_minimum(builder, x, FLOATS(88.0)), FLOATS(1 / math.log(2)))
    whole = _call(builder, "rint", twos)
    series = [math.log(2) ** n / math.factorial(n) for n in range(7)]
    exponent = builder.shl(builder.add(builder.fptosi(whole, INTEGERS), INTEGERS(127)), INTEGERS(23))
    power = builder.fmul(
        _polynomial(builder, builder.fsub(twos, whole), series), builder.bitcast(exponent, FLOATS)
    )
    return builder.select(builder.fcmp_ordered("<", x, FLOATS(EXP_FLOOR)), FLOATS(0.0), power)


def _log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The binary exponent, plus the artanh series of a mantissa brought between 0.707 and 1.414."""
    bits = builder.bitcast(x, INTEGERS)
    exponent = builder.ashr(builder.sub(bits, INTEGERS(0x3F3504F3)), INTEGERS(23))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, INTEGERS(23))), FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, FLOATS(1.0)), builder.fadd(mantissa, FLOATS(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in (1, 3, 5, 7)])
    whole = builder.fmul(builder.sitofp(exponent, FLOATS), FLOATS(math.log(2)))
    return _call(builder, "fmuladd", series, ratio, whole)


def _minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _anywhere(builder: ir.IRBuilder, flags: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("!=", builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(LANES)(0))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_operator, value, (value, value), getattr(ir.IRBuilder, _instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(
        getattr(operator, _name),
        condition,
        (value, value),
        lambda builder, a, b, symbol=_symbol: builder.fcmp_ordered(symbol, a, b),
    )
_define(operator.and_, condition, (condition, condition), ir.IRBuilder.and_)
_define(operator.or_, condition, (condition, condition), ir.IRBuilder.or_)
_define(operator.neg, value, (value,), ir.IRBuilder.fneg)
_define(operator.add, position, (position, types.int64), ir.IRBuilder.add)
_define(operator.sub, position, (position, types.int64), ir.IRBuilder.sub)
_define(abs, value, (value,), lambda builder, x: _call(builder, "fabs", x))
_define(lanes.sqrt, value, (value,), lambda builder, x: _call(builder, "sqrt", x))
_define(lanes.rint, value, (value,), lambda builder, x: _call(builder, "rint", x))
_define(lanes.exp, value, (value,), _exp)
_define(lanes.log, value, (value,), _log)
_define(lanes.minimum, value, (value, value), _minimum)
_define(lanes.maximum, value, (value, value), _maximum)
_define(lanes.where, value, (condition, value, value), ir.IRBuilder.select)
_define(lanes.anywhere, types.boolean, (condition,), _anywhere)


def _is_lane_index(container: types.Type, index: types.Type) -> bool:
    if container == slots:
        return isinstance(index, types.Integer)
    parts = index.types if isinstance(index, types.BaseTuple) else (index,)
    is_planes = isinstance(container, types.Array) and container.dtype in (types.float32, types.uint8)
    return (
        is_planes and container.layout == "C" and len(parts) == container.ndim <= 2 and parts[-1] == position
    )


def _prefetch(builder: ir.IRBuilder, address: ir.Value, size: int) -> None:
    """A kernel reads dozens of rows at once, which is more than the processor follows by itself."""
    start, flag = builder.bitcast(address, cgutils.voidptr_t), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [start.type, flag, flag, flag])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for line in range(0, size, 64):
        builder.call(prefetch, [builder.gep(start, [WORD(line)]), flag(0), flag(3), flag(1)])


def _require_below(context: Any, builder: ir.IRBuilder, index: ir.Value, end: ir.Value, fault: str) -> None:
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, end)):
        context.call_conv.return_user_exc(builder, IndexError, (fault,))


def _address(
    context: Any, builder: ir.IRBuilder, signature: Any, args: tuple, is_written: bool = False
) -> ir.Value:
    """Slots and writes are checked. Checking each read of a neighbour too would cost a tenth of the time."""
    kind, (container, index) = signature.args[0], args[:2]
    if kind == slots:
        index = context.cast(builder, index, signature.args[1], types.int64)
        _require_below(context, builder, index, builder.extract_value(container, 1), _TOO_FEW_SLOTS)
        return builder.gep(builder.extract_value(container, 0), [index])
    array = context.make_array(kind)(context, builder, container)
    if kind.ndim == 2:
        plane, at = cgutils.unpack_tuple(builder, index)
        plane = context.cast(builder, plane, signature.args[1][0], types.int64)
        index = builder.add(builder.mul(plane, builder.extract_value(array.shape, 1)), at)
    if is_written:
        _require_below(context, builder, builder.add(index, WORD(LANES - 1)), array.nitems, _OUTSIDE_PLANES)
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    address = builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())
    if LANES == 64:  # with narrower registers it gains nothing
        _prefetch(builder, builder.gep(address, [WORD(_GROUPS_AHEAD)]), context.get_abi_sizeof(vector))
    return address


def _load(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
    loaded = builder.load(_address(context, builder, signature, args), align=1)
    return loaded if loaded.type == FLOATS else builder.uitofp(loaded, FLOATS)


def _store(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
    address = _address(context, builder, signature, args, is_written=True)
    vector = address.type.pointee
    # Unfenced, a choice between the old value and a new one becomes a masked store, which AMD runs very slowly.
    stored = (
        _call(builder, "arithmetic.fence", args[2]) if vector == FLOATS else builder.fptoui(args[2], vector)
    )
    builder.store(stored, address, align=1)
    return context.get_dummy_value()


def _infer_store(container: types.Type, index: types.Type, stored: types.Type) -> Any:
    is_writable = _is_lane_index(container, index) and (container == slots or container.mutable)
    return types.none(container, index, value) if is_writable else None


def _differ(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
    first = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = ir.VectorType(ir.IntType(8), LANES).as_pointer()
    pair = (builder.load(builder.bitcast(builder.gep(first, [at]), pointer), align=1) for at in args[1:])
    return builder.icmp_unsigned("!=", *pair)


_register(lanes.differ, lambda *given: condition(types.uint8[:, ::1], position, position), _differ)
_register(operator.getitem, lambda *given: value(*given) if _is_lane_index(*given) else None, _load)
_register(operator.setitem, _infer_store, _store)


def work_and_sums(builder: ir.IRBuilder, address: ir.Value, sums: ir.Value, work: ir.Value) -> list[ir.Value]:
    """That many slots of each, with the sums first in the memory at `address`."""
    first = builder.inttoptr(address, FLOATS.as_pointer())
    parts = (builder.gep(first, [sums]), work), (first, sums)
    return [cgutils.make_anonymous_struct(builder, part, slots.stored_as) for part in parts]
