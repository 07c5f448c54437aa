"""The Triton kernel of one decoding step's attention over a paged KV cache."""

# Triton interprets a kernel's annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl
from torch import Tensor

# The size of the tile of keys that one loop iteration loads.
TILE_BYTES = 16384
# The smallest dimension that `tl.dot` accepts.
MIN_DOT_SIZE = 16


@triton.jit
def apply_softcap(scores, SOFTCAP: tl.constexpr):
    if SOFTCAP > 0:
        scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # tanh(x) = 2 sigmoid(2x) - 1
    return scores


@triton.jit(do_not_specialize=["query_stride", "key_stride", "value_stride"])
def paged_attention_kernel(
    query, key, value, keys, values, slots, row_starts, positions, output,
    query_stride, key_stride, value_stride, scale,
    WINDOW: tl.constexpr, SOFTCAP: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, SIZE: tl.constexpr,
    PADDED_GROUP: tl.constexpr, PADDED_SIZE: tl.constexpr, TOKENS: tl.constexpr,
):  # fmt: skip
    """One program computes the `GROUP` query heads of one row that share a key head, with an online softmax."""
    row, kv_head = tl.program_id(0), tl.program_id(1)
    position, row_slots = tl.load(positions + row).to(tl.int32), slots + tl.load(row_starts + row)
    heads, channels = tl.arange(0, PADDED_GROUP)[:, None], tl.arange(0, PADDED_SIZE)[None, :]
    is_channel, kv_offsets = channels < SIZE, kv_head * SIZE + channels
    is_query, query_offsets = (heads < GROUP) & is_channel, (kv_head * GROUP + heads) * SIZE + channels
    q = tl.load(query + row * query_stride + query_offsets, is_query, 0.0)
    new_key = tl.load(key + row * key_stride + kv_offsets, is_channel, 0.0)
    new_value = tl.load(value + row * value_stride + kv_offsets, is_channel, 0.0)
    # A finished row has position 0, whose slot may be shared, so it stores nothing.
    if position > 0:
        new_offsets = tl.load(row_slots + position) * (KV_HEADS * SIZE) + kv_offsets
        tl.store(keys + new_offsets, new_key, is_channel)
        tl.store(values + new_offsets, new_value, is_channel)

    # The softmax starts from the new token, so the loop never reads what this program stores.
    max_score = apply_softcap(tl.sum(q.to(tl.float32) * new_key.to(tl.float32), 1) * scale, SOFTCAP)
    weight_sum = tl.full((PADDED_GROUP,), 1, tl.float32)
    total = tl.zeros((PADDED_GROUP, PADDED_SIZE), tl.float32) + new_value.to(tl.float32)
    first = tl.maximum(position - WINDOW + 1, 0) if WINDOW > 0 else 0
    for start in range(first, position, TOKENS):
        tokens = start + tl.arange(0, TOKENS)
        is_token = tokens < position
        offsets = tl.load(row_slots + tokens, is_token, 0)[:, None] * (KV_HEADS * SIZE) + kv_offsets
        k = tl.load(keys + offsets, is_token[:, None] & is_channel, 0.0)
        v = tl.load(values + offsets, is_token[:, None] & is_channel, 0.0)
        scores = apply_softcap(tl.dot(q, k.T, input_precision="ieee") * scale, SOFTCAP)
        scores = tl.where(is_token[None, :], scores, -float("inf"))
        new_max = tl.maximum(max_score, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_max[:, None]), tl.exp(max_score - new_max)
        weight_sum = weight_sum * rescale + tl.sum(weights, 1)
        total = total * rescale[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        max_score = new_max
    result = (total / weight_sum[:, None]).to(q.dtype)
    tl.store(output + row * (KV_HEADS * GROUP * SIZE) + query_offsets, result, is_query)


def run_paged_attention(tensors: list[Tensor], scale: float, window: int, softcap: float) -> Tensor:
    """`tensors` are the kernel's first arguments. The first three have shape (row, head, channel)."""
    # A row may be a slice of a wider matrix, but must itself be contiguous.
    query, key, value = (part if part[0].is_contiguous() else part.contiguous() for part in tensors[:3])
    row_count, kv_head_count, head_size = key.shape
    group_size, output = query.shape[1] // kv_head_count, query.new_empty(query.shape)
    padded_group, padded_size = (max(MIN_DOT_SIZE, triton.next_power_of_2(n)) for n in (group_size, head_size))
    paged_attention_kernel[row_count, kv_head_count](
        *(query, key, value, *tensors[3:], output),
        *(query.stride(0), key.stride(0), value.stride(0), scale),
        *(window, softcap, kv_head_count, group_size, head_size, padded_group, padded_size),
        min(128, max(MIN_DOT_SIZE, TILE_BYTES // (padded_size * query.itemsize))),
        enable_fp_fusion=True,
    )
    return output
