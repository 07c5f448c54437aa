"""Checkpoints and adapters in the formats that other tools and earlier transformers releases write."""

import json
import re
from pathlib import Path

import reference
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file


def rename_adapter_weights(directory, pattern, replacement):
    path = Path(directory) / "adapter_model.safetensors"
    weights = load_file(path)
    renamed = {re.sub(pattern, replacement, name): weight.clone() for name, weight in weights.items()}
    assert renamed.keys() != weights.keys()
    save_file(renamed, path)


def write_per_expert_adapter(model, directory):
    """Writes a Qwen3-MoE LoRA in the layout of transformers 4, with three linear modules per expert."""
    config = json.loads((Path(model["name"]) / "config.json").read_bytes())
    hidden_size, mlp_size, rank = config["hidden_size"], config["moe_intermediate_size"], 2
    shapes = {
        "gate_proj": (mlp_size, hidden_size),
        "up_proj": (mlp_size, hidden_size),
        "down_proj": (hidden_size, mlp_size),
    }
    torch.manual_seed(1)
    weights = {}
    for layer in range(config["num_hidden_layers"]):
        for expert in range(config.get("num_experts") or config["num_local_experts"]):
            for module, (output_size, input_size) in shapes.items():
                name = f"base_model.model.model.layers.{layer}.mlp.experts.{expert}.{module}"
                weights[f"{name}.lora_A.weight"] = 0.1 * torch.randn(rank, input_size)
                weights[f"{name}.lora_B.weight"] = 0.1 * torch.randn(output_size, rank)
    LoraConfig(r=rank, target_modules=list(shapes)).save_pretrained(directory)
    save_file(weights, Path(directory) / "adapter_model.safetensors")


def write_resized_adapter(request, options, directory, save_embedding_layers):
    """Returns the scores of the adapter as it was in memory, before it was saved."""
    torch.manual_seed(1)
    model = reference.load_model(request)
    model.resize_token_embeddings(request["vocabularySize"], mean_resizing=False)
    peft_model = get_peft_model(model, LoraConfig(**options)).eval()
    for weight in peft_model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    peft_model.save_pretrained(directory, save_embedding_layers=save_embedding_layers)
    return reference.score_items(request, peft_model)
