"""numba intrinsics that keep small matrices in vector registers, which numba alone does not.

The matrices are float32 with contiguous rows, and no bounds are checked.
"""

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

# numba compiles for this processor, unless its settings name another.
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# ROWS x LANES accumulators and their operands just fill that processor's registers.
ROWS, LANES = (7, 32) if "+avx512f" in _FEATURES else (6, 16)
MAX_ROWS = 7
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


@intrinsic
def multiply(_: Any, a: Any, b: Any, into: Any, ahead: Any) -> Any:
    """`into[:, :LANES] = a[: len(into), : len(b)] @ b[:, :LANES]`, for up to MAX_ROWS rows.

    Unless `ahead` is None, it also prefetches the memory that many rows ahead in `b`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, into = (_Matrix(context, builder, signature.args[n], arguments[n]) for n in range(3))
        for rows in range(1, MAX_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", into.rows, into.rows.type(rows))):
                sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(rows)]
                with cgutils.for_range(builder, b.rows) as loop:
                    lanes = b.load(loop.index)
                    if ahead != types.none:
                        b.prefetch(builder.add(loop.index, arguments[3]))
                    for row, total in enumerate(sums):
                        factor = _broadcast(builder, a.load_scalar(row, loop.index))
                        term = builder.fmul(factor, lanes, flags=["contract"])
                        term = builder.fadd(builder.load(total), term, flags=["contract"])
                        builder.store(term, total)
                for row, total in enumerate(sums):
                    into.store(row, builder.load(total))

    return types.none(a, b, into, ahead), emit


@intrinsic
def greatest(_: Any, rows: Any, floor: Any, into: Any) -> Any:
    """`into[0, :LANES] = maximum(rows[:, :LANES].max(axis=0), floor[0, :LANES])`"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, floor, into = (
            _Matrix(context, builder, signature.args[n], arguments[n]) for n in range(3)
        )
        most = cgutils.alloca_once_value(builder, floor.load(0))
        with cgutils.for_range(builder, rows.rows) as loop:
            old, new = builder.load(most), rows.load(loop.index)
            builder.store(_call(builder, f"llvm.maximum.v{LANES}f32", _VECTOR, old, new), most)
        into.store(0, builder.load(most))

    return types.none(rows, floor, into), emit


class _Matrix:
    """Emits the instructions that access an array's elements."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._builder, self._array = builder, context.make_array(kind)(context, builder, value)
        self.rows = builder.extract_value(self._array.shape, 0)

    def load(self, row: Any) -> Any:
        return self._builder.load(self._start(row, _VECTOR), align=4)

    def load_scalar(self, row: Any, column: Any) -> Any:
        return self._builder.load(self._builder.gep(self._start(row, _VECTOR.element), [column]))

    def store(self, row: Any, lanes: Any) -> None:
        self._builder.store(lanes, self._start(row, _VECTOR), align=4)

    def prefetch(self, row: Any) -> None:
        options = [cgutils.int32_t(n) for n in (0, 2, 1)]  # to be read, into L2, as data
        for offset in range(0, 4 * LANES, 64):
            line = self._builder.gep(self._start(row, cgutils.int8_t), [cgutils.int32_t(offset)])
            _call(self._builder, "llvm.prefetch.p0", ir.VoidType(), line, *options)

    def _start(self, row: Any, kind: Any) -> Any:
        builder = self._builder
        row = cgutils.intp_t(row) if isinstance(row, int) else row
        offset = builder.mul(row, builder.extract_value(self._array.strides, 0))
        data = builder.bitcast(self._array.data, cgutils.voidptr_t)
        return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(_VECTOR(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, LANES)(None))


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
