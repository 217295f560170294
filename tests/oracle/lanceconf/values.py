"""Seeded Arrow values of any type."""

import zlib
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyarrow import types

Rng = np.random.Generator
WORDS = "lance table fragment page column vector version manifest commit naïve 数据 Ωμέγα 🙂 a of the".split()
DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def rng_for(seed: int, name: str) -> Rng:
    """Gives each name its own stream, so adding a case leaves the others unchanged."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def sentences(rng: Rng, n: int, shortest: int, longest: int) -> list[str]:
    lengths = rng.integers(shortest, longest + 1, n)
    return [" ".join(WORDS[i] for i in rng.integers(0, len(WORDS), k)) for k in lengths]


def with_nulls(rng: Rng, array: pa.Array, rate: float) -> pa.Array:
    return array.take(pa.array(np.arange(len(array)), mask=rng.random(len(array)) < rate))


@dataclass(frozen=True)
class Shape:
    """How to fill an array. Each nesting level uses `inner` if it is set, or else this shape again."""

    nulls: float = 0.0
    lengths: tuple[int, int] = (0, 4)  # of lists and maps, in items; of strings, in words
    distinct: int | None = None  # draw leaf values from a pool of this size
    run: int = 1  # repeat each leaf value this many times
    bits: int | None = None  # integers stay in [0, 2**bits)
    extremes: bool = True  # mix in the limits of the type, NaN and the infinities
    inner: "Shape | tuple[Shape, ...] | None" = None  # a tuple holds one shape per struct field


DEFAULT_SHAPE = Shape()


def _leaves(rng: Rng, t: pa.DataType, n: int, shape: Shape) -> pa.Array:
    if types.is_boolean(t):
        return pa.array(rng.random(n) < 0.5)
    if types.is_integer(t):
        info = np.iinfo(str(t))
        low, high = (0, min(2**shape.bits - 1, info.max)) if shape.bits is not None else (info.min, info.max)
        ints = rng.integers(low, high, n, dtype=info.dtype, endpoint=True)
        if shape.extremes and n >= 20:
            ints[rng.choice(n, 3, replace=False)] = [low, high, 0]
        return pa.array(ints)
    if types.is_floating(t):
        floats = rng.normal(0, 100, n).astype(f"float{t.bit_width}")
        if shape.extremes and n >= 20:
            limits = np.finfo(floats.dtype)
            floats[rng.choice(n, 6, replace=False)] = [np.nan, np.inf, -np.inf, -0.0, limits.max, limits.smallest_subnormal]
        return pa.array(floats)
    if types.is_decimal(t):
        digits = rng.integers(0, 10, (n, t.precision)).tolist()
        return pa.array([Decimal((int(rng.integers(2)), d[rng.integers(len(d)) :], -t.scale)) for d in digits], t)
    if types.is_temporal(t):
        if types.is_time(t):
            ticks = rng.integers(0, DAY[t.unit], n)
        elif types.is_date(t):
            ticks = rng.integers(-30_000, 30_000, n) * (DAY["ms"] if types.is_date64(t) else 1)
        else:
            ticks = rng.integers(-30_000 * DAY[t.unit], 30_000 * DAY[t.unit], n)
        return pa.array(ticks.astype(f"int{t.bit_width}")).view(t)
    if types.is_fixed_size_binary(t):
        return pa.array([rng.bytes(t.byte_width) for _ in range(n)], t)
    if types.is_string(t) or types.is_large_string(t):
        return pa.array(sentences(rng, n, *shape.lengths), t)
    return pa.array([rng.bytes(k) for k in rng.integers(4 * shape.lengths[0], 4 * shape.lengths[1] + 1, n)], t)


def generate(rng: Rng, t: pa.DataType, n: int, shape: Shape = DEFAULT_SHAPE) -> pa.Array:
    """Returns n values of type t. Fields that are not nullable get no nulls."""
    if types.is_null(t):
        return pa.nulls(n)
    null = rng.random(n) < shape.nulls
    mask = pa.array(null) if null.any() else None

    def child(field: pa.Field, count: int, position: int = 0) -> pa.Array:
        inner = shape.inner[position] if isinstance(shape.inner, tuple) else shape.inner or shape
        return generate(rng, field.type, count, inner if field.nullable else replace(inner, nulls=0, inner=inner.inner or inner))

    if types.is_struct(t):
        return pa.StructArray.from_arrays([child(f, n, i) for i, f in enumerate(t)], fields=list(t), mask=mask)
    if types.is_fixed_size_list(t):
        return pa.FixedSizeListArray.from_arrays(child(t.value_field, n * t.list_size), type=t, mask=mask)
    if types.is_nested(t):
        lengths = np.where(null, 0, rng.integers(shape.lengths[0], shape.lengths[1] + 1, n))
        offsets, total = np.concatenate([[0], np.cumsum(lengths)]), int(lengths.sum())
        if types.is_map(t):
            keys = pa.array([i for k in lengths for i in range(k)], pa.int64()).cast(t.key_type)
            return pa.MapArray.from_arrays(offsets, keys, child(t.item_field, total), type=t, mask=mask)
        lists = pa.LargeListArray if types.is_large_list(t) else pa.ListArray
        return lists.from_arrays(offsets, child(t.value_field, total), type=t, mask=mask)
    if types.is_dictionary(t):
        items = _leaves(rng, t.value_type, shape.distinct or 12, shape).unique()
        return pa.DictionaryArray.from_arrays(pa.array(rng.integers(0, len(items), n), t.index_type, mask=null), items)
    runs = -(-n // shape.run)
    picks = rng.integers(0, shape.distinct, runs) if shape.distinct else np.arange(runs)
    return _leaves(rng, t, shape.distinct or runs, shape).take(pa.array(picks.repeat(shape.run)[:n], mask=null))
