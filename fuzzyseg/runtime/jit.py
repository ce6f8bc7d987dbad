"""Compiles kernels for the CPU with numba. Imported only when the object cache lacks one.

numba would optimise each helper and make machine code of it, and then do so again for each of its callers.
Here it only translates them, and LLVM works once, on the whole kernel.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from fuzzyseg.runtime import simd
from fuzzyseg.runtime.arguments import DATA_OFFSET, SHAPE_OFFSET
from fuzzyseg.runtime.lanes import LANES
from fuzzyseg.runtime.loading import announce_compile
from fuzzyseg.runtime.simd import WORD
from fuzzyseg.runtime.sources import rebuild

# Without numba's runtime there is no reference counting in the loops, and no way to allocate by mistake.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_ENTRY = ir.FunctionType(WORD, [WORD] * 4)
_LEADING_ARGUMENTS = {"pixels": (simd.position, simd.slots, simd.slots), "rows": (types.int64,), "once": ()}


class _Translation(codegen.JITCodeLibrary):
    """One function's LLVM code, with the libraries that it calls, left as numba wrote it."""

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True


class _Translator(compiler.CompilerBase):
    """numba's pipeline without the passes for closures, `with` blocks, array expressions and parallel loops."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.RewriteSemanticConstants,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            untyped_passes.DeadBranchPrune,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            typed_passes.IRLegalization,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


@functools.cache
def _translated(function: Callable, argument_types: tuple) -> compiler.CompileResult:
    flags, context = compiler.Flags(), cpu_target.target_context
    unwrapped = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    cpu_target.options.parse_as_flags(flags, _OPTIONS | unwrapped)
    flags.no_compile = True
    library = _Translation(context.codegen(), function.__name__)
    function = rebuild(function, _helper, _REPLACEMENTS)  # first, for the translator to learn of new helpers
    translator = _Translator(context.typing_context, context, library, argument_types, None, flags, {})
    return translator.compile_extra(function)


@functools.cache
def _helper(function: Callable) -> Callable:
    """A name that compiled code can call in place of `function`."""
    parameters = inspect.signature(function)

    def infer(*given: types.Type, **keywords: types.Type) -> Any:
        bound = parameters.bind(*given, **keywords).arguments
        kinds = (
            bound.get(name) or types.Omitted(each.default) for name, each in parameters.parameters.items()
        )
        return _translated(function, tuple(map(types.unliteral, kinds))).signature.replace(pysig=parameters)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
        translated = _translated(function, signature.args)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, args)

    return simd.new_function(function.__name__, infer, emit)


def _extreme(name: str, beats: Callable) -> Callable:
    """`min` or `max` of numbers, emitted in place: numba compiles a function for each use."""

    def infer(*given: types.Type) -> Any:
        kind = cpu_target.typing_context.unify_types(*given)
        return kind(*[kind] * len(given)) if isinstance(kind, types.Number | types.Boolean) else None

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
        compare = context.get_function(beats, types.boolean(*signature.args[:2]))
        return functools.reduce(lambda a, b: builder.select(compare(builder, (b, a)), b, a), args)

    return simd.new_function(name, infer, emit)


def _add_atomically(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
    counters = context.make_array(signature.args[0])(context, builder, args[0])
    counter = cgutils.get_item_pointer(context, builder, signature.args[0], counters, args[1:3])
    return builder.atomic_rmw("add", counter, args[3], "seq_cst")


def _call_entry(context: Any, builder: ir.IRBuilder, signature: Any, args: tuple) -> ir.Value:
    return builder.call(builder.inttoptr(args[0], _ENTRY.as_pointer()), args[1:])


_REPLACEMENTS = {
    "across": range,
    "min": _extreme("min", operator.lt),
    "max": _extreme("max", operator.gt),
    "add_atomically": simd.new_function(
        "add_atomically", lambda counters, *_: types.int64(counters, *[types.int64] * 3), _add_atomically
    ),
    "call_entry": simd.new_function("call_entry", lambda *_: types.int64(*[types.int64] * 5), _call_entry),
}


def _word_at(builder: ir.IRBuilder, address: ir.Value, offset: int) -> ir.Value:
    return builder.load(builder.inttoptr(builder.add(address, WORD(offset)), WORD.as_pointer()))


def _read_argument(builder: ir.IRBuilder, next_word: Callable, signature: Any) -> tuple[types.Type, ir.Value]:
    """The reverse of `arguments.lay_out`. numba fills in its own structs, so nothing is assumed about them."""
    context = cpu_target.target_context
    if signature is None:
        return types.none, context.get_dummy_value()
    if signature is int:
        return types.int64, next_word()
    if signature is float:
        return types.float64, builder.bitcast(next_word(), ir.DoubleType())
    if isinstance(signature[0], type):
        members = [_read_argument(builder, next_word, member) for member in signature[1:]]
        kind = types.BaseTuple.from_types([kind for kind, _ in members], signature[0])
        return kind, context.make_tuple(builder, kind, [value for _, value in members])
    dtype, ndim, is_writable = signature
    kind = types.Array(numba.from_dtype(dtype), ndim, "C", readonly=not is_writable)
    array, address = context.make_array(kind)(context, builder), next_word()
    data, sizes = (_word_at(builder, address, offset) for offset in (DATA_OFFSET, SHAPE_OFFSET))
    shape = [_word_at(builder, sizes, 8 * axis) for axis in range(ndim)]
    strides = [functools.reduce(builder.mul, shape[axis + 1 :], WORD(dtype.itemsize)) for axis in range(ndim)]
    populate_array(
        array, builder.inttoptr(data, array.data.type), shape, strides, dtype.itemsize, meminfo=None
    )
    return kind, array._getvalue()


@global_compiler_lock
def _module(function: Callable, driver: str, signature: tuple, name: str) -> llvm.ModuleRef:
    """A module whose one symbol is the C function `name(words, start, stop, slots)`.

    It runs `function` on the pixels or rows from start to stop. It returns 0, or the address of numba's
    record of an exception. For pixels, the first two words are the numbers of `sums` and `work` slots.
    """
    announce_compile()
    context = cpu_target.target_context
    context.refresh()
    library = _Translation(context.codegen(), name)
    entry = ir.Function(library.create_ir_module(name), _ENTRY, name)
    builder, (words, start, stop, slots) = ir.IRBuilder(entry.append_basic_block()), entry.args
    next_word = (_word_at(builder, words, offset) for offset in itertools.count(0, 8)).__next__
    scratch = simd.work_and_sums(builder, slots, next_word(), next_word()) if driver == "pixels" else ()
    given = [_read_argument(builder, next_word, member) for member in signature[1:]]
    body = _translated(function, (*_LEADING_ARGUMENTS[driver], *(kind for kind, _ in given)))
    step = WORD(LANES if driver == "pixels" else 1)
    with cgutils.for_range_slice(builder, start, stop, step) as (index, _):
        args = [*([] if driver == "once" else [index]), *scratch, *(value for _, value in given)]
        status, _ = context.call_internal_no_propagate(builder, body.fndesc, body.signature, args)
        with cgutils.if_unlikely(builder, status.is_error):
            builder.ret(builder.ptrtoint(status.excinfoptr, WORD))
    builder.ret(WORD(0))

    library.add_ir_module(entry.module)
    module, needed = library._final_module, [body.library]
    for callee in needed:  # it grows
        module.link_in(callee._get_module_for_linking(), preserve=True)
        if isinstance(callee, _Translation):
            needed += [other for other in dict.fromkeys(callee._linking_libraries) if other not in needed]
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    return module


def optimised_module(
    function: Callable, driver: str, signature: tuple, name: str, machine: llvm.TargetMachine
) -> llvm.ModuleRef:
    module, tuning = _module(function, driver, signature, name), llvm.create_pipeline_tuning_options(3)
    tuning.loop_vectorization = tuning.loop_unrolling = driver != "pixels"  # its lanes have done both
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


entry: Any = None  # a stand-in for the global that `load` supplies


def _forward(words: int, start: int, stop: int, slots: int) -> int:
    return entry(words, start, stop, slots)


_kept: list[object] = []


def load(function: Callable, driver: str, signature: tuple, digest: str) -> int:
    """As `native.load`, under numba's own cache and loader, for platforms where that is not known to work."""
    name = f"{function.__name__}_{digest[:32]}"

    @intrinsic
    def linked(_: Any, words: Any, start: Any, stop: Any, slots: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: tuple) -> ir.Value:
            context.active_code_library.add_llvm_module(_module(function, driver, signature, name))
            return builder.call(ir.Function(builder.module, _ENTRY, name), args)

        return types.int64(words, start, stop, slots), emit

    forward = rebuild(_forward, _helper, {"entry": linked})
    forward.__qualname__ = name  # numba names its cache files after this
    compile_forward = functools.partial(numba.cfunc, types.int64(*[types.int64] * 4), **_OPTIONS)
    try:
        callback = compile_forward(cache=True)(forward)
    except RuntimeError:  # numba found no writable folder
        callback = compile_forward()(forward)
    _kept.append(callback)
    return callback.address
