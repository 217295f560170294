"""Cases that hold one fragment and exercise types and page encodings."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from .values import Rng, Shape, generate

PLAIN, NULLS, ALL_NULL = Shape(), Shape(nulls=0.2), Shape(nulls=1)
NULL_ROWS, NULL_ITEMS = Shape(nulls=0.2, inner=PLAIN), Shape(inner=NULLS)
I32, I64, F32, TEXT = pa.int32(), pa.int64(), pa.float32(), pa.string()
INTS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), F32, pa.float64()]
BYTES = [TEXT, pa.large_string(), pa.binary(), pa.large_binary()]
POINT = pa.struct({"x": I32, "y": pa.float64()})
RECORD = pa.struct({"n": I32, "s": TEXT})


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    shape: Shape = PLAIN
    encoding: dict[str, str] = field(default_factory=dict)  # lance-encoding:* field metadata
    since: str = "2.0"  # the first file version that can hold the column
    nullable: bool = True

    def arrow_field(self) -> pa.Field:
        return pa.field(self.name, self.type, self.nullable, {f"lance-encoding:{k}": v for k, v in self.encoding.items()})


@dataclass(frozen=True)
class Group:
    rows: int
    columns: list[Column]
    writers: tuple[str, ...] = ("pylance", "lancedb")


def build(rng: Rng, columns: list[Column], rows: int) -> pa.Table:
    arrays = [generate(rng, c.type, rows, c.shape) for c in columns]
    return pa.table(arrays, schema=pa.schema([c.arrow_field() for c in columns]))


def each(kinds: list[pa.DataType], encoding: dict[str, str] | None = None, **shapes: Shape) -> list[Column]:
    """Returns one column per type and shape."""
    words = ["_".join("".join(c if c.isalnum() else " " for c in str(t).replace("item", "")).split()) for t in kinds]
    return [Column(f"{w}__{k}", t, s, encoding or {}) for w, t in zip(words, kinds, strict=True) for k, s in shapes.items()]


def both(*kinds: pa.DataType) -> list[Column]:
    return each(list(kinds), plain=PLAIN, nulls=NULLS)


def since(version: str, columns: list[Column]) -> list[Column]:
    return [replace(c, since=version) for c in columns]


def compressed(scheme: str) -> Group:
    """The writers skip general compression for data that is small or does not shrink."""
    on = {"compression": scheme}
    direct = on | {"bss": "off", "dict-divisor": "100000"}
    return Group(1400, [
        *each([I64], direct | {"rle-threshold": "0"}, narrow=Shape(0.9, bits=33)),
        *each([I64], direct | {"rle-threshold": "1"}, runs=Shape(run=2, bits=34)),
        *each([pa.float64()], on | {"bss": "off"}, repeats=Shape(nulls=0.1, distinct=300)),
        *each([TEXT, pa.large_binary()], on, short=Shape(nulls=0.1, lengths=(0, 3))),
        *each([TEXT], on | {"compression-level": "9"}, long=Shape(lengths=(5, 7)), few=Shape(distinct=9)),
    ])  # fmt: skip


WIDE = Shape(nulls=0.1, lengths=(60, 90))
FULLZIP, PACKED = {"structural-encoding": "fullzip"}, {"packed": "true"}
UNITS = ("s", "ms", "us", "ns")
LIST_SHAPES = {
    "full": Shape(lengths=(1, 4)), "empties": PLAIN, "null_lists": Shape(nulls=0.2, lengths=(1, 4), inner=PLAIN),
    "null_items": NULL_ITEMS, "everything": NULLS,
}  # fmt: skip

GROUPS = {
    "ints": Group(100, both(*INTS)),
    "floats": Group(100, both(*FLOATS)),
    "bools": Group(9001, both(pa.bool_())),
    "decimals": Group(60, both(pa.decimal128(38, 10), pa.decimal128(5, 0), pa.decimal256(76, 20))),
    "temporal": Group(50, both(
        pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"),
        *map(pa.timestamp, UNITS), pa.timestamp("us", "UTC"), pa.timestamp("ns", "America/New_York"),
        *map(pa.duration, UNITS),
    )),
    # pylance cannot parse a logical type whose time zone holds a colon.
    "timestamp_offset": Group(50, both(pa.timestamp("ms", "+05:30")), writers=("lancedb",)),
    "strings": Group(120, both(*BYTES, pa.binary(1), pa.binary(7), pa.binary(16))),
    "dictionary_type": Group(200, both(
        pa.dictionary(pa.int8(), TEXT), pa.dictionary(I32, TEXT), pa.dictionary(pa.uint16(), I64),
        pa.dictionary(I64, pa.large_string()),
    )),
    "null_type": Group(40, each([I32, pa.null(), pa.list_(pa.null()), pa.struct({"a": pa.null(), "b": I32})], plain=PLAIN)),
    "lists": Group(100, each([pa.list_(I32), pa.list_(TEXT), pa.large_list(I64), pa.list_(pa.bool_())], None, **LIST_SHAPES)),
    "nested_lists": Group(50, [
        *each([pa.list_(pa.list_(I32))], None, **LIST_SHAPES),
        *both(pa.large_list(pa.list_(TEXT)), pa.list_(pa.list_(pa.list_(pa.int8())))),
    ]),
    "structs": Group(80, [
        *each([RECORD, pa.struct({"l": pa.list_(I32), "t": pa.list_(TEXT)})], plain=PLAIN, null_fields=NULL_ITEMS),
        *each([pa.struct({"inner": POINT, "b": pa.bool_()})], plain=PLAIN, null_fields=Shape(inner=NULL_ITEMS)),
        *each([pa.list_(RECORD), pa.list_(pa.struct({"l": pa.list_(I32)}))], plain=PLAIN, nulls=Shape(0.2, inner=NULL_ITEMS)),
    ]),
    "nullable_structs": Group(80, since("2.1", each(
        [RECORD, pa.struct({"inner": POINT}), pa.struct({"l": pa.list_(TEXT)}), pa.list_(RECORD),
         pa.list_(pa.struct({"l": pa.list_(I32)})), pa.struct({"v": pa.list_(F32, 3)})],
        null_rows=NULL_ROWS, everything=NULLS,
    ))),
    "vectors": Group(40, [
        *each([pa.list_(F32, 4), pa.list_(F32, 64)], plain=PLAIN, null_rows=NULL_ROWS, null_items=NULL_ITEMS, everything=NULLS),
        *each([pa.list_(pa.float16(), 8), pa.list_(pa.float64(), 3), pa.list_(pa.uint8(), 16), pa.list_(F32, 1)],
              null_rows=NULL_ROWS),
        *both(pa.list_(pa.bool_(), 5)),
    ]),
    "vectors_multi_chunk": Group(1500, each([pa.list_(pa.int16(), 5)], plain=PLAIN, everything=NULLS)),
    "nested_vectors": Group(20, [
        *both(pa.list_(pa.list_(F32, 4)), pa.list_(pa.list_(F32, 64))),
        *both(pa.list_(pa.list_(I32, 2), 3)),
    ]),
    # LanceDB cannot read this type back next to an ordinary column, so it stands alone.
    "vectors_of_structs": Group(20, since("2.2", both(pa.list_(RECORD, 2)))),
    "maps": Group(80, since("2.2", [
        *each([pa.map_(TEXT, I32)], None, **LIST_SHAPES),
        *both(pa.map_(I64, TEXT), pa.map_(TEXT, pa.list_(I32)), pa.map_(TEXT, POINT), pa.list_(pa.map_(TEXT, TEXT))),
    ])),
    "all_null": Group(70, [
        *each([I32, pa.bool_(), TEXT, pa.binary(4), pa.decimal128(9, 2)], rows=ALL_NULL),
        *each([pa.list_(I32), pa.list_(F32, 4), pa.list_(F32, 64)], rows=ALL_NULL),
        *each([RECORD], fields=Shape(inner=ALL_NULL)),
        *since("2.1", each([RECORD], rows=ALL_NULL, mixed=Shape(0.5, inner=ALL_NULL))),
    ]),
    "all_null_items": Group(70, [
        *each([pa.list_(I32), pa.list_(TEXT)], items=Shape(inner=ALL_NULL)),
        *each([pa.list_(pa.list_(I32))], items=Shape(0.2, inner=Shape(0.2, inner=ALL_NULL))),
    ]),
    # In 2.1 pylance writes these rows as null vectors.
    "all_null_vector_items": Group(70, each([pa.list_(F32, 4)], items=Shape(inner=ALL_NULL)), writers=("lancedb",)),
    "all_null_long": Group(5000, each([pa.list_(I32)], rows=ALL_NULL, items=Shape(0.2, inner=ALL_NULL))),
    "constant": Group(150, each(
        [I64, pa.float64(), pa.bool_(), TEXT, pa.large_binary(), pa.binary(8), pa.binary(40), pa.decimal256(50, 5),
         pa.list_(I32), pa.list_(TEXT), pa.list_(F32, 4)],
        plain=Shape(distinct=1, lengths=(1, 4)), nulls=Shape(0.2, distinct=1, lengths=(1, 4)),
    )),
    "empty_values": Group(70, each(
        [*BYTES, pa.list_(I32), pa.list_(TEXT), pa.list_(pa.list_(I32)), pa.list_(RECORD)],
        empty=Shape(lengths=(0, 0)), empty_or_null=Shape(0.3, lengths=(0, 0)),
    )),
    "one_row": Group(1, each([I64, pa.bool_(), TEXT, pa.list_(I32), RECORD, pa.list_(F32, 4)], plain=PLAIN)),
    "field_names": Group(10, [
        Column("with space", I32), Column("MixedCase", TEXT), Column("列", I64), Column("required", I32, nullable=False),
        Column("element", pa.list_(pa.field("element", I32, nullable=False))),
        Column("nested", pa.struct([pa.field("required", TEXT, nullable=False), pa.field("with space", I32)])),
    ]),
    "bitpacking": Group(1100, [
        *each([pa.uint8(), pa.int16(), I32, pa.uint64()], bits5=Shape(bits=5)),
        *each([I64], bits33=Shape(bits=33), nulls=Shape(0.2, bits=11)),
        *each([pa.int16()], signed=PLAIN),
        *each([I32], {"rle-threshold": "0", "dict-divisor": "100000"}, bits1=Shape(bits=1), runs=Shape(bits=1, run=1024)),
    ]),
    "rle": Group(2500, [
        *each([pa.uint8(), pa.int16(), I32, F32], short=Shape(run=9), long=Shape(run=700)),
        *each([I64], {"dict-divisor": "100000"}, short=Shape(run=3), nulls=Shape(0.02, run=40)),
    ]),
    "levels": Group(5000, [
        *each([pa.int8()], rare=Shape(0.002, bits=3), common=Shape(0.5, bits=3), nearly_all=Shape(0.995, bits=3)),
        *each([pa.list_(pa.int8())], sparse=Shape(0.98, inner=Shape(bits=3)), single=Shape(lengths=(1, 1), bits=3)),
    ]),
    "byte_stream_split": Group(1100, [
        *each([F32, pa.float64()], {"compression": "zstd", "bss": "on"}, plain=PLAIN),
        *each([F32, I64], {"compression": "lz4", "bss": "on"}, nulls=Shape(0.2, bits=20)),
    ]),
    "fsst": Group(900, [
        *each([TEXT, pa.large_string()], automatic=Shape(0.1, lengths=(5, 12))),
        *each([TEXT], {"compression": "fsst"}, requested=Shape(lengths=(5, 10)), too_small=Shape(lengths=(1, 3))),
    ]),
    "dictionary_encoding": Group(1200, [
        *each([*BYTES, I64, pa.float64(), pa.decimal128(20, 2), pa.list_(TEXT)], few=Shape(0.1, distinct=20)),
        *each([TEXT], runs=Shape(distinct=6, run=50), many=Shape(distinct=300)),
        *each([TEXT], {"dict-values-compression": "zstd"}, zstd=Shape(distinct=20)),
        *each([TEXT, I64], {"dict-values-compression": "none"}, uncompressed=Shape(distinct=20)),
    ]),
    "dictionary_bitpacked": Group(4200, each(
        [pa.dictionary(pa.int16(), I32)], {"dict-values-compression": "none"},
        inline=Shape(distinct=900, bits=14), out_of_line=Shape(distinct=1500, bits=14),
    )),
    "zstd": compressed("zstd"),
    "lz4": compressed("lz4"),
    "uncompressed": Group(1100, each([I32, TEXT], {"compression": "none"}, nulls=Shape(0.2, bits=4, lengths=(0, 3)))),
    "fullzip": Group(12, [
        *each([TEXT, pa.large_binary(), pa.binary(300)], plain=Shape(lengths=(60, 90)), nulls=WIDE),
        *each([pa.list_(TEXT)], wide_items=Shape(0.2, inner=WIDE)),
    ]),
    "fullzip_requested": Group(100, [
        *each([I32, TEXT, pa.list_(F32, 4)], FULLZIP, plain=PLAIN, nulls=NULLS),
        *(Column(f"list_{t}", pa.list_(pa.field("item", t, metadata={"lance-encoding:structural-encoding": "fullzip"})), NULLS)
          for t in (I32, TEXT)),
    ]),
    # From 100 rows on, pylance prefers a dictionary for these values.
    "fullzip_compressed": Group(99, [
        *each([TEXT], fsst=Shape(0.1, lengths=(70, 90))),
        *(c for s in ("zstd", "lz4") for c in each([TEXT], {"compression": s}, **{s: Shape(0.1, lengths=(70, 90))})),
    ]),
    "huge_values": Group(2, each([TEXT], plain=Shape(lengths=(11_000, 12_000)))),
    "packed_struct": Group(600, [
        *each([POINT, pa.struct({"a": pa.uint8(), "b": I64, "c": pa.float16()})], PACKED, plain=PLAIN),
        *since("2.1", each([POINT], PACKED, null_rows=NULL_ROWS)),
    ]),
    "packed_struct_variable": Group(100, since("2.2", each(
        [RECORD, pa.struct({"b": pa.large_binary(), "v": pa.list_(F32, 2)})], PACKED, plain=PLAIN, null_rows=NULL_ROWS,
    ))),
    "multi_chunk_lists": Group(8, [
        *each([pa.list_(pa.int16())], long=Shape(0.1, lengths=(0, 4000), inner=Shape(0.1, bits=4))),
        *each([pa.list_(TEXT)], long=Shape(lengths=(0, 600), inner=Shape(0.1, lengths=(0, 2)))),
        *each([pa.list_(pa.list_(pa.uint8()))], long=Shape(lengths=(0, 500), inner=Shape(0.1, (0, 9), bits=3))),
    ]),
    "large_chunks": Group(4500, since("2.2", each(
        [pa.decimal128(3, 0), TEXT], {"minichunk-size": "131072"}, nulls=Shape(0.1, (0, 3)),
    ))),
}  # fmt: skip
