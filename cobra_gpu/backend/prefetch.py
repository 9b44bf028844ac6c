"""The processor's hint to load a cache line early, which numba lacks."""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def _hint(_: Any, array: Any, position: Any) -> Any:
    """In a kernel, ``prefetch(array, position)`` asks for that flat position. Any position is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, keep near, as data

    return types.void(array, types.int64), generate


prefetch: Any = (lambda array, position: None) if config.DISABLE_JIT else _hint
