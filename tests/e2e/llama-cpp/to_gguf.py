"""Converts a Llama, or a LoRA on it, as llama.cpp's own converters do: to_gguf.py MODEL OUT [ADAPTER]

Like them, it carries over an adapter's lora_alpha and nothing else of its config.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file


def interleaved(rows: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates a head's two halves, and llama.cpp its neighbouring pairs."""
    half = len(rows) // heads // 2
    order = [head * 2 * half + side * half + i for head in range(heads) for i in range(half) for side in (0, 1)]
    return rows[order]


def describe_model(writer: gguf.GGUFWriter, model: Path, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    tokenizer = json.loads((model / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    gguf.SpecialVocab(model, load_merges=True).add_to_gguf(writer)


def convert(model: Path, out: Path, adapter: Path | None = None) -> None:
    config = json.loads((model / "config.json").read_bytes())
    writer = gguf.GGUFWriter(out, "llama")
    if adapter:
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        alpha = json.loads((adapter / "adapter_config.json").read_bytes())["lora_alpha"]
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, alpha)
    else:
        describe_model(writer, model, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    weights = load_file(adapter / "adapter_model.safetensors" if adapter else model / "model.safetensors")
    for name, weight in weights.items():
        module, _, side = name.removeprefix("base_model.model.").removesuffix(".weight").partition(".lora_")
        count = heads.get(module.split(".")[-1])
        suffix = f".lora_{side.lower()}" if side else ""
        rows = interleaved(weight, count) if count and side != "A" else weight
        writer.add_tensor(f"{names.get_name(module)}.weight{suffix}", rows)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
