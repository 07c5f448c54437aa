"""Attention over a packed batch or a KV cache, registered for use by transformers' model classes."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from .kv_cache import KvCache, LayerCache, compute_paged_attention
from .prefix_tree import PackedBatch

IMPLEMENTATION_NAME = "claimcheck"
# Newer PyTorch needs `enable_gqa` for grouped-query attention. 2.11 always allows it, and has no such option.
GQA_OPTIONS: dict[str, Any] = (
    {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
)


def compute_attention(
    _layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    packed_batch: PackedBatch | None = None,
    use_flash: bool = False,
    kv_cache: KvCache | None = None,
    layer_cache: LayerCache | None = None,
    decode_positions: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Maps inputs of shape (batch, head, token, channel) to an output of shape (batch, token, head, channel).

    With `packed_batch`, fills `kv_cache` if it is given. Otherwise runs one decoding step against `layer_cache`.
    """
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    if packed_batch is None:
        assert layer_cache is not None and decode_positions is not None
        keys, values, slots, _row_starts = layer_cache
        if slots is not None:
            inputs = [part[:, :, 0].to(values.dtype) for part in (query, key, value)]
            output = compute_paged_attention(
                *inputs, *layer_cache, decode_positions[:, 0], scale, sliding_window or 0, softcap or 0.0
            )
            return output[:, None], None
        cache_index = decode_positions[:, None, :, None].expand_as(key)
        keys.scatter_(2, cache_index, key.to(keys.dtype))
        values.scatter_(2, cache_index, value)
        # Query heads that share a key head are reshaped into that head's query positions, so that no key is copied.
        grouped_query = query.reshape(*key.shape[:2], -1, query.shape[-1])
        mask = create_causal_mask(decode_positions[:, None], keys.shape[2], sliding_window)
        return compute_masked_attention(grouped_query, keys, values, mask, scale, softcap).flatten(1, 2)[
            :, None
        ], None

    query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
    if kv_cache is not None:
        kv_cache.append_layer(key, value)
    # Gathers in float32, since the gradient of a shared token is summed over its rows.
    key, value = (part.float().index_select(0, packed_batch.key_indices).to(part.dtype) for part in (key, value))
    if use_flash:
        # With fewer queries than keys, FlashAttention aligns the queries with the last key positions.
        bounds = (
            packed_batch.query_starts,
            packed_batch.key_starts,
            packed_batch.max_query_count,
            packed_batch.max_key_count,
        )
        window = (sliding_window - 1 if sliding_window else -1, 0)
        output = varlen_attn(query, key, value, *bounds, scale=scale, window_size=window, **GQA_OPTIONS)
        assert isinstance(output, Tensor)
        return output[None], None
    output_blocks = []
    splits = (
        query.split(packed_batch.query_counts),
        key.split(packed_batch.key_counts),
        value.split(packed_batch.key_counts),
    )
    for parts in zip(*splits, strict=True):
        queries, keys, values = (part.transpose(0, 1)[None] for part in parts)
        end = keys.shape[2] - queries.shape[2]
        # A long row's queries are split into blocks, so that each block skips the keys that come after it.
        for block in queries.chunk(min(4, queries.shape[2] // 64) or 1, 2):
            start, end = end, end + block.shape[2]
            mask = create_causal_mask(torch.arange(start, end, device=query.device), end, sliding_window)
            output = compute_masked_attention(block, keys[:, :, :end], values[:, :, :end], mask, scale, softcap)
            output_blocks.append(output.transpose(1, 2))
    return torch.cat(output_blocks, 1), None


def create_causal_mask(query_positions: Tensor, key_count: int, window: int | None) -> Tensor:
    """Returns a boolean mask that is true where a query may attend to a key."""
    distance = query_positions[..., None] - torch.arange(key_count, device=query_positions.device)
    return (distance >= 0) & (distance < window) if window else distance >= 0


def compute_masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float | None
) -> Tensor:
    group_size = query.shape[1] // key.shape[1]
    if group_size > 1 and (softcap or not query.is_cpu):
        key, value, group_size = key.repeat_interleave(group_size, 1), value.repeat_interleave(group_size, 1), 1
    if not softcap:
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=group_size > 1)
    scores = torch.tanh(query @ key.mT * (scale / softcap)) * softcap
    return scores.masked_fill(~mask, -torch.inf).softmax(-1, dtype=torch.float32).to(value.dtype) @ value


AttentionInterface.register(IMPLEMENTATION_NAME, compute_attention)
