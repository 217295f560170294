"""Writes test files with pyarrow: NAME.parquet, and in NAME.arrow the rows that it must give.

Usage: cases.py SUITE FOLDER [ARGUMENT...]
"""

# mypy: disable-error-code="no-untyped-call"
import base64
import random
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lanceconf.column_cases import GROUPS, build
from lanceconf.values import Shape, generate, rng_for


def expect(path: Path, table: pa.Table) -> None:
    with pa.ipc.new_stream(str(path.with_suffix(".arrow")), table.schema) as stream:
        stream.write_table(table)


def retyped(fields: Iterable[pa.Field], arrays: list[pa.Array]) -> list[pa.Field]:
    return [field.with_type(array.type) for field, array in zip(fields, arrays, strict=True)]


def loosen(array: pa.Array, hidden: Any = False) -> pa.Array:
    """Gives fixed-size lists a variable size, and empties the lists that are null or lie under a null."""
    kind, mask = array.type, array.is_null()
    null = mask.to_numpy(zero_copy_only=False) | hidden
    if pa.types.is_struct(kind):
        children = [loosen(array.field(i), null) for i in range(kind.num_fields)]
        return pa.StructArray.from_arrays(children, fields=retyped(kind, children), mask=mask)
    if not pa.types.is_nested(kind):
        return array
    visible = array.take(pa.array(np.arange(len(array)), mask=null))
    if pa.types.is_map(kind):
        items = loosen(visible.items)
        kind = pa.map_(kind.key_field, kind.item_field.with_type(items.type))
        return pa.MapArray.from_arrays(visible.offsets, visible.keys, items, type=kind, mask=mask)
    items, offsets = loosen(visible.flatten()), np.cumsum([0, *(len(row) if row.is_valid else 0 for row in visible)])
    return pa.ListArray.from_arrays(offsets, items, type=pa.list_(kind.value_field.with_type(items.type)), mask=mask)


def save(path: Path, table: pa.Table, store_schema: bool = True, **options: Any) -> None:
    """pyarrow refuses or garbles null fixed-size lists, so those are written as the lists that they are in Parquet."""
    columns = [loosen(column.chunk(0)) for column in table.columns]
    loose = pa.schema(retyped(table.schema, columns), table.schema.metadata)
    rows = options.pop("row_group_size", None)
    with pq.ParquetWriter(path, loose, store_schema=False, **options) as writer:
        writer.write_table(pa.table(columns, schema=loose), rows)
        if store_schema:
            writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(table.schema.serialize())})


