"""Wraps a base model, and computes its logits only at the positions that a job reads."""

import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from ..protocol import JobError, ModelRef
from . import attention
from .checkpoint import load_network
from .kv_cache import KvCache
from .linear import optimize_base_layers
from .mlp import fuse_mlp, supports_fused_mlp
from .options import JobOptions
from .prefix_tree import IntArray, PackedBatch, Row

# Model types in which only attention mixes tokens, each tested against transformers. Others run padded rows.
PACKABLE_MODEL_TYPES = {
    *("gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama"),
    *("mistral", "olmo2", "olmo3", "phi3", "qwen2", "qwen3", "smollm3"),
}

# In parameters × tokens: about 10 s of training on an H100. Below this, compiling costs more time than it saves.
COMPILE_THRESHOLD = 1.5e15
# A smaller model counts as this many parameters, since it spends a larger share of its time in elementwise kernels.
MIN_COST_PER_TOKEN = 2e9
# The cost of a decoding step's many small kernels, whatever its number of rows.
COST_PER_DECODING_STEP = 1e12

# Holds this thread's `packed_batch`, which transformers passes to a decoder layer but not to its MLP.
thread_state = threading.local()


# The options of the forward pass in this thread. Not every model class passes keyword arguments to its layers.
current_options: ContextVar[JobOptions | None] = ContextVar("current_options", default=None)


