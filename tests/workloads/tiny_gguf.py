"""Write a tiny llama model with random weights, which llama-server can load.

usage: tiny_gguf.py OUT.gguf

It needs conda-forge's gguf. The model emits only ASCII letters and spaces, and never ends a reply
by itself.
"""

import sys

import gguf
import numpy as np

WIDTH, HIDDEN, LAYERS, HEADS = 64, 128, 2, 4
KIND = gguf.TokenType
NOT_TEXT = [("<unk>", KIND.UNKNOWN), ("<s>", KIND.CONTROL), ("</s>", KIND.CONTROL)]
NOT_TEXT += [(f"<0x{byte:02X}>", KIND.BYTE) for byte in range(256)]
VOCABULARY = NOT_TEXT + [(letter, KIND.NORMAL) for letter in "\u2581abcdefghijklmnopqrstuvwxyz"]
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def describe(model: gguf.GGUFWriter) -> None:
    model.add_name("tiny-random")
    model.add_context_length(32768)
    model.add_embedding_length(WIDTH)
    model.add_block_count(LAYERS)
    model.add_feed_forward_length(HIDDEN)
    model.add_head_count(HEADS)
    model.add_head_count_kv(HEADS)
    model.add_rope_dimension_count(WIDTH // HEADS)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list([text for text, _ in VOCABULARY])
    model.add_token_scores([0.0] * len(VOCABULARY))
    model.add_token_types([kind for _, kind in VOCABULARY])
    model.add_unk_token_id(0)
    model.add_bos_token_id(1)
    model.add_eos_token_id(2)
    model.add_chat_template(CHAT_TEMPLATE)


def add_weights(model: gguf.GGUFWriter) -> None:
    generator = np.random.default_rng(0)

    def noise(rows: int, columns: int = WIDTH) -> np.ndarray:
        return generator.standard_normal((rows, columns), dtype=np.float32) * 0.02

    # Dimension 0 is a large constant, with which the last layer rules out all that is not text.
    embedding, output = noise(len(VOCABULARY)), noise(len(VOCABULARY))
    embedding[:, 0] = 10
    output[: len(NOT_TEXT), 0] = -10
    ones = np.ones(WIDTH, np.float32)
    tensors = {"token_embd": embedding, "output_norm": ones, "output": output}
    for layer in range(LAYERS):
        block = {"attn_norm": ones, "ffn_norm": ones, "ffn_down": noise(WIDTH, HIDDEN)}
        block |= {f"attn_{part}": noise(WIDTH) for part in ("q", "k", "v", "output")}
        block |= {f"ffn_{part}": noise(HIDDEN) for part in ("gate", "up")}
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    for name, tensor in tensors.items():
        model.add_tensor(f"{name}.weight", tensor)


if __name__ == "__main__":
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    describe(writer)
    add_weights(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