def read_back(path: Path, field: pa.Field, source: pa.ChunkedArray) -> pa.ChunkedArray:
    """pyarrow cannot read null fixed-size lists, nested dictionaries from several row groups, or lists with
    an empty page. There the judge is what was written."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError):
        column = pq.ParquetFile(path).read([field.name])[0]
        if len(column) == len(source):
            return column
    return source if source.type == field.type else loosen(source.chunk(0)).cast(field.type)


def write(path: Path, table: pa.Table, **options: Any) -> None:
    save(path, table, **options)
    schema = pq.read_schema(path)
    expect(path, pa.table([read_back(path, field, table[field.name]) for field in schema], schema=schema))


def public(folder: Path, source: str) -> None:
    for path in Path(source).glob("*.parquet"):
        try:
            expect(folder / path.name, pq.read_table(path))
        except pa.ArrowInvalid:
            continue


def types(folder: Path) -> None:
    for name, group in GROUPS.items():
        table = build(rng_for(1, name), group.columns, group.rows).replace_schema_metadata({"origin": name})
        write(folder / f"{name}.parquet", table)
        write(folder / f"{name}_bare.parquet", table, store_schema=False)


LEAVES = [
    pa.bool_(), pa.null(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64(),
    pa.float16(), pa.float32(), pa.float64(), pa.string(), pa.string(), pa.large_string(), pa.binary(), pa.large_binary(),
    pa.binary(3), pa.binary(8), pa.decimal128(7, 2), pa.decimal128(17, 0), pa.decimal128(38, 9), pa.decimal256(9, 1),
    pa.decimal256(70, 5), pa.date32(), pa.time32("ms"), pa.time64("ns"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo"),
    pa.duration("ms"), pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int32(), pa.binary()),
]  # fmt: skip
ENCODINGS = {
    "BOOLEAN": ["PLAIN", "RLE"],
    "INT32": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT64": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "FLOAT": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "DOUBLE": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "BYTE_ARRAY": ["PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
    "FIXED_LEN_BYTE_ARRAY": ["PLAIN", "DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
}


def random_field(pick: random.Random, name: str, depth: int) -> pa.Field:
    kind = pick.choice(["leaf", "leaf", "list", "large", "vector", "struct", "map"]) if depth else "leaf"
    if kind == "leaf":
        type_ = pick.choice(LEAVES)
    elif kind == "struct":
        type_ = pa.struct([random_field(pick, f"f{i}", depth - 1) for i in range(pick.randint(1, 3))])
    elif kind == "map":
        type_ = pa.map_(pick.choice([pa.string(), pa.int32()]), random_field(pick, "value", depth - 1))
    else:
        item = random_field(pick, "element", depth - 1)
        type_ = pa.large_list(item) if kind == "large" else pa.list_(item, pick.randint(1, 4) if kind == "vector" else -1)
    return pa.field(name, type_, nullable=pa.types.is_null(type_) or pick.random() < 0.75)


def random_shape(pick: random.Random, depth: int) -> Shape:
    return Shape(
        nulls=pick.choice([0, 0, 0.02, 0.3, 0.3, 0.9, 1]),
        lengths=pick.choice([(0, 4), (0, 4), (1, 1), (0, 9), (0, 0)]),
        distinct=pick.choice([None, None, 1, 30]),
        run=pick.choice([1, 1, 20]),
        bits=pick.choice([None, None, 3, 30, 59]),
        inner=random_shape(pick, depth - 1) if depth else None,
    )


def random_files(folder: Path, first: str, count: str) -> None:
    for seed in range(int(first), int(first) + int(count)):
        pick, rng, path = random.Random(seed), rng_for(seed, "parquet"), folder / f"seed{seed}.parquet"
        schema = pa.schema([random_field(pick, f"c{i}", pick.randint(0, 4)) for i in range(pick.randint(1, 5))])
        rows = pick.choice([1, 9, 100, 300, 700])
        columns = []
        for field in schema:
            shape = random_shape(pick, 4)
            columns.append(generate(rng, field.type, rows, shape if field.nullable else Shape(inner=shape.inner)))
        table = pa.table(columns, schema=schema)
        options: dict[str, Any] = {
            "compression": pick.choice(["none", "snappy", "snappy", "gzip", "brotli", "zstd", "lz4"]),
            "data_page_version": pick.choice(["1.0", "2.0"]),
            "data_page_size": pick.choice([100, 500, 1 << 20]),
            "write_batch_size": pick.choice([7, 64, 1024]),
            "dictionary_pagesize_limit": pick.choice([40, 1 << 20]),
            "row_group_size": pick.choice([rows, rows, 1 + rows // 3]),
            "store_schema": pick.random() < 0.8,
            "store_decimal_as_integer": pick.random() < 0.5,
            "write_page_checksum": pick.random() < 0.5,
            "use_deprecated_int96_timestamps": pick.random() < 0.1 and "Tokyo" not in str(schema),
        }
        if pick.random() < 0.5:
            save(path, table, **options)
            # pyarrow reads dictionary arrays from only some encodings.
            choices = ENCODINGS | ({"BYTE_ARRAY": ["PLAIN"]} if "dictionary" in str(schema) else {})
            leaves = pq.ParquetFile(path).schema
            options["column_encoding"] = {c.path: pick.choice(choices.get(c.physical_type, ["PLAIN"])) for c in leaves}
            options["use_dictionary"] = False
        write(path, table, **options)


def vectors(folder: Path) -> None:
    """Pages that are large enough for arrays to borrow."""
    rng, vector = rng_for(1, "vectors"), pa.list_(pa.float32(), 96)
    options: dict[str, Any] = {"data_page_size": 270_000, "dictionary_pagesize_limit": 10_000}
    rare = Shape(nulls=0.0005, inner=Shape())
    for name, shape, version in [("v1", Shape(), "1.0"), ("v2", Shape(), "2.0"), ("nulls", rare, "1.0")]:
        table = pa.table({"vector": generate(rng, vector, 3000, shape), "id": np.arange(3000)})
        write(folder / f"{name}.parquet", table, data_page_version=version, **options)
    wide = pa.table({"digest": generate(rng, pa.binary(256), 5000)})
    write(folder / "flat.parquet", wide, use_dictionary=False, data_page_size=270_000)


def special(folder: Path) -> None:
    """Files that the tests use by name."""
    rng = rng_for(1, "special")
    ids = np.arange(20_000)

    def keep(name: str, columns: dict[str, Any], **options: Any) -> None:
        save(folder / f"{name}.parquet", pa.table(columns), **options)

    nested = pa.struct({"l": pa.list_(pa.string()), "v": pa.list_(pa.int16(), 2), "m": pa.map_(pa.int32(), pa.bool_())})
    kinds = [pa.int64(), pa.string(), pa.decimal128(20, 2), pa.dictionary(pa.int8(), pa.string()), nested]
    mixed = {f"c{i}": generate(rng, kind, 30, Shape(nulls=0.2)) for i, kind in enumerate(kinds)}
    deltas = {"c0": "DELTA_BINARY_PACKED", "c1": "DELTA_BYTE_ARRAY", "c2": "BYTE_STREAM_SPLIT"}
    keep("mixed", mixed, compression="none", row_group_size=20)
    keep("mixed_v2", mixed, compression="none", data_page_version="2.0", use_dictionary=False, column_encoding=deltas)
    keep("mixed_snappy", mixed)
    keep("v2", {"id": ids}, data_page_version="2.0", use_dictionary=False, write_statistics=False)
    keep("checksums", {"id": ids}, compression="none", use_dictionary=False, write_page_checksum=True)
    keep("pages", {"id": ids, "text": [f"row {i}" for i in ids]}, use_dictionary=False, data_page_size=1000, compression="none")
    keep("small_groups", {"id": ids, "twice": 2 * ids}, row_group_size=100)
    keep("media", {"id": ids[:400], "blob": [rng.bytes(100_000) for _ in range(400)]}, write_batch_size=4, use_dictionary=False)
    keep("skewed", {"blob": [b"x" * (200_000 if 5000 <= i < 5100 else 1) for i in ids]})
    keep("int96", {"t": [datetime.max, datetime.min, None]}, use_deprecated_int96_timestamps=True)
    edges = pa.array([-(2**63) + 1, -1, 0, 2**63 - 1], pa.timestamp("ns"))
    keep("int96_edges", {"t": edges}, use_deprecated_int96_timestamps=True)
    for name, values in {"invalid": [b"ok", b"\xff"], "split": [b"a\xc3", b"\xa9b"]}.items():
        text = pa.array(values).view(pa.string())
        keep(f"utf8_{name}", {"text": text})
        keep(f"utf8_{name}_dictionary", {"text": pa.DictionaryArray.from_arrays([0, 1], text)})
        keep(f"utf8_{name}_nested", {"text": pa.ListArray.from_arrays([0, 2], text)}, use_dictionary=False)
    sizes = pa.DictionaryArray.from_arrays(pa.array([2, 0, 2], pa.int8()), ["small", "medium", "large"], ordered=True)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2), "f4"))
    keep("annotated", {
        "size": sizes, "view": pa.array(["a", "b", None], pa.string_view()), "tensor": tensors,
        "narrow": pa.array([Decimal("1.5")] * 3, pa.decimal32(4, 1)), "uuid": pa.array([bytes(16)] * 3, pa.uuid()),
    })  # fmt: skip
    numbered = pa.field("n", pa.int8(), metadata={"PARQUET:field_id": "7", "lance-encoding:compression": "zstd"})
    pq.write_table(pa.table([[1]], pa.schema([numbered], {"owner": "me"})), folder / "metadata.parquet")
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), folder / "twins.parquet")
    keep("empty", {"id": pa.array([], pa.int64())})


def statistics(folder: Path) -> None:
    nan = float("nan")
    pq.write_table(pa.table({
        "int": [3, -5, 7], "nullable": [1, None, 2], "nulls": pa.array([None] * 3, pa.int32()), "nothing": pa.nulls(3),
        "nan": [3.0, nan, 3.0], "only_nan": [nan] * 3, "zero": pa.array([0.0] * 3, pa.float32()),
        "half": np.array([-2, 0.5, 1], "f2"), "bool": [False, True, False],
        "u8": pa.array([1, 200, 3], pa.uint8()), "i16": pa.array([-300, 2, 3], pa.int16()),
        "u32": pa.array([1, 2**32 - 1, 3], pa.uint32()), "u64": pa.array([1, 2**64 - 1, 3], pa.uint64()),
        "text": ["a", "é", "z"], "long_max": ["a", "b", "z" * 5000], "long_min": ["a" * 5000, "b", "z"], "blank": ["", "", "a"],
        "large": pa.array(["a", "b", "c"], pa.large_string()), "fixed": pa.array([b"ab", b"cd", b"ef"], pa.binary(2)),
        "category": pa.array(["b", None, "c"]).dictionary_encode(),
        "decimal": pa.array([Decimal("-1.25"), Decimal("0.10"), Decimal("300.00")], pa.decimal128(20, 2)),
        "seconds": pa.array([1, 2, 3], pa.timestamp("s")), "nanos": pa.array([1, 2, 3], pa.timestamp("ns", "Asia/Tokyo")),
        "point": [{"x": 1}, None, {"x": 4}], "list": [[1], [], [2]], "a.b": [8, 8, 9],
    }), folder / "statistics.parquet")  # fmt: skip
    pq.write_table(pa.table({"int": [3, None]}), folder / "none.parquet", write_statistics=False)


def huge(folder: Path) -> None:
    """A page past the limits of other readers, and more than 2 GiB of strings in a row group. Both compress to little."""
    options: dict[str, Any] = {"compression": "zstd", "write_statistics": False}
    pq.write_table(pa.table({"blob": [bytes(270 << 20)]}), folder / "page.parquet", use_dictionary=False, **options)
    repeats = pa.DictionaryArray.from_arrays(np.zeros(2100, "i4"), ["x" * (1 << 20)])
    pq.write_table(pa.table({"text": repeats}), folder / "strings.parquet", store_schema=False, **options)


SUITES: dict[str, Callable[..., None]] = {
    "public": public, "types": types, "random": random_files, "vectors": vectors,
    "special": special, "statistics": statistics, "huge": huge,
}  # fmt: skip

if __name__ == "__main__":
    SUITES[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
