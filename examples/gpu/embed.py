"""Embeds captions with a Sentence Transformers model on a GPU, or with a stand-in that needs neither."""

import zlib

import numpy as np
from lanceflow_transform import PARAMS, serve


def stand_in(captions: list[str]) -> list[list[float]]:
    return [np.random.default_rng(zlib.crc32(caption.encode())).random(384).tolist() for caption in captions]


if PARAMS["model"] == "stand-in":
    encode = stand_in
else:
    from sentence_transformers import SentenceTransformer

    encode = SentenceTransformer(PARAMS["model"], device="cuda").encode  # loaded once for each process

serve(lambda batch: {"vector": encode([caption or "" for caption in batch["caption"].to_pylist()])})
