"""Fail unless two Lance datasets hold the same rows: same_rows.py WANT GOT. GOT may be -, an IPC stream on stdin.

WANT is ordered by id. GOT need not be, as lanceflow takes files in the order of their paths.
"""

import sys

import lance
import numpy as np
import pyarrow as pa


def batches(uri: str) -> pa.RecordBatchReader:
    if uri == "-":
        return pa.ipc.open_stream(sys.stdin.buffer)
    return lance.dataset(uri).scanner(batch_readahead=2, fragment_readahead=1, io_buffer_size=256 << 20).to_reader()


def main() -> None:
    want, got = lance.dataset(sys.argv[1]), batches(sys.argv[2])
    if not want.schema.equals(got.schema):
        sys.exit(f"the schemas differ:\n{want.schema}\n\n{got.schema}")
    ids = want.to_table(columns=["id"])["id"].to_numpy()
    seen = np.zeros(len(ids), np.int32)
    for batch in got:
        rows = np.searchsorted(ids, batch["id"].to_numpy()).clip(max=len(ids) - 1)
        np.add.at(seen, rows, 1)
        if not want.take(pa.array(rows)).equals(pa.Table.from_batches([batch])):
            sys.exit(f"the {len(batch)} rows from id {batch['id'][0]} on differ")
    if (seen != 1).any():
        sys.exit(f"{(seen != 1).sum()} rows are missing or repeated")


if __name__ == "__main__":
    main()
