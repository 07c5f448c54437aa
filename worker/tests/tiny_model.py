"""Writes a tiny random chat Llama, with SmolLM2's tokenizer and chat template: tiny_model.py DIRECTORY"""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"


def write_tiny_model(directory: Path) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "llama",
        vocab_size=49152,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=8192,
        # Large enough that the context affects the logits, and that a LoRA can make a token the most likely.
        initializer_range=0.2,
        bos_token_id=1,
        eos_token_id=2,
        pad_token_id=2,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copyfile(hf_hub_download(SMALL_MODEL, name, revision=SMALL_COMMIT), directory / name)


if __name__ == "__main__":
    write_tiny_model(Path(sys.argv[1]))
