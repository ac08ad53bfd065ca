"""Weighted sums of long rows, with the running total kept in vector registers. Either precision will do."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_BYTES = 64


@intrinsic(prefer_literal=True)
def sum_rows(
    _: Any, vectors: Any, cells: Any, weights: Any, sources: Any, partners: Any, first: Any, middle: Any, last: Any,
    target: Any, done: Any, width: Any,
) -> Any:  # fmt: skip
    """Write the next `vectors` of the row at `target`, of whose `width` cells `done` are. Returns how many then are.

    Terms `first` to `last` are each a weight times the row at its source and, from `middle` on, that at its partner.
    It reads, and writes back unchanged, up to a block past the row's end.
    """
    count = vectors.literal_value * VECTOR_BYTES * 8 // cells.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cells, weights, sources, partners = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[1:5], arguments[1:5])
        )
        first, middle, last, target, done, width = arguments[5:]
        vector, whole = ir.VectorType(context.get_value_type(signature.args[1].dtype), count), ir.IntType(32)

        def row(start: Any) -> Any:
            return builder.bitcast(builder.gep(cells, [builder.add(start, done)]), vector.as_pointer())

        def listed(starts: Any, term: Any) -> Any:
            return builder.load(row(builder.sext(builder.load(builder.gep(starts, [term])), done.type)), align=4)

        def repeated(number: Any) -> Any:
            one = builder.insert_element(ir.VectorType(number.type, count)(ir.Undefined), number, whole(0))
            return builder.shuffle_vector(one, one, ir.VectorType(whole, count)(None))

        total = cgutils.alloca_once_value(builder, vector(None))
        for start, stop, factors in ((first, middle, [sources]), (middle, last, [sources, partners])):
            with cgutils.for_range_slice(builder, start, stop, done.type(1)) as (term, _):
                product = repeated(builder.load(builder.gep(weights, [term])))
                for starts in factors:
                    product = builder.fmul(product, listed(starts, term), flags=("contract",))
                builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
        places = ir.VectorType(whole, count)(list(range(count)))
        inside = builder.icmp_signed("<", places, repeated(builder.trunc(builder.sub(width, done), whole)))
        builder.store(builder.select(inside, builder.load(total), builder.load(row(target), align=4)), row(target), 4)
        return builder.add(done, done.type(count))

    return types.intp(vectors, cells, weights, sources, partners, *[types.intp] * 6), emit
