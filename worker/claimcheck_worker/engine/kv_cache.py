"""Two KV caches with one interface: a paged cache for CUDA, and a padded cache that needs no custom kernel."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from .prefix_tree import PackedBatch, copy_to_device


class LayerCache(NamedTuple):
    """The part of a cache that one layer reads and writes in a decoding step."""

    keys: Tensor
    values: Tensor
    # Only in a paged cache: position `p` of row `r` is in slot `slots[row_starts[r] + p]`.
    slots: Tensor | None = None
    row_starts: Tensor | None = None


class PaddedCache:
    """Keys and values have shape (row, head, position, channel)."""

    def __init__(self, batch: PackedBatch) -> None:
        self.batch = batch
        self.layers: list[LayerCache] = []

    def append_layer(self, key: Tensor, value: Tensor) -> None:
        """Stores the next layer's prompt keys and values, which have shape (packed token, head, channel)."""
        row_parts = (part[self.batch.key_indices].split(self.batch.key_counts) for part in (key, value))
        self.layers.append(
            LayerCache(*(pad_sequence(list(rows), batch_first=True).transpose(1, 2) for rows in row_parts))
        )

    def select_rows(self, rows: Tensor, length: int) -> None:
        """Keeps only `rows`, and pads or truncates them to at least `length` positions."""
        for index, (keys, values, *_) in enumerate(self.layers):
            padding = (0, 0, 0, length + -length % 8 - keys.shape[2])
            self.layers[index] = LayerCache(pad(keys[rows], padding), pad(values[rows], padding))


class PagedCache:
    """Keys and values have shape (slot, head, channel). Rows with a common prefix share its slots."""

    def __init__(self, batch: PackedBatch, max_new_tokens: list[int]) -> None:
        self.layers: list[LayerCache] = []
        self.slot_count = batch.tokens.shape[1]
        row_slots = []
        for path, count in zip(batch.paths, max_new_tokens, strict=True):
            row_slots.append(np.concatenate([path, np.arange(self.slot_count, self.slot_count + count)]))
            self.slot_count += count
        self.slots = copy_to_device(np.concatenate(row_slots), batch.tokens.device)
        self.row_starts = copy_to_device(np.cumsum([0, *map(len, row_slots[:-1])]), batch.tokens.device)

    def append_layer(self, key: Tensor, value: Tensor) -> None:
        """Stores the next layer's prompt keys and values, which have shape (packed token, head, channel)."""
        keys, values = (value.new_empty(self.slot_count, *value.shape[1:]) for _ in range(2))
        keys[: len(key)], values[: len(key)] = key, value
        self.layers.append(LayerCache(keys, values, self.slots, self.row_starts))

    def select_rows(self, rows: Tensor, _length: int) -> None:
        """Keeps only `rows`. No key or value is copied."""
        self.row_starts = self.row_starts[rows]
        self.layers = [layer._replace(row_starts=self.row_starts) for layer in self.layers]


KvCache = PaddedCache | PagedCache


@torch.library.custom_op("claimcheck::paged_attention", mutates_args=("keys", "values"))
def compute_paged_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    row_starts: Tensor,
    positions: Tensor,
    scale: float,
    window: int,
    softcap: float,
) -> Tensor:
    """Stores each row's `key` and `value` at its position, and returns its attention output."""
    from . import attention_kernel  # Imported lazily, since PyTorch installs Triton only on Linux.

    tensors = [query, key, value, keys, values, slots, row_starts, positions]
    return attention_kernel.run_paged_attention(tensors, scale, window, softcap)


compute_paged_attention.register_fake(lambda query, *_: query.new_empty(query.shape))
