"""A stand-in for an embedding model, which appends the size of each call to the file that its argument names."""

import sys
import zlib
from pathlib import Path

import pyarrow as pa

sys.path.insert(0, str(Path(__file__).parent.parent / "python"))

from lanceflow_transform import serve


def embed(batch: pa.RecordBatch) -> dict[str, list[int]]:
    with open(sys.argv[1], "a") as calls:
        print(batch.num_rows, file=calls)
    return {"checksum": [zlib.crc32(text.encode()) for text in batch["text"].to_pylist()]}


serve(embed)
