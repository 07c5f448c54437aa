"""Tiny random models, one for each way in which an architecture can differ."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

COMMON = {
    "vocab_size": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
    "initializer_range": 0.2,
}
SIZES = {"hidden_size": 32, "num_hidden_layers": 3}
HEADS = {"num_attention_heads": 4, "max_position_embeddings": 256}
LLAMA = SIZES | HEADS | {"intermediate_size": 48, "num_key_value_heads": 2}
SLIDING_WINDOW = {"sliding_window": 6}
MIXED_ATTENTION = SLIDING_WINDOW | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}

FAMILIES = {
    "gemma": ("gemma", LLAMA | {"head_dim": 16}),
    "gemma2": (
        "gemma2",
        LLAMA | MIXED_ATTENTION | {"head_dim": 16, "query_pre_attn_scalar": 4, "attn_logit_softcapping": 2.0},
    ),
    "gemma3": ("gemma3_text", LLAMA | MIXED_ATTENTION | {"head_dim": 16, "query_pre_attn_scalar": 4}),
    "gpt2": ("gpt2", SIZES | HEADS | {"scale_attn_by_inverse_layer_idx": True}),
    "gpt-neox": ("gpt_neox", SIZES | HEADS | {"intermediate_size": 48}),
    "granite": ("granite", LLAMA | {"logits_scaling": 2.0, "attention_multiplier": 0.3}),
    "llama": ("llama", LLAMA),
    "wider-llama": ("llama", LLAMA | {"hidden_size": 64}),
    "deeper-llama": ("llama", LLAMA | {"num_hidden_layers": 4}),
    # The vocabulary spans several of the sampler's blocks, and the head size is no power of two.
    "large-vocabulary": ("llama", LLAMA | {"vocab_size": 1000, "head_dim": 24}),
    # Its forward pass reads a tensor on the host, which a CUDA graph cannot capture.
    "dynamic-rope": ("llama", LLAMA | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "mistral": ("mistral", LLAMA | SLIDING_WINDOW),
    "olmo2": ("olmo2", LLAMA),
    "olmo3": ("olmo3", LLAMA | MIXED_ATTENTION),
    "phi3": ("phi3", LLAMA | SLIDING_WINDOW),
    "qwen2": ("qwen2", LLAMA | MIXED_ATTENTION | {"use_sliding_window": True}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 16}),
    "smollm3": ("smollm3", LLAMA | {"no_rope_layer_interval": 2}),
    "alibi": ("bloom", SIZES | {"n_head": 4}),
    "hybrid": ("lfm2", LLAMA | {"layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 8}),
    "recurrent": ("mamba", SIZES | {"state_size": 4}),
    "qwen3-moe": ("qwen3_moe", LLAMA | {"moe_intermediate_size": 12, "num_experts": 4, "num_experts_per_tok": 2}),
}

TEXT = COMMON | LLAMA | {"head_dim": 16}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
GEMMA4_TEXT = {
    "pad_token_id": 0,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    "global_head_dim": 16,
    "vocab_size_per_layer_input": 128,
    "hidden_size_per_layer_input": 8,
}

# The model type, the text config and the vision config.
MULTIMODAL_FAMILIES = {
    "qwen3.5-multimodal": (
        "qwen3_5",
        TEXT | LINEAR_ATTENTION,
        {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32},
    ),
    "gemma3-multimodal": ("gemma3", TEXT | MIXED_ATTENTION, VISION),
    "gemma4-multimodal": (
        "gemma4",
        TEXT | SLIDING_WINDOW | GEMMA4_TEXT,
        VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    ),
    "mistral3-multimodal": ("mistral3", TEXT, VISION | {"image_size": 32}),
}


def write_family_model(family: str, directory: str) -> None:
    torch.manual_seed(0)
    if family in MULTIMODAL_FAMILIES:
        model_type, text_config, vision_config = MULTIMODAL_FAMILIES[family]
        config = AutoConfig.for_model(model_type, text_config=dict(text_config), vision_config=dict(vision_config))
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model_type, options = FAMILIES[family]
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **COMMON | options))
    for name, weight in model.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(Path(directory))
