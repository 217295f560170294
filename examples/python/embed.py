"""Embeds each caption by hashing its words. A real model would be loaded once, before `serve`."""

import zlib

import pyarrow as pa
from lanceflow_transform import PARAMS, serve


def embed(batch: pa.RecordBatch) -> dict[str, list[list[float]]]:
    vectors = [[0.0] * PARAMS["dimensions"] for _ in range(len(batch))]
    for vector, caption in zip(vectors, batch["caption"].to_pylist(), strict=True):
        for word in (caption or "").split():
            vector[zlib.crc32(word.encode()) % len(vector)] += 1
    return {"embedding": vectors}


if __name__ == "__main__":
    serve(embed)
