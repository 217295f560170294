"""Logical comparison of Arrow tables."""

from typing import Any

import pyarrow as pa
from pyarrow import types


def describe(t: pa.DataType) -> str:
    """Spells a type without metadata, nullability or list child names."""
    if isinstance(t, pa.BaseExtensionType):
        return describe(t.storage_type)
    if types.is_map(t):
        return f"map<{describe(t.key_type)}, {describe(t.item_type)}>"
    if types.is_fixed_size_list(t):
        return f"fixed_size_list<{describe(t.value_type)}, {t.list_size}>"
    if types.is_list(t) or types.is_large_list(t):
        return f"{'large_' if types.is_large_list(t) else ''}list<{describe(t.value_type)}>"
    if types.is_struct(t):
        return "struct<" + ", ".join(f"{f.name!r}: {describe(f.type)}" for f in t) + ">"
    return str(t)


def values(a: pa.Array) -> list[Any]:
    """Returns exact Python values: floats as their repr, so NaN equals NaN and -0.0 differs from 0.0."""
    t = a.type
    if isinstance(t, pa.BaseExtensionType):
        return values(a.storage)
    if types.is_dictionary(t):
        items = values(a.dictionary)
        return [None if i is None else items[i] for i in a.indices.to_pylist()]
    if types.is_floating(t):
        return [None if v is None else repr(float(v)) for v in a.to_pylist()]
    if types.is_temporal(t) and not types.is_interval(t):
        return list(a.view(pa.int32() if t.bit_width == 32 else pa.int64()).to_pylist())
    if not types.is_nested(t):
        return list(a.to_pylist())
    if types.is_struct(t):
        children = [(f.name, values(a.field(i))) for i, f in enumerate(t)]
        return [{k: v[i] for k, v in children} if ok else None for i, ok in enumerate(a.is_valid().to_pylist())]
    if len(a) == 0:
        return []
    if types.is_fixed_size_list(t):
        offsets = [(a.offset + i) * t.list_size for i in range(len(a) + 1)]
    else:
        offsets = a.offsets.to_pylist()
    first = offsets[0]
    items = values(a.values.slice(first, offsets[-1] - first))
    valid = a.is_valid().to_pylist()
    return [items[offsets[i] - first : offsets[i + 1] - first] if ok else None for i, ok in enumerate(valid)]


def _locate(path: str, x: Any, y: Any) -> str:
    if isinstance(x, dict) and isinstance(y, dict):
        key = next(k for k in x if x[k] != y[k])
        return _locate(f"{path}.{key}", x[key], y[key])
    if isinstance(x, list) and isinstance(y, list) and len(x) == len(y):
        i = next(i for i in range(len(x)) if x[i] != y[i])
        return _locate(f"{path}[{i}]", x[i], y[i])
    return f"{path}: {x!r:.200} != {y!r:.200}"


def difference(a: pa.Table, b: pa.Table) -> str | None:
    """Describes the first difference, or returns None when the tables are the same."""
    if a.column_names != b.column_names:
        return f"columns: {a.column_names} != {b.column_names}"
    for x, y in zip(a.schema, b.schema, strict=True):
        if describe(x.type) != describe(y.type):
            return f"type of {x.name}: {describe(x.type)} != {describe(y.type)}"
    if a.num_rows != b.num_rows:
        return f"row count: {a.num_rows} != {b.num_rows}"
    for name, *columns in zip(a.column_names, a.columns, b.columns, strict=True):
        left, right = ([v for chunk in column.chunks for v in values(chunk)] for column in columns)
        if left != right:
            return _locate(name, left, right)
    return None
