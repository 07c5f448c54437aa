"""Injects a LoRA into the base model with PEFT for the duration of one job, and saves trained adapters."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ..protocol import JobError, LoraSettings, ModelRef
from .model import Model

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"


@contextmanager
def inject_adapter(model: Model, config: LoraConfig, on_meta_device: bool) -> Iterator[Any]:
    """Yields the PEFT model. Restores the original modules on exit, even if injection fails partway."""
    network = model.network
    original_children = [(parent, dict(parent._modules)) for parent in network.modules()]
    config.base_model_name_or_path = None
    try:
        try:
            peft_model = get_peft_model(network, config, low_cpu_mem_usage=on_meta_device)
        except (ValueError, TypeError) as error:
            raise JobError(f"The adapter does not fit the modules of {model.ref['name']}: {error}") from error
        yield peft_model.eval()
    finally:
        for parent, modules in original_children:
            parent._modules.update(modules)
        vars(network).pop("peft_config", None)
        network.requires_grad_(False)


@contextmanager
def initialize_adapter(model: Model, lora: LoraSettings, seed: int) -> Iterator[Any]:
    """Yields a PEFT model with the initial weights that `get_peft_model` gives after `torch.manual_seed(seed)`."""
    modules = dict(model.network.named_modules())
    for target in [] if lora["modules"] == "all-linear" else lora["modules"]:
        if not any(f".{name}".endswith(f".{target}") for name in modules):
            linear_names = {
                name.split(".")[-1] for name, module in modules.items() if isinstance(module, nn.Linear | Conv1D)
            }
            raise JobError(
                f"The LoRA targets {target}, but {model.ref['name']} has no module with that name. "
                f"Its linear modules are {', '.join(sorted(linear_names))}."
            )
    alpha = float(lora["alpha"])
    config = LoraConfig(
        r=lora["rank"],
        # adapter_config.json is part of the adapter's digest, so 16 must not be written as 16.0.
        lora_alpha=int(alpha) if alpha.is_integer() else alpha,
        use_rslora=lora["rsLora"],
        lora_dropout=lora["dropout"] or 0,
        target_modules=lora["modules"],
        exclude_modules=list_unsupported_encoder_modules(model.network, lora) or None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in modules.values()),
    )
    torch.manual_seed(seed)
    # The initial weights are cached: PEFT takes 1 s to sample them for a 7B model, and a study's arms share them.
    cache_key = json.dumps([lora, seed])
    cached_weights = model.initial_lora_cache.get(cache_key)
    with inject_adapter(model, config, on_meta_device=cached_weights is not None) as peft_model:
        if cached_weights is None:
            initial_weights = {
                name: weight for name, weight in peft_model.named_parameters() if weight.requires_grad
            }
            model.initial_lora_cache = {cache_key: copy_weights(initial_weights, "cpu")}
        else:
            peft_model.load_state_dict(copy_weights(cached_weights, model.device), strict=False, assign=True)
        for name, module in peft_model.named_modules():
            module.training = ".lora_dropout" in name
        yield peft_model


def list_unsupported_encoder_modules(network: Any, lora: LoraSettings) -> list[str]:
    """Returns the modules to exclude from the LoRA.

    Gemma 4's vision and audio encoders have modules such as `q_proj` whose class makes PEFT raise an error.
    """
    if lora["modules"] == "all-linear" or network.config.get_text_config() is network.config:
        return []
    decoder_modules = set(network.get_decoder().modules())
    suffixes = tuple(f".{name}" for name in lora["modules"])
    return [
        name
        for name, module in network.named_modules()
        if name.endswith(suffixes) and module not in decoder_modules and any(module.children())
    ]


def copy_weights(weights: Mapping[str, Tensor], device: torch.device | str) -> dict[str, Tensor]:
    return {name: weight.detach().to(device, copy=True) for name, weight in weights.items()}


def write_adapter(peft_model: Any, ref: ModelRef, directory: Path) -> None:
    """Writes a PEFT directory. The same weights produce the same bytes on any machine."""
    settings = peft_model.active_peft_config.to_dict() | {"task_type": "CAUSAL_LM", "inference_mode": True}
    is_hub_model = not Path(ref["name"]).is_absolute()
    settings["base_model_name_or_path"] = ref["name"] if is_hub_model else None
    (directory / CONFIG_FILE).write_text(json.dumps(settings, indent=2, sort_keys=True, default=sorted))
    save_file(
        get_peft_model_state_dict(peft_model, save_embedding_layers=False),
        directory / WEIGHTS_FILE,
        {"format": "pt"},
    )
