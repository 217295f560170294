"""Cases that exercise table features: fragments, versions, deletions and schema changes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .case import TARGETS, Case, Where
from .column_cases import F32, I32, I64, NULL_ITEMS, NULLS, PLAIN, RECORD, TEXT, Column, build
from .values import Rng, Shape

Script = Callable[[Case, Rng], None]
COLUMNS = [
    Column("score", I64, Shape(0.2, bits=10)),
    Column("text", TEXT, NULLS),
    Column("labels", pa.list_(I32), Shape(0.2, bits=8)),
]
VECTOR = Column("vector", pa.list_(F32, 4), Shape(extremes=False))  # LanceDB refuses to append a vector with NaN.


@dataclass(frozen=True)
class Scenario:
    script: Script
    targets: list[tuple[str, str]]


SCENARIOS: dict[str, Scenario] = {}


def scenario(*targets: tuple[str, str]) -> Callable[[Script], Script]:
    def register(script: Script) -> Script:
        SCENARIOS[script.__name__] = Scenario(script, list(targets or TARGETS))
        return script

    return register


def rows(rng: Rng, start: int, stop: int, columns: list[Column] = COLUMNS) -> pa.Table:
    ids = pa.array(np.arange(start, stop))
    return build(rng, columns, len(ids)).add_column(0, "id", ids) if columns else pa.table({"id": ids})


def three_fragments(case: Case, rng: Rng, columns: list[Column] = COLUMNS, **options: bool) -> None:
    case.create(rows(rng, 0, 30, columns), **options)
    case.append(rows(rng, 30, 50, columns))
    case.append(rows(rng, 50, 75, columns))


@scenario()
def empty(case: Case, rng: Rng) -> None:
    case.create(rows(rng, 0, 0))


@scenario()
def all_rows_deleted(case: Case, rng: Rng) -> None:
    case.create(rows(rng, 0, 20))
    case.delete(Where(0, 20))


def _twelve_versions(case: Case, rng: Rng, v2_manifest_names: bool) -> None:
    """Enough versions that sorting V1 manifest names as text finds the wrong latest one."""
    case.keep_history = False
    case.create(rows(rng, 0, 3, []), v2_manifest_names=v2_manifest_names)
    for start in range(3, 36, 3):
        case.append(rows(rng, start, start + 3, []))


@scenario(("pylance", "2.0"), ("pylance", "2.1"), ("lancedb", "2.2"))
def manifest_names_v1(case: Case, rng: Rng) -> None:
    _twelve_versions(case, rng, False)


@scenario(("pylance", "2.0"), ("pylance", "2.1"), ("lancedb", "2.2"))
def manifest_names_v2(case: Case, rng: Rng) -> None:
    _twelve_versions(case, rng, True)


@scenario()
def versions_and_tags(case: Case, rng: Rng) -> None:
    three_fragments(case, rng)
    case.tag("v1.0")
    case.overwrite(rows(rng, 100, 110))
    case.tag("overwritten")
    case.restore(2)
    case.append(rows(rng, 200, 210))


@scenario()
def deletions_arrow(case: Case, rng: Rng) -> None:
    three_fragments(case, rng)
    case.delete(Where(0, 75, 7))
    case.delete(Where(25, 52))


@scenario()
def deletions_arrow_compressed(case: Case, rng: Rng) -> None:
    """Enough deleted rows that the deletion file's buffer is a zstd frame."""
    case.keep_history = False
    case.create(pa.table({"k": rng.integers(0, 2, 4000, dtype=np.int8)}))
    case.delete(Where(0, 1, column="k"))


@scenario()
def deletions_roaring(case: Case, rng: Rng) -> None:
    """One fragment spans two roaring containers, a dense and a sparse one; the other loses one long run."""
    case.keep_history = False
    case.create(pa.table({"k": rng.integers(0, 4, 68_000, dtype=np.int8)}))
    case.append(pa.table({"k": np.repeat(np.array([1, 0, 2], np.int8), [100, 6000, 100])}))
    case.delete(Where(0, 1, column="k"))


@scenario()
def added_columns(case: Case, rng: Rng) -> None:
    three_fragments(case, rng)
    case.delete(Where(0, 75, 4))
    case.add_column("tripled", 3)
    case.append(rows(rng, 75, 85, [*COLUMNS, Column("tripled", I64)]))


@scenario()
def added_null_columns(case: Case, rng: Rng) -> None:
    added = [Column("note", TEXT, NULLS), VECTOR, Column("more", pa.list_(TEXT), NULLS)]
    case.create(rows(rng, 0, 30))
    for column in added:
        case.add_null_column(column.name, column.type)
    case.append(rows(rng, 30, 40, COLUMNS + added))


@scenario()
def dropped_and_renamed_columns(case: Case, rng: Rng) -> None:
    case.create(rows(rng, 0, 30, [Column("small", I32), *COLUMNS, Column("record", RECORD, NULL_ITEMS)]))
    case.drop_column("text")
    case.rename_column("score", "text")
    case.add_column("score", 5)
    case.cast_column("small", "int64")
    case.drop_column("record.n")
    case.rename_column("record.s", "name")


