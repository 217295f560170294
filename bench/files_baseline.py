"""A row for each file of a folder, with pyarrow and pylance: files_baseline.py IN OUT, or --check WANT GOT."""

import os
import sys
from collections.abc import Iterator
from itertools import islice

import lance
import pyarrow as pa

BATCH_ROWS = 4096
FIELDS = {"path": pa.string(), "size": pa.int64(), "modified": pa.timestamp("us", "UTC"), "content": pa.large_binary()}
SCHEMA = pa.schema(FIELDS)


def rows(folder: str, prefix: str = "") -> Iterator[tuple[str, int, int, bytes]]:
    """Use four system calls for each file, and no threads, which cost more CPU."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from rows(entry.path, f"{prefix}{entry.name}/")
            continue
        descriptor = os.open(entry.path, os.O_RDONLY)
        stat = os.fstat(descriptor)
        content = os.read(descriptor, stat.st_size)
        os.close(descriptor)
        yield prefix + entry.name, stat.st_size, stat.st_mtime_ns // 1000, content


def batches(folder: str) -> Iterator[pa.RecordBatch]:
    source = rows(folder)
    while batch := list(islice(source, BATCH_ROWS)):
        yield pa.record_batch([list(column) for column in zip(*batch, strict=True)], schema=SCHEMA)


def main() -> None:
    if sys.argv[1] != "--check":
        reader = pa.RecordBatchReader.from_batches(SCHEMA, batches(sys.argv[1]))
        lance.write_dataset(reader, sys.argv[2], data_storage_version="2.1")
    elif not lance.dataset(sys.argv[2]).to_table().equals(lance.dataset(sys.argv[3]).to_table()):
        sys.exit("the rows differ")


if __name__ == "__main__":
    main()
