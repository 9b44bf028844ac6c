"""What numba cannot be made to emit: a prefetch, and sums that stay in vector registers."""

from typing import Any

import numpy as np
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


def _row_adder(width: int) -> Any:
    """In a kernel, ``add(factors, rows, matrix, column, total)`` adds ``factors @ matrix[rows, column:][:, :width]``.

    The matrix is C-contiguous, float32 or float64. `total` is `width` contiguous float64 values.
    """

    def plainly(factors: Any, rows: Any, matrix: Any, column: int, total: Any) -> None:
        total[:width] += factors.astype(np.float64) @ matrix[rows, column : column + width]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        factors, rows, matrix, total = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1, 2, 4)
        )
        doubles, stride = ir.VectorType(ir.DoubleType(), width), builder.extract_value(matrix.shape, 1)
        stored = ir.VectorType(context.get_value_type(signature.args[2].dtype), width)
        lanes = ir.Constant(ir.VectorType(cgutils.int32_t, width), None)
        target = builder.bitcast(total.data, doubles.as_pointer())
        sums = cgutils.alloca_once_value(builder, builder.load(target, typ=doubles, align=1))

        def element(array: Any, position: int, index: Any, kind: Any) -> Any:
            value = builder.load(builder.gep(array.data, [index]))
            return context.cast(builder, value, signature.args[position].dtype, kind)

        with cgutils.for_range(builder, factors.nitems) as loop:
            first = builder.add(builder.mul(element(rows, 1, loop.index, types.intp), stride), arguments[3])
            place = builder.bitcast(builder.gep(matrix.data, [first]), stored.as_pointer())
            row = builder.load(place, typ=stored, align=1)
            factor = element(factors, 0, loop.index, types.float64)
            spread = builder.insert_element(ir.Constant(doubles, None), factor, cgutils.int32_t(0))
            terms = (
                builder.shuffle_vector(spread, spread, lanes),
                row if stored == doubles else builder.fpext(row, doubles),
            )
            product = builder.fmul(*terms, flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), product, flags=["contract"]), sums)
        builder.store(builder.load(sums), target, align=1)

    def typed(_: Any, factors: Any, rows: Any, matrix: Any, column: Any, total: Any) -> Any:
        return types.void(factors, rows, matrix, types.intp, total), generate

    return plainly if config.DISABLE_JIT else intrinsic(typed)


NARROW, WIDE = 16, 32  # columns: WIDE takes half of AVX2's registers
add_narrow_rows, add_wide_rows = _row_adder(NARROW), _row_adder(WIDE)
