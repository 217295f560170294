"""Write Parquet files whose statistics invite pruning mistakes: traps.py OUT SEED.

OUT/data gets the files, and OUT/want.arrow all their rows in the unified schema.
"""

import datetime as dt
import random
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

GROUP_ROWS = 4
NULL = "__HIVE_DEFAULT_PARTITION__"
NAN, INF = float("nan"), float("inf")
NEW_YEAR = dt.datetime(2025, 1, 1)

# In path order: the folder, and the values that it stands for.
PARTITIONS: list[tuple[str, int | None, str | None]] = [
    ("year=2024/place=%C3%A9%2Fx", 2024, "é/x"),
    ("year=2024/place=007", 2024, "007"),
    ("year=2025", 2025, None),
    ("year=2025/place=a%20b", 2025, "a b"),
    ("year=2025/place=a+b", 2025, "a+b"),
    (f"year=2026/place={NULL}", 2026, None),
    (f"year={NULL}/place=007", None, "007"),
]

# For each column, its type and values in the narrow files, then its type and further values in the others.
Column = tuple[pa.DataType, list[Any], pa.DataType, list[Any]]
TAG = pa.dictionary(pa.int32(), pa.string())
STRUCT = pa.struct([("x", pa.int32())])
COLUMNS: dict[str, Column] = {
    "n": (pa.int32(), [-(2**31), -1, 0, 3, 2**31 - 1], pa.int64(), [5 * 10**9]),
    "u": (pa.uint32(), [0, 1, 2**31, 2**32 - 1], pa.uint64(), [2**63, 2**64 - 1]),
    "f": (pa.float32(), [3.0, NAN, NAN, -0.0, 0.0, 0.5, -INF], pa.float64(), [0.1, INF]),
    "s": (pa.string(), ["", "a", "z", "é", "語", "m" * 70, "m" * 5000 + "a", "m" * 5000 + "c"], pa.string(), []),
    "tag": (TAG, ["a", "b", "é"], TAG, []),
    "d": (pa.decimal128(4, 1), [Decimal("-1.5"), Decimal("1.5"), Decimal(150)], pa.decimal128(20, 2), [Decimal("0.01")]),
    "ts": (
        pa.timestamp("ms"),
        [dt.datetime(1969, 12, 31, 23, 59, 59), NEW_YEAR, NEW_YEAR + dt.timedelta(milliseconds=1)],
        pa.timestamp("us"),
        [NEW_YEAR + dt.timedelta(microseconds=500)],
    ),
    "day": (pa.date32(), [dt.date(1969, 12, 31), NEW_YEAR.date()], pa.date32(), []),
    "ok": (pa.bool_(), [True, False], pa.bool_(), []),
    "o": (STRUCT, [{"x": 3}, {"x": 7}, {"x": None}], STRUCT, []),
    "late": (pa.int16(), [0, 3], pa.int16(), []),
}


def draw(pool: list[Any], groups: int) -> list[Any]:
    """Give each row group few distinct values, so that its bounds are tight."""
    values = []
    for _ in range(groups):
        few = random.sample([*pool, None], random.randint(1, 2))
        values += random.choices(few, k=GROUP_ROWS)
    return values


def main() -> None:
    out = Path(sys.argv[1])
    random.seed(int(sys.argv[2]))
    unified = pa.schema(
        [("id", pa.int64()), *((name, c[2]) for name, c in COLUMNS.items()), ("year", pa.int32()), ("place", pa.string())]
    )
    rows: list[dict[str, Any]] = []
    for number, (folder, year, place) in enumerate(PARTITIONS):
        groups = random.randint(3, 6)
        columns = {"id": pa.array(range(len(rows), len(rows) + groups * GROUP_ROWS), pa.int64())}
        for name, (narrow, pool, wide, more) in COLUMNS.items():
            is_narrow = number % 2 == 0
            columns[name] = pa.array(draw(pool if is_narrow else pool + more, groups), narrow if is_narrow else wide)
        if number % 3 == 0:
            del columns["late"]
        if number == 3:
            columns["year"] = pa.array([1999] * groups * GROUP_ROWS, pa.int32())  # the path's value wins
        table = pa.table(columns)
        rows += [row | {"year": year, "place": place} for row in table.to_pylist()]
        path = out / "data" / folder / "a.parquet"
        path.parent.mkdir(parents=True)
        pq.write_table(  # type: ignore[no-untyped-call]
            table,
            path,
            row_group_size=GROUP_ROWS,
            write_statistics=random.choice([True, True, True, True, ["id", "f"], False]),
            store_decimal_as_integer=random.random() < 0.5,
            data_page_version=random.choice(["1.0", "2.0"]),
        )
    with pa.ipc.new_file(out / "want.arrow", unified) as writer:
        writer.write_table(pa.Table.from_pylist(rows, unified))


if __name__ == "__main__":
    main()
