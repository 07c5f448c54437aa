"""Reads a PEFT directory and applies it to the base model for one job."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..protocol import JobError
from .adapters import CONFIG_FILE, WEIGHTS_FILE, inject_adapter
from .linear import optimize_lora_layers
from .model import Model

# Initialisations that leave the base weights unchanged. The others, such as PiSSA, overwrite them.
PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")
# Suffixes of weights that PEFT ignores. It inserts the adapter's name into the names of those that it loads.
DUPLICATE_SUFFIXES = (".modules_to_save.weight", ".modules_to_save.bias", ".trainable_tokens_delta")


@dataclass(frozen=True)
class Adapter:
    config: LoraConfig
    weights: dict[str, Tensor]

    @property
    def modifies_base(self) -> bool:
        """Whether applying it may overwrite or resize base weights, which restoring the modules does not undo."""
        return bool(
            self.config.init_lora_weights not in PLAIN_INITIALIZATIONS
            or self.config.trainable_token_indices
            or not all(".lora_A." in name or ".lora_B." in name for name in self.weights)
        )

    @property
    def has_text_only_names(self) -> bool:
        """Whether its decoder layers are named as in a text-only class, not nested in a multimodal one."""
        return any(name.startswith("base_model.model.model.layers.") for name in self.weights)


def read_adapter(directory: Path) -> Adapter:
    try:
        settings = json.loads((directory / CONFIG_FILE).read_bytes())
        if settings["peft_type"] != "LORA":
            raise JobError(f"The adapter's peft_type is {settings['peft_type']}, but only LORA is supported.")
        for option in ("alora_invocation_tokens", "layer_replication", "megatron_config"):
            if settings.get(option):
                raise JobError(f"The adapter's config sets {option}, which is not supported.")
        config = LoraConfig.from_peft_type(**settings | {"task_type": None, "inference_mode": True})
        return Adapter(config, load_file(directory / WEIGHTS_FILE))
    except (OSError, ValueError, TypeError, KeyError, SafetensorError) as error:
        raise JobError(f"Cannot read the adapter: {error}") from error


@contextmanager
def apply_adapter(model: Model, adapter: Adapter) -> Iterator[None]:
    """Applies `adapter` within the context. If `adapter.modifies_base`, `model` must not be reused afterwards."""
    added_tokens = resize_embeddings(model, adapter)
    on_meta_device = not adapter.modifies_base
    with inject_adapter(model, adapter.config, on_meta_device) as peft_model:
        weights = {name: weight.to(model.device).float() for name, weight in adapter.weights.items()}
        load_weights(peft_model, weights, model.ref["name"], on_meta_device)
        validate_added_tokens(model, added_tokens)
        optimize_lora_layers(peft_model.requires_grad_(False))
        yield


def load_weights(peft_model: Any, weights: dict[str, Tensor], model_name: str, on_meta_device: bool) -> None:
    # The hook runs after PEFT has converted the names and layouts of transformers 4.
    def validate_converted_weights(_: Any, converted: Mapping[str, Tensor], *__: Any) -> None:
        validate_weights(peft_model.state_dict(), drop_duplicate_weights(converted), model_name)

    with peft_model.register_load_state_dict_pre_hook(validate_converted_weights):
        try:
            set_peft_model_state_dict(peft_model, weights, low_cpu_mem_usage=on_meta_device)
        except KeyError as error:
            raise JobError(f"The adapter is missing the weight {error}, required on {model_name}.") from error


def drop_duplicate_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With `save_embedding_layers`, PEFT writes some weights again under names that it never reads."""
    ignored_names = {name for name in weights if name.endswith(DUPLICATE_SUFFIXES)}
    originals = [weight for name, weight in weights.items() if name not in ignored_names]
    return {
        name: weight
        for name, weight in weights.items()
        if name not in ignored_names or not any(weight.equal(original) for original in originals)
    }


def validate_weights(expected: Mapping[str, Tensor], weights: Mapping[str, Tensor], model_name: str) -> None:
    """Rejects unexpected, missing and misshapen weights. PEFT would skip an unexpected one without an error."""
    if unexpected := sorted(weights.keys() - expected.keys()):
        raise JobError(
            f"{len(unexpected)} of the adapter's weights fit no module of {model_name}, such as {unexpected[0]}. "
            "Check that this is the adapter's base model."
        )
    if missing := sorted(name for name in expected.keys() - weights.keys() if ".lora_" in name):
        raise JobError(
            f"The adapter is missing {len(missing)} weights that its config requires on {model_name}, "
            f"such as {missing[0]}. Check that this is the adapter's base model."
        )
    for name, weight in weights.items():
        if weight.shape != expected[name].shape:
            mismatch = f"{name} has shape {list(weight.shape)}, but {list(expected[name].shape)} is expected"
            raise JobError(f"The adapter was trained on another model than {model_name}: {mismatch}.")


def resize_embeddings(model: Model, adapter: Adapter) -> range:
    """Resizes the vocabulary to the one that the adapter was trained with, and returns the added token ids."""
    if not adapter.modifies_base:
        return range(0)
    network = model.network
    old_size, new_size = len(network.get_input_embeddings().weight), infer_vocabulary_size(network, adapter)
    if new_size != old_size:
        network.resize_token_embeddings(new_size, mean_resizing=False)
        # transformers initialises new rows at random. NaN shows which of them the adapter does not overwrite.
        for layer in network.get_input_embeddings(), network.get_output_embeddings():
            layer.weight.data[old_size:] = torch.nan
    return range(old_size, new_size)


def infer_vocabulary_size(network: Any, adapter: Adapter) -> int:
    """Returns the row count of the adapter's saved embeddings, or else the size that its trainable tokens need."""
    layers = network.get_input_embeddings(), network.get_output_embeddings()
    base_size, hidden_size = layers[0].weight.shape
    names = "|".join(re.escape(name) for name, module in network.named_modules() if module in layers)
    pattern = re.compile(rf"base_model\.model\.({names})(\.token_adapter)?(\.base_layer)?\.weight")
    for name, weight in adapter.weights.items():
        if pattern.fullmatch(name) and weight.shape[1:] == (hidden_size,):
            return len(weight)
    indices = adapter.config.trainable_token_indices or []
    index_lists = indices.values() if isinstance(indices, dict) else [indices]
    added_tokens = sorted({token for tokens in index_lists for token in tokens if token >= base_size})
    for expected, token in enumerate(added_tokens, base_size):
        if token != expected:
            raise create_missing_embedding_error(expected)
    return base_size + len(added_tokens)


def validate_added_tokens(model: Model, added_tokens: range) -> None:
    if not added_tokens:
        return
    tokens = torch.tensor(added_tokens, device=model.device)
    embeddings = model.network.get_input_embeddings()(tokens)
    logits = model.network.get_output_embeddings()(torch.ones_like(embeddings[:1]))[0, tokens]
    if missing := tokens[embeddings.isnan().any(-1) | logits.isnan()].tolist():
        raise create_missing_embedding_error(missing[0])


def create_missing_embedding_error(token: int) -> JobError:
    return JobError(
        f"The adapter extends the vocabulary, but has no saved input or output embedding of token {token}. "
        "Save it again with save_embedding_layers=True."
    )
