"""Sizes micro-batches to the device's memory, and shrinks them after an out-of-memory error."""

import gc
import os
from collections.abc import Callable

import torch

from ..protocol import JobError
from .cpu_shards import MIN_SHARD_TOKENS, partition_contiguously, split_into_shards
from .model import Model
from .options import JobOptions, is_out_of_memory, run_with_fallback
from .prefix_tree import Row

MAX_HOST_BUDGET_BYTES = 3e9
# The harness sets CLAIMCHECK_HOST_MEMORY to the memory of the machine or of its container.
HOST_BUDGET_BYTES = min(MAX_HOST_BUDGET_BYTES, float(os.environ.get("CLAIMCHECK_HOST_MEMORY") or 8e9) / 5)
# Larger micro-batches are no faster. On a CPU they exceed the caches.
MAX_MICRO_BATCH_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 16384}
# The limit on a padded micro-batch's tokens, relative to its tokens without padding.
MAX_PADDING_RATIO = {"cpu": 1.1, "mps": 1.5, "cuda": 2}


class MemoryBudget:
    """Derived from the device's total memory, not its free memory, so that a job is always split the same way."""

    def __init__(self, model: Model, options: JobOptions, training: bool = False) -> None:
        self.model, self.options, self.training = model, options, training
        config, item_size = model.config, model.dtype.itemsize
        self.limit_bytes = HOST_BUDGET_BYTES
        self.oom_count = 0
        if model.device.type == "cuda":
            # A trainable weight also has a gradient and two AdamW moments.
            weight_bytes = sum(
                weight.nbytes * (4 if weight.requires_grad else 1) for weight in model.network.parameters()
            )
            self.limit_bytes = 0.8 * (torch.cuda.get_device_properties(model.device).total_memory - weight_bytes)
        self.last_batch_bytes = self.limit_bytes
        hidden_size, layer_count = getattr(config, "hidden_size", 4096), getattr(config, "num_hidden_layers", 32)
        # All sizes below are per token, except `logit_bytes`, which is per read.
        if model.packable:
            mlp_size = getattr(config, "intermediate_size", 4 * hidden_size)
            kv_size = 2 * getattr(config, "num_key_value_heads", config.num_attention_heads) * model.head_size
            activation_size = (
                3 * mlp_size + 8 * hidden_size if options.compiled else 4 * mlp_size + 14 * hidden_size
            )
        else:
            # Rough upper bounds. A state-space layer holds its state at every position.
            kv_size, activation_size = 2 * hidden_size, (48 + 16 * getattr(config, "state_size", 0)) * hidden_size
        self.kv_cache_bytes = kv_size * item_size * layer_count
        # Training keeps every layer's tensors for the backward pass.
        element_bytes = item_size * (layer_count if training else 1)
        self.kv_bytes, self.activation_bytes = kv_size * element_bytes, activation_size * element_bytes
        self.logit_bytes = 12 * model.vocabulary_size

    def split_rows(self, rows: list[Row], has_dropout: bool = False) -> list[list[list[Row]]]:
        """Splits `rows` into shards that run concurrently, and each shard into micro-batches."""
        if not self.model.packable:
            # Padding would change the dropout masks.
            allows_padding = self.model.has_independent_rows and not has_dropout
            return [self.split_padded_rows(rows) if allows_padding else [[row] for row in rows]]
        max_row_bytes = max((self.estimate_bytes(row, len(row.tokens)) for row in rows), default=1)
        # The operating system kills a process that exceeds host memory, so there is no error to retry on.
        if self.training and self.model.device.type != "cuda" and max_row_bytes > MAX_HOST_BUDGET_BYTES:
            self.options.gradient_checkpointing = True
        max_shard_count = self.limit_bytes / max(max_row_bytes, MIN_SHARD_TOKENS * self.activation_bytes)
        # Concurrent shards would sample dropout from one generator in a nondeterministic order.
        shards = (
            split_into_shards(rows, max_shard_count)
            if self.model.device.type == "cpu" and not has_dropout
            else [rows]
        )
        min_token_cost = self.limit_bytes / MAX_MICRO_BATCH_TOKENS[self.model.device.type]
        return [
            self.split_by_cost(
                shard,
                [
                    max(
                        self.estimate_bytes(row, row.unshared_count) * len(shards),
                        row.unshared_count * min_token_cost,
                    )
                    for row in shard
                ],
            )
            for shard in shards
        ]

    def split_padded_rows(self, rows: list[Row]) -> list[list[Row]]:
        """Returns micro-batches of rows of similar length."""
        device_type = self.model.device.type
        batches: list[list[Row]] = []
        batch_bytes: list[float] = []
        for row in sorted(rows, key=lambda row: -len(row.tokens)):
            candidate = [*batches[-1], row] if batches else [row]
            padded_count = len(candidate) * len(candidate[0].tokens)
            max_count = MAX_PADDING_RATIO[device_type] * sum(len(member.tokens) for member in candidate)
            size = sum(self.estimate_bytes(member, len(candidate[0].tokens)) for member in candidate)
            fits = size <= self.limit_bytes and padded_count <= min(max_count, MAX_MICRO_BATCH_TOKENS[device_type])
            if batches and fits:
                batches[-1], batch_bytes[-1] = candidate, size
            else:
                batches.append([row])
                batch_bytes.append(self.estimate_bytes(row, len(row.tokens)))
        self.last_batch_bytes = max(batch_bytes, default=self.limit_bytes)
        return batches

    def estimate_decoding_bytes(self, rows: list[Row], max_tokens: list[int]) -> list[float]:
        """Returns the memory that each prompt in `rows` needs, for its prefill pass, its cache and its logits."""
        max_length = max(len(row.tokens) for row in rows)
        return [
            self.estimate_bytes(row, row.unshared_count if self.model.packable else max_length)
            + ((row.unshared_count if self.options.paged_cache else max_length) + count) * self.kv_cache_bytes
            for row, count in zip(rows, max_tokens, strict=True)
        ]

    def estimate_bytes(self, row: Row, query_count: int) -> float:
        return (
            query_count * self.activation_bytes
            + len(row.tokens) * self.kv_bytes
            + len(row.reads) * self.logit_bytes
        )

    def split_by_cost[T](self, items: list[T], costs: list[float]) -> list[list[T]]:
        """Returns micro-batches of about equal cost, since a small last one would underuse the device."""
        batch_count = int(sum(costs) // self.limit_bytes) + 1
        self.last_batch_bytes = sum(costs) / batch_count
        return partition_contiguously(items, costs, batch_count)

    def run_with_retries[T](self, function: Callable[[], T]) -> T:
        """Calls `function` with fallbacks, and halves the micro-batch size after each out-of-memory error."""
        for _ in range(10):
            try:
                return run_with_fallback(self.options, function)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            release_memory()
            self.limit_bytes = self.last_batch_bytes / 2
            self.oom_count += 1
            self.options.gradient_checkpointing |= self.training and self.oom_count > 2
        raise JobError(
            f"Device {self.model.device} has too little memory for one sequence on {self.model.ref['name']}. "
            "Use shorter sequences or a device with more memory."
        )


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
