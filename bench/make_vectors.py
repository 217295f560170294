"""Write seeded, clustered vectors as a Lance dataset, and queries like them: make_vectors.py NAME.lance ROWS DIMS QUERIES"""

import sys
from collections.abc import Iterator
from pathlib import Path

import lance
import numpy as np
import numpy.typing as npt
import pyarrow as pa

uri, rows, dims, queries = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
rng = np.random.default_rng(1)
# Like embeddings, they fill only a few of their dimensions, in clusters that overlap.
LATENT, CLUSTERS, BATCH = 32, 1000, 10_000
centres = rng.standard_normal((CLUSTERS, LATENT), np.float32)
basis = rng.standard_normal((LATENT, dims), np.float32)
schema = pa.schema({"id": pa.int64(), "vector": pa.list_(pa.float32(), dims)})


def draw(count: int) -> npt.NDArray[np.float32]:
    points = centres[rng.integers(CLUSTERS, size=count)] + rng.standard_normal((count, LATENT), np.float32)
    return np.asarray(points @ basis + rng.standard_normal((count, dims), np.float32))


def batches() -> Iterator[pa.RecordBatch]:
    for first in range(0, rows, BATCH):
        ids = np.arange(first, min(first + BATCH, rows))
        yield pa.record_batch([ids, pa.FixedSizeListArray.from_arrays(draw(len(ids)).ravel(), dims)], schema=schema)


lance.write_dataset(batches(), uri, schema, data_storage_version="2.1", max_rows_per_file=100_000)
queries.write_bytes(draw(300).tobytes())
