"""Write a 300 KB model of random weights for llama.cpp: python tiny_model.py tiny.gguf (pip install gguf).

It knows nothing, but it lets a real server run offline. Its vectors have 64 numbers, and its context is 512 bytes.
"""

import sys

import gguf
import numpy as np

WIDTH, HIDDEN = 64, 128
SPECIAL = ["<unk>", "<s>", "</s>"]


def write(path: str) -> None:
    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(512)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(HIDDEN)
    model.add_block_count(1)
    model.add_head_count(4)
    model.add_layer_norm_rms_eps(1e-5)

    tokens = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)]
    model.add_tokenizer_model("llama")
    model.add_token_list(tokens)
    model.add_token_scores([0.0] * len(tokens))
    model.add_token_types([gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256)
    model.add_add_space_prefix(False)  # or else no answer fits a JSON schema

    shapes = {"token_embd": (len(tokens), WIDTH), "output": (len(tokens), WIDTH), "blk.0.ffn_down": (WIDTH, HIDDEN)}
    shapes |= {f"blk.0.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{name}": (HIDDEN, WIDTH) for name in ("gate", "up")}
    random = np.random.default_rng(1)
    weights = {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}
    weights |= {name: np.ones(WIDTH) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    # It speaks printable ASCII alone, since the server fails on an answer that is not UTF-8.
    spoken = [SPECIAL.index("</s>"), *range(len(SPECIAL) + ord(" "), len(SPECIAL) + ord("~") + 1)]
    weights["output"][np.setdiff1d(range(len(tokens)), spoken)] = 0
    for name, values in weights.items():
        model.add_tensor(f"{name}.weight", values.astype(np.float32))

    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


if __name__ == "__main__":
    write(sys.argv[1])
