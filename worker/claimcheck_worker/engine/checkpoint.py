"""Loads a base model's checkpoint with transformers."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, GenerationMixin
from transformers.quantizers import AutoHfQuantizer
from transformers.utils import logging

from ..protocol import JobError, Json, ModelRef


def load_network(ref: ModelRef, device: torch.device, dtype: torch.dtype, text_only: bool = False) -> Any:
    """With `text_only`, a multimodal checkpoint is loaded in the class that `AutoModelForCausalLM` selects."""
    name, revision = ref["name"], ref["revision"]
    config = load_config(name, revision)
    quantization = get_quantization_config(config)
    logging.disable_progress_bar()
    try:
        # transformers would only warn, and read the quantised values as weights.
        if quantization and not AutoHfQuantizer.supports_quant_method(quantization):
            raise ValueError("transformers does not support this quantisation method.")
        # Of transformers' own attention functions, only the eager one applies logit soft-capping.
        softcap = getattr(config.get_text_config(), "attn_logit_softcapping", None)
        network, loading_info = (AutoModelForCausalLM if text_only else get_model_class(config)).from_pretrained(
            name,
            dtype=dtype,
            device_map=device,
            use_safetensors=True,
            # Kernels from the Hub would not be covered by the package versions that a result records.
            use_kernels=False,
            attn_implementation="eager" if softcap else None,
            output_loading_info=True,
            **get_source_options(name, revision),
        )
    except (OSError, SafetensorError, torch.OutOfMemoryError) as error:
        raise JobError(f"Cannot load the model {name}: {error}") from error
    except (ImportError, ValueError, RuntimeError) as error:
        if type(error).__name__ == "AcceleratorError":
            raise
        if not quantization:
            raise JobError(f"Cannot load the model {name}: {error}") from error
        method = quantization.get("quant_method", "an unnamed method")
        raise JobError(
            f"Cannot load the model {name}, which is quantised with {method}: {error}\n"
            "Specify the unquantised base model with --model (in a study, `model`), "
            "or set backend.python to an interpreter that has the quantisation library."
        ) from error
    if loading_info["missing_keys"]:
        raise JobError(f"The model {name} is missing weights, such as {min(loading_info['missing_keys'])}.")
    # Decoding parameters come from the job alone. The harness reads the checkpoint's defaults.
    network.generation_config = GenerationConfig()
    return network.eval().requires_grad_(False)


def load_config(name: str, revision: str) -> Any:
    try:
        config = AutoConfig.from_pretrained(name, **get_source_options(name, revision))
    except (OSError, ValueError) as error:
        raise JobError(f"Cannot load the model {name}: {error}") from error
    if config.is_encoder_decoder:
        raise JobError(f"The model {name} is an encoder-decoder, but only causal language models are supported.")
    return config


def get_source_options(name: str, revision: str) -> Json:
    return {"revision": None if Path(name).is_absolute() else revision, "trust_remote_code": False}


def get_model_class(config: Any) -> Any:
    """Returns the checkpoint's own class, whose module names are the ones that TRL's adapters and servers use."""
    model_class = getattr(transformers, (config.architectures or [""])[0], None)
    # Old checkpoints may name no class, a class that has since been renamed, or one with no language model head.
    if isinstance(model_class, type) and issubclass(model_class, GenerationMixin):
        return model_class
    return AutoModelForCausalLM


@cache
def has_text_only_class(name: str, revision: str) -> bool:
    """Whether `AutoModelForCausalLM` selects another class than the checkpoint's own, as it does for Qwen3.5."""
    config = load_config(name, revision)
    causal_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    return causal_class is not None and get_model_class(config) not in (causal_class, AutoModelForCausalLM)


def get_quantization_config(config: Any) -> Json | None:
    return getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
