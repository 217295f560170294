"""Write the source of the merge job: make_changes.py EVENTS OUT COPIES

A twentieth of the events, scattered, get another amount, and as many are new. Each copy of the events gets a file of these.
"""

# pyarrow makes these functions at run time, or leaves them untyped.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from changes import KEYS_PER_COPY

BATCH_ROWS = 65536


def plus(rows: pa.Table, name: str, addend: float) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, pc.add(pc.fill_null(rows[name], 0), addend))


def main(events: Path, out: Path, copies: int) -> None:
    rng = np.random.default_rng(1)
    batches = ds.dataset(events, partitioning="hive").to_batches()
    changed = plus(pa.Table.from_batches([batch.filter(rng.random(batch.num_rows) < 0.05) for batch in batches]), "amount", 1.0)
    rows = pa.concat_tables([changed, plus(changed, "id", KEYS_PER_COPY // 2)])
    rows = rows.take(rng.permutation(rows.num_rows)).combine_chunks()
    out.mkdir()
    for copy in range(copies):
        with pa.ipc.new_file(str(out / f"{copy}.arrow"), rows.schema) as writer:
            writer.write_table(plus(rows, "id", copy * KEYS_PER_COPY), BATCH_ROWS)
    print(changed.num_rows * copies)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
