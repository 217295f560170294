"""Embeds each caption by hashing its words. A real model would be loaded once, before `serve`."""

import math
import zlib

import pyarrow as pa
from lanceflow_transform import PARAMS, serve


def embed_one(caption: str) -> list[float]:
    counts = [0] * PARAMS["dimensions"]
    for word in caption.split():
        counts[zlib.crc32(word.encode()) % len(counts)] += 1
    length = math.hypot(*counts) or 1
    return [count / length for count in counts]


def embed(batch: pa.RecordBatch) -> dict[str, list[list[float]]]:
    return {"embedding": [embed_one(caption or "") for caption in batch["caption"].to_pylist()]}


if __name__ == "__main__":
    serve(embed)
