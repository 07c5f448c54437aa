"""Triton kernels that fuse SwiGLU with the LoRA products on the MLP's intermediate dimension.

`gate` and `up` are the outputs of the frozen weights. Each `*_lora` holds a LoRA's scaled rank-r activations, and
each `*_b` is that LoRA's transposed B matrix. Out of bounds, loads return zeros and stores are dropped.
"""

# Triton interprets a kernel's annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


class TileConfig(NamedTuple):
    tokens: int
    channels: int
    warps: int
    # The software pipeline depth: the number of tiles that are loaded concurrently.
    stages: int
    # The number of programs among which the tokens of one channel tile are split.
    splits: int


# The fastest configurations measured on an H100, with Qwen2.5-7B's dimensions and rank 32.
FORWARD_CONFIG = TileConfig(tokens=64, channels=128, warps=8, stages=2, splits=16)
BACKWARD_CONFIG = TileConfig(tokens=32, channels=128, warps=8, stages=3, splits=8)


@triton.jit
def add_lora(base_output, lora_output):
    """Returns the sum in float32, after rounding it to the model's precision as PEFT does."""
    return (base_output.to(tl.float32) + lora_output).to(base_output.dtype).to(tl.float32)


@triton.jit(do_not_specialize=["token_count"])
def forward_kernel(gate, up, gate_lora, up_lora, gate_b, up_b, output, token_count, STAGES: tl.constexpr):
    TOKENS: tl.constexpr = gate.block_shape[0]
    channel = tl.program_id(0) * gate.block_shape[1]
    g_b, u_b = gate_b.load([0, channel]), up_b.load([0, channel])
    for token in tl.range(tl.program_id(1) * TOKENS, token_count, tl.num_programs(1) * TOKENS, num_stages=STAGES):
        g = add_lora(gate.load([token, channel]), tl.dot(gate_lora.load([token, 0]), g_b))
        u = add_lora(up.load([token, channel]), tl.dot(up_lora.load([token, 0]), u_b))
        output.store([token, channel], ((g * tl.sigmoid(g)).to(gate.dtype) * u).to(gate.dtype))


@triton.jit(do_not_specialize=["token_count"])
def backward_kernel(
    gate, up, gate_lora, up_lora, gate_b, up_b, output_grad, down_lora_grad,
    gate_grad, up_grad, weight_grads, token_count, STAGES: tl.constexpr,
):  # fmt: skip
    TOKENS: tl.constexpr = gate.block_shape[0]
    CHANNELS: tl.constexpr = gate.block_shape[1]
    RANK: tl.constexpr = gate_lora.block_shape[1]
    channel, split = tl.program_id(0) * CHANNELS, tl.program_id(1)
    g_b, u_b = gate_b.load([0, channel]), up_b.load([0, channel])
    g_sum = tl.zeros((CHANNELS, RANK), tl.float32)
    u_sum, down_sum = g_sum, g_sum
    for token in tl.range(split * TOKENS, token_count, tl.num_programs(1) * TOKENS, num_stages=STAGES):
        g_lora, u_lora = gate_lora.load([token, 0]), up_lora.load([token, 0])
        g = add_lora(gate.load([token, channel]), tl.dot(g_lora, g_b))
        u = add_lora(up.load([token, channel]), tl.dot(u_lora, u_b))
        grad = output_grad.load([token, channel]).to(tl.float32)
        sigmoid = tl.sigmoid(g)
        silu = (g * sigmoid).to(gate.dtype)
        g_grad = (grad * u * sigmoid * (1 + g * (1 - sigmoid))).to(gate.dtype)
        u_grad = (grad * silu).to(gate.dtype)
        output = (silu * u).to(gate.dtype)
        gate_grad.store([token, channel], g_grad)
        up_grad.store([token, channel], u_grad)
        g_sum += tl.dot(g_grad.T, g_lora)
        u_sum += tl.dot(u_grad.T, u_lora)
        down_sum += tl.dot(output.T, down_lora_grad.load([token, 0]))
    weight_grads.store([3 * split, channel, 0], g_sum[None])
    weight_grads.store([3 * split + 1, channel, 0], u_sum[None])
    weight_grads.store([3 * split + 2, channel, 0], down_sum[None])


def run_forward(inputs: list[Tensor], rank: int) -> Tensor:
    output = torch.empty_like(inputs[0])
    launch_kernel(forward_kernel, FORWARD_CONFIG, [*inputs, output], "tc tc tr tr rc rc tc", rank)
    return output


def run_backward(inputs: list[Tensor], rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of `gate`, of `up`, and of (gate B, up B, down A) with shape (3, channel, rank)."""
    gate_grad, up_grad = map(torch.empty_like, inputs[:2])
    partial_sums = gate_grad.new_empty(
        BACKWARD_CONFIG.splits, 3, gate_grad.shape[1], pad_rank(rank), dtype=torch.float32
    )
    tensors = [*inputs, gate_grad, up_grad, partial_sums.flatten(0, 1)]
    launch_kernel(backward_kernel, BACKWARD_CONFIG, tensors, "tc tc tr tr rc rc tc tr tc tc 1cr", rank)
    return gate_grad, up_grad, partial_sums[..., :rank].sum(0)


def launch_kernel(kernel: Any, config: TileConfig, tensors: list[Tensor], layouts: str, rank: int) -> None:
    """`layouts` has one word per tensor, with one letter per axis: t (tokens), c (channels), r (rank) or 1."""
    axis_sizes = {"t": config.tokens, "c": config.channels, "r": pad_rank(rank), "1": 1}
    tile_shapes = [[axis_sizes[axis] for axis in layout] for layout in layouts.split()]
    token_count, channel_count = tensors[0].shape
    kernel[triton.cdiv(channel_count, config.channels), config.splits](
        *map(TensorDescriptor.from_tensor, tensors, tile_shapes),
        token_count,
        config.stages,
        num_warps=config.warps,
        enable_fp_fusion=True,
    )


def pad_rank(rank: int) -> int:
    return max(16, triton.next_power_of_2(rank))