class Model:
    def __init__(self, ref: ModelRef, device: torch.device, dtype: torch.dtype, text_only: bool = False) -> None:
        self.ref, self.device, self.dtype, self.text_only = ref, device, dtype, text_only
        self.network = load_network(ref, device, dtype, text_only)
        self.config = self.network.config.get_text_config()
        self.parameter_count = sum(weight.numel() for weight in self.network.parameters())
        self.packable = is_packable(self.network.config)
        self.has_independent_rows = has_independent_rows(self.config)
        self.head_size = get_head_size(self.config) if self.packable else 0
        self.is_ampere_or_later = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        self.use_flash = (
            self.packable
            and self.is_ampere_or_later
            and dtype == torch.bfloat16
            and not getattr(self.config, "attn_logit_softcapping", None)
            and self.head_size in range(8, 257, 8)
        )
        # The initial weights of the most recently trained LoRA, keyed by its settings and seed.
        self.initial_lora_cache: dict[str, dict[str, Tensor]] = {}
        # The cost of the work so far, by kind. Each kind is compiled separately, once it has cost enough.
        self._costs = {"training": 0.0, "scoring": 0.0, "decoding": 0.0}
        self._cost_per_token = max(self.parameter_count, MIN_COST_PER_TOKEN)
        if self.packable:
            self.network.config._attn_implementation = attention.IMPLEMENTATION_NAME
        layers = [layer for layer in self.network.modules() if isinstance(layer, GradientCheckpointingLayer)]
        optimize_base_layers(self.network, layers if self.packable else [])
        for index, layer in enumerate(layers):
            layer.forward = partial(dispatch_layer, layer, index, layer is not layers[-1])
        if self.packable:
            *inner_layers, last_layer = layers
            last_layer.mlp.forward = partial(run_at_logit_positions, last_layer.mlp.forward)
            if supports_fused_mlp(device):
                for layer in inner_layers:
                    fuse_mlp(layer.mlp)

    @property
    def vocabulary_size(self) -> int:
        """Read from the config each time, since an adapter may resize the vocabulary."""
        return self.config.vocab_size

    def validate_tokens(self, sequences: Iterable[IntArray], max_length: int) -> None:
        """Raises `JobError` if a token id exceeds the vocabulary or `max_length` exceeds the context length."""
        name = self.ref["name"]
        max_token = max((int(tokens.max(initial=0)) for tokens in sequences), default=0)
        if max_token >= self.vocabulary_size:
            raise JobError(
                f"Token {max_token} is outside the vocabulary of {name} ({self.vocabulary_size} tokens). "
                "A token that was added to the tokenizer requires an adapter that saves its embeddings."
            )
        context_length = getattr(self.config, "max_position_embeddings", None) or getattr(
            self.config, "max_seq_len", 0
        )
        if 0 < context_length < max_length:
            raise JobError(
                f"A sequence of {max_length} tokens exceeds the context length of {name} ({context_length}). "
                "Shorten the sequence or, for generation, reduce maxTokens."
            )

    def prepare_job(self, rows: list[Row], has_dropout: bool = False) -> JobOptions:
        """Validates a job's rows, and returns the options to run them with."""
        max_length = max((len(row.tokens) for row in rows), default=0)
        self.validate_tokens((tokens for row in rows for tokens in (row.tokens, row.reads[:, 2])), max_length)
        token_count = sum(row.unshared_count for row in rows)
        if has_dropout:
            # Compiling and padding change the dropout masks, so they must not depend on earlier jobs.
            return JobOptions(compiled=self.use_flash and self.parameter_count * token_count > COMPILE_THRESHOLD)
        is_training = torch.is_grad_enabled()
        self._costs["training" if is_training else "scoring"] += self._cost_per_token * token_count
        cost = self._costs["training"] + (0 if is_training else self._costs["scoring"])
        return JobOptions(
            compiled=self.use_flash and cost > COMPILE_THRESHOLD, cuda_graphs=self.use_flash and is_training
        )

    def prepare_decoding(self) -> JobOptions:
        """Only past decoding counts towards compiling, since a completion may stop long before `maxTokens`."""
        is_supported = self.packable and self.is_ampere_or_later
        compiled = self.use_flash and self._costs["decoding"] >= COMPILE_THRESHOLD
        return JobOptions(compiled=compiled, cuda_graphs=is_supported, paged_cache=is_supported)

    def record_decoding(self, step_count: int, row_count: int) -> None:
        self._costs["decoding"] += step_count * (COST_PER_DECODING_STEP + row_count * self._cost_per_token)

    def create_batch(self, rows: list[Row]) -> PackedBatch:
        """If the model is not packable, pads `rows` on the right, where a causal model needs no mask."""
        if not self.packable:
            length = max(len(row.tokens) for row in rows)
            rows = [
                replace(row, tokens=np.pad(row.tokens, (0, length - len(row.tokens)), "edge"), shared_count=0)
                for row in rows
            ]
        return PackedBatch(rows, self.device)

    def compute_logits(
        self,
        batch: PackedBatch,
        options: JobOptions,
        kv_cache: KvCache | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        """Returns the logits at `batch.logit_positions`, and fills `kv_cache` if it is given.

        `positions` selects among those positions, and may repeat them.
        """
        positions = batch.logit_positions if positions is None else positions
        if self.packable:
            return self._run_network(
                batch.tokens,
                options,
                position_ids=batch.positions,
                logits_to_keep=positions,
                packed_batch=batch,
                use_flash=self.use_flash,
                kv_cache=kv_cache,
            )[0]

        def select_positions(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0].flatten(0, 1)[None, positions]

        # `logits_to_keep` would select the same positions in every row.
        with self.network.get_output_embeddings().register_forward_pre_hook(select_positions):
            logits = self._run_network(batch.tokens.view(len(batch.key_counts), -1), options).flatten(0, 1)
        # A model that multiplies by the head's weight directly does not call the hook.
        return logits if len(logits) == len(positions) else logits[positions]

    def compute_next_logits(self, tokens: Tensor, positions: Tensor, options: JobOptions, cache: KvCache) -> Tensor:
        """Runs one decoding step with one new token per row, and returns the logits."""
        return self._run_network(
            tokens, options, position_ids=positions, decode_positions=positions, layer_caches=cache.layers
        )[:, 0]

    def _run_network(self, tokens: Tensor, options: JobOptions, **arguments: Any) -> Tensor:
        previous_options = current_options.set(options)
        try:
            return self.network(tokens, use_cache=False, **arguments).logits
        finally:
            current_options.reset(previous_options)


def dispatch_layer(layer: nn.Module, index: int, is_inner: bool, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
    options = current_options.get() or JobOptions()
    if "layer_caches" in kwargs:
        # Indexed outside the compiled code, which would otherwise be specialised to each layer.
        kwargs["layer_cache"] = kwargs.pop("layer_caches")[index]
    if options.gradient_checkpointing:
        return checkpoint(partial(run_eager_layer, layer, **kwargs), hidden, *args, use_reentrant=False)
    if options.compiled and is_inner:
        # Gives every layer's input the same `requires_grad`, so that the layers share one compilation.
        return run_compiled_layer(layer, hidden.requires_grad_(torch.is_grad_enabled()), *args, **kwargs)
    return run_eager_layer(layer, hidden, *args, **kwargs)


def run_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def run_eager_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    thread_state.packed_batch = kwargs.get("packed_batch")
    return run_layer(layer, *args, **kwargs)


def run_at_logit_positions(mlp: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """Runs the last layer's MLP only at the logit positions, since its other outputs are unused."""
    if thread_state.packed_batch is None:
        return mlp(hidden)
    positions = thread_state.packed_batch.logit_positions
    return torch.zeros_like(hidden).index_copy_(1, positions, mlp(hidden[:, positions]))


# One compilation is reused for every layer and batch size. Each LoRA scale needs its own compilation.
run_compiled_layer = torch.compile(run_layer, dynamic=True, options={"emulate_precision_casts": True})
torch._dynamo.config.specialize_float = True
torch._dynamo.config.recompile_limit = 64
torch.fx.experimental._config.use_duck_shape = False


def is_packable(config: Any) -> bool:
    return config.model_type in PACKABLE_MODEL_TYPES and has_independent_rows(config)


def has_independent_rows(config: Any) -> bool:
    """Whether padding leaves a row's logits unchanged. LongRoPE's frequencies depend on the longest row."""
    is_bidirectional = getattr(config, "use_bidirectional_attention", None) in (True, "all")
    return not is_bidirectional and "longrope" not in str(getattr(config, "rope_parameters", ""))


def get_head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