@scenario()
def compaction(case: Case, rng: Rng) -> None:
    three_fragments(case, rng)
    case.delete(Where(10, 60, 3))
    case.compact()
    case.append(rows(rng, 75, 80))


@scenario()
def update_and_upsert(case: Case, rng: Rng) -> None:
    three_fragments(case, rng)
    case.update(Where(20, 60, 3), "score", 5000)
    case.upsert(rows(rng, 65, 90))


@scenario(("pylance", "2.0"), ("pylance", "2.1"))
def patched_column(case: Case, rng: Rng) -> None:
    three_fragments(case, rng)
    case.patch(rows(rng, 25, 50, [Column("text", TEXT, NULLS)]))


@scenario()
def stable_row_ids(case: Case, rng: Rng) -> None:
    three_fragments(case, rng, stable_row_ids=True)
    case.delete(Where(0, 75, 5))
    case.update(Where(20, 60, 3), "score", 5000)
    case.compact()
    case.append(rows(rng, 75, 85))
    case.delete(Where(70, 80, 2))


@scenario()
def indices(case: Case, rng: Rng) -> None:
    case.keep_history = False
    case.create(rows(rng, 0, 300, [VECTOR]))
    case.index("scalar", "id")
    case.index("vector", "vector")
    case.append(rows(rng, 300, 320, [VECTOR]))


@scenario()
def dictionary_per_fragment(case: Case, rng: Rng) -> None:
    case.keep_history = False
    three_fragments(case, rng, [Column("category", pa.dictionary(I32, TEXT), NULLS)])


@scenario()
def schema_metadata(case: Case, rng: Rng) -> None:
    data = rows(rng, 0, 10)
    case.create(data.cast(pa.schema([f.with_metadata({"unit": f.name}) for f in data.schema], {"origin": "corpus"})))


@scenario()
def multi_page(case: Case, rng: Rng) -> None:
    case.keep_history = False
    columns = [*COLUMNS, VECTOR, Column("flag", pa.bool_(), NULLS), Column("records", pa.list_(RECORD), PLAIN)]
    parts = [rows(rng, start, stop, columns) for start, stop in ((0, 130), (130, 201), (201, 260), (260, 333))]
    parts[2] = parts[2].set_column(1, "score", pa.nulls(len(parts[2]), I64))
    if case.writer == "pylance":
        case.create(parts[0].slice(0, 0))
        case.append_pages(parts)
    else:
        # LanceDB has no page size option, but flushes every column when a batch's buffers exceed 8 MiB.
        padding = Column("padding", pa.binary(), encoding={"compression": "zstd"}).arrow_field()
        case.create(pa.concat_tables(p.append_column(padding, [[bytes(9 << 20)] + [b""] * (len(p) - 1)]) for p in parts))
        case.drop_column("padding")
    case.delete(Where(120, 210, 2))


@scenario(("pylance", "2.0"))
def struct_nulls_lost(case: Case, rng: Rng) -> None:
    """2.0 stores no struct validity: a null struct reads back as whatever its fields held."""
    data = build(rng, [Column("record", RECORD, NULLS)], 40)
    fields = [data["record"].chunk(0).field(f.name) for f in RECORD]
    case.create(data, stored_as=pa.table({"record": pa.StructArray.from_arrays(fields, fields=list(RECORD))}))


def _blobs(rng: Rng) -> list[bytes | None]:
    return [rng.bytes(3), None, b"", rng.bytes(300), rng.bytes(5000)]


@scenario(*TARGETS[:4])
def blob_classic(case: Case, rng: Rng) -> None:
    field = Column("blob", pa.large_binary(), encoding={"blob": "true"}).arrow_field()
    case.create(rows(rng, 0, 5, []).append_column(field, pa.array(_blobs(rng), field.type)))


@scenario(("lancedb", "2.2"))
def blob_v2(case: Case, rng: Rng) -> None:
    """Holds inline, packed and dedicated blobs."""
    case.expect = "blob_v2"
    metadata = {
        "ARROW:extension:name": "lance.blob.v2",
        "lance-encoding:blob-inline-size-threshold": "100",
        "lance-encoding:blob-dedicated-size-threshold": "1000",
    }
    field = pa.field("blob", pa.struct({"data": pa.large_binary(), "uri": TEXT}), metadata=metadata)
    blobs = pa.array([None if b is None else {"data": b} for b in _blobs(rng)], field.type)
    case.create(rows(rng, 0, 5, []).append_column(field, blobs))


@scenario(("lancedb", "2.2"))
def blob_v2_from_classic(case: Case, rng: Rng) -> None:
    """In 2.2 LanceDB stores a column marked as a classic blob as Blob V2."""
    case.expect = "blob_v2"
    blob_classic(case, rng)


@scenario(("pylance", "0.1"), ("lancedb", "0.1"))
def legacy(case: Case, rng: Rng) -> None:
    case.expect = "read_or_refuse"
    case.create(rows(rng, 0, 30, [Column("text", TEXT, Shape(lengths=(1, 4))), VECTOR]))


@scenario(("lancedb", "2.3"))
def next_version(case: Case, rng: Rng) -> None:
    case.expect = "read_or_refuse"
    case.create(rows(rng, 0, 500, [Column("rare", I32, Shape(0.95), {"structural-encoding": "sparse"})]))
