"""Fuses a SwiGLU MLP with its three LoRAs, which halves the reads and writes of the intermediate activations."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.functional import silu
from transformers.activations import SiLUActivation

from .linear import ADAPTER_NAME, LayerMatrices, LoraLinear

# The backward kernel accumulates three gradients of this width in registers.
MAX_FUSED_RANK = 64


# `kernels` is imported lazily, since PyTorch installs Triton only on Linux.
@torch.library.custom_op("claimcheck::swiglu", mutates_args=())
def swiglu(inputs: list[Tensor], rank: int) -> Tensor:
    from . import kernels

    return kernels.run_forward(inputs, rank)


@torch.library.custom_op("claimcheck::swiglu_backward", mutates_args=())
def swiglu_backward(inputs: list[Tensor], rank: int) -> tuple[Tensor, Tensor, Tensor]:
    from . import kernels

    return kernels.run_backward(inputs, rank)


swiglu.register_fake(lambda inputs, _: torch.empty_like(inputs[0]))
swiglu_backward.register_fake(
    lambda inputs, rank: (
        *map(torch.empty_like, inputs[:2]),
        inputs[0].new_empty(3, inputs[0].shape[1], rank, dtype=torch.float32),
    )
)


class FusedMlpFunction(torch.autograd.Function):
    """As in `LinearFunction`, the trailing arguments are the master weights, passed only to receive gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: list[LayerMatrices], rank: int, *_: Tensor) -> Tensor:
        (gate, up, down), hidden_size = matrices, x.shape[1]
        inputs = [
            x @ gate.stacked_weight[:hidden_size],
            x @ up.stacked_weight[:hidden_size],
            gate.compute_lora_activations(x),
            up.compute_lora_activations(x),
        ]
        y, down_lora = down.apply_linear(
            swiglu([*inputs, gate.stacked_weight[hidden_size:], up.stacked_weight[hidden_size:]], rank)
        )
        ctx.matrices, ctx.rank = matrices, rank
        ctx.save_for_backward(x, down_lora, *inputs)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (gate, up, down), rank = ctx.matrices, ctx.rank
        x, down_lora, *saved_inputs = ctx.saved_tensors
        hidden_size, grad = x.shape[1], grad.contiguous()
        inputs = [
            *saved_inputs,
            gate.stacked_weight[hidden_size:],
            up.stacked_weight[hidden_size:],
            *down.apply_linear(grad, backward=True),
        ]
        gate_grad, up_grad, (gate_b_grad, up_b_grad, down_a_grad) = swiglu_backward(inputs, rank)
        gate_x_grad, gate_lora_grad = gate.apply_linear(gate_grad, backward=True)
        up_x_grad, up_lora_grad = up.apply_linear(up_grad, backward=True)
        gate_a_grad, up_a_grad, down_b_grad = (
            (gate_lora_grad.T @ x)[:rank],
            (up_lora_grad.T @ x)[:rank],
            (grad.T @ down_lora)[:, :rank],
        )
        return (
            gate_x_grad + up_x_grad,
            None,
            None,
            gate_a_grad,
            gate_b_grad,
            up_a_grad,
            up_b_grad,
            down_a_grad.T,
            down_b_grad,
        )


class SwigluMlp(nn.Module):
    gate_proj: Any
    up_proj: Any
    down_proj: Any

    def forward(self, x: Tensor) -> Tensor:
        projections = self.gate_proj, self.up_proj, self.down_proj
        # The kernels run only in a compiled layer, where Triton's compiler is known to work.
        if not (is_compiling() and all(map(has_fusable_lora, projections))):
            return self.down_proj(silu(self.gate_proj(x)) * self.up_proj(x))
        weights = [weight for layer in projections for weight in layer.get_master_weights()]
        rank = max(layer.r[ADAPTER_NAME] for layer in projections)
        return FusedMlpFunction.apply(
            x.flatten(0, -2), [layer.matrices for layer in projections], rank, *weights
        ).view_as(x)


def has_fusable_lora(layer: Any) -> bool:
    return type(layer) is LoraLinear and layer.r[ADAPTER_NAME] <= MAX_FUSED_RANK and not layer.has_active_dropout()


def supports_fused_mlp(device: torch.device) -> bool:
    """The kernels use the Tensor Memory Accelerator of Hopper GPUs."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


def fuse_mlp(mlp: Any) -> None:
    """Converts a SwiGLU MLP to `SwigluMlp`, and leaves any other MLP unchanged."""
    if not hasattr(mlp, "gate_proj") or not isinstance(mlp.act_fn, SiLUActivation):
        return
    # The kernels require rows that are aligned to 16 bytes.
    if mlp.gate_proj.is_up_projection and mlp.gate_proj.out_features % 8 == 0 and mlp.gate_proj.bias is None:
        mlp.__class__ = SwigluMlp
