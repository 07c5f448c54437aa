"""Writes a random model to a directory with a tokenizer: random_model.py DIRECTORY 7b|1b|0.5b"""

import re
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

FIELDS = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
# Qwen2.5-7B, Llama-3.2-1B and Qwen2.5-0.5B: the model type, whether the embeddings are tied, and the `FIELDS`.
SHAPES = {
    "7b": ("qwen2", False, (152064, 3584, 18944, 28, 28, 4)),
    "1b": ("llama", True, (128256, 2048, 8192, 16, 32, 8)),
    "0.5b": ("qwen2", True, (151936, 896, 4864, 24, 14, 2)),
}

directory, (model_type, is_tied, sizes) = Path(sys.argv[1]), SHAPES[sys.argv[2]]
config = AutoConfig.for_model(
    model_type, tie_word_embeddings=is_tied, **dict(zip(FIELDS.split(), sizes, strict=True))
)
torch.manual_seed(0)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)

# Makes the model emit only whole-word tokens, so that a response has the same length when it is tokenised again.
vocabulary = Tokenizer.from_file(str(directory / "tokenizer.json")).get_vocab()
word_tokens = {token for text, token in vocabulary.items() if re.fullmatch("Ġ[a-z]+", text)}
model.lm_head.weight[sorted(set(range(config.vocab_size)) - word_tokens)] *= 0.1
model.save_pretrained(directory)
