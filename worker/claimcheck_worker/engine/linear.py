"""Faster replacements for `nn.Linear` and PEFT's LoRA layer, with the same results up to rounding.

A weight is stored with shape (narrow, wide), where "wide" is the larger of its two dimensions. The LoRA matrix on
the wide dimension is stacked below it, so that one matrix product computes both, and the wide activations are read
or written only once. The LoRA is never merged into the weight, since small updates would be lost to rounding.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn.functional import linear

ADAPTER_NAME = "default"

# In float32 on AMD processors, oneDNN is faster than PyTorch's default, MKL, up to this many rows.
ONE_DNN_ROW_LIMITS = {"AVX512": math.inf, "AVX2": 24} if torch.backends.mkldnn.is_available() else {}
MAX_ONE_DNN_ROWS = ONE_DNN_ROW_LIMITS.get(torch.backends.cpu.get_cpu_capability(), 0)
# Ranks are padded to a multiple of this. GPU matrix products are fastest when rows fill whole cache lines.
RANK_ALIGNMENT = {"cpu": 8, "mps": 8, "cuda": 64}
# The number of rows that are preallocated below each weight. A higher rank causes a reallocation.
PREALLOCATED_RANK = 64


def matmul(x: Tensor, y: Tensor) -> Tensor:
    """Returns `x @ y`, computed with oneDNN where that is faster."""
    if not (x.is_cpu and x.dtype == torch.float32 and len(x) <= MAX_ONE_DNN_ROWS):
        return x @ y
    # oneDNN accepts a transposed layout only for its second operand, so swap the operands to copy the smaller one.
    if not x.is_contiguous() and x.numel() > y.numel():
        return matmul(y.T, x.T).T
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), y.T, None, "none", [], "")


def add_lora_product(x: Tensor, stacked_weight: Tensor, lora_activations: Tensor, training: bool) -> Tensor:
    """Returns the base weight's product plus the LoRA's, computed as two matrix products.

    PEFT rounds the base product before it adds the LoRA's, which loses part of a small adapter's effect. Inference
    reproduces that on every device. Training reverses the order, which saves a pass over the result and rounds
    identically on an H100.
    """
    weight, wide_matrix = stacked_weight.split([x.shape[1], lora_activations.shape[1]])
    return (
        (lora_activations @ wide_matrix).addmm_(x, weight)
        if training
        else (x @ weight).addmm_(lora_activations, wide_matrix)
    )


# Registered as an operator, so that the compiler does not decompose `addmm_`. `custom_op` has more call overhead.
OPERATOR_NAME = "claimcheck::add_lora_product"
torch.library.define(
    OPERATOR_NAME, "(Tensor x, Tensor stacked_weight, Tensor lora_activations, bool training) -> Tensor"
)
torch.library.impl(OPERATOR_NAME, "default", add_lora_product)
torch.library.register_fake(
    OPERATOR_NAME, lambda x, stacked_weight, *_: x.new_empty(x.shape[0], stacked_weight.shape[1])
)


class LayerMatrices(NamedTuple):
    # The base weight, followed by the rows of the LoRA matrix on the wide dimension, if there is a LoRA.
    stacked_weight: Tensor
    # Whether the output is the wide dimension.
    is_up_projection: bool = False
    # The LoRA matrix on the narrow dimension.
    narrow_matrix: Tensor | None = None
    scale: float = 1
    training: bool = False

    def compute_lora_activations(self, x: Tensor) -> Tensor:
        """Projects `x` from the narrow dimension to the scaled rank-r activations."""
        assert self.narrow_matrix is not None
        return matmul(x, self.narrow_matrix.T) * self.scale

    def apply_linear(self, x: Tensor, backward: bool = False) -> tuple[Tensor, Tensor | None]:
        """Returns the layer's output, or its input gradient if `backward`, and the scaled rank-r activations."""
        is_result_wide = self.is_up_projection != backward
        if self.narrow_matrix is None:
            return matmul(x, self.stacked_weight if is_result_wide else self.stacked_weight.T), None
        if is_result_wide:
            lora_activations = self.compute_lora_activations(x)
            if backward or x.dtype == torch.float32:
                return matmul(torch.cat([x, lora_activations], 1), self.stacked_weight), lora_activations
            return torch.ops.claimcheck.add_lora_product(
                x, self.stacked_weight, lora_activations, self.training
            ), lora_activations
        rank, narrow_size = self.narrow_matrix.shape
        y, lora_activations = matmul(x, self.stacked_weight.T).split([narrow_size, rank], 1)
        lora_activations = lora_activations * self.scale
        # With an in-place addition, the compiler would drop the gradient.
        return y + matmul(lora_activations, self.narrow_matrix), lora_activations


class LinearFunction(torch.autograd.Function):
    """Computes with the copies of A and B in `matrices`. `a` and `_b` are inputs only to receive gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: LayerMatrices, a: Tensor | None, _b: Tensor | None) -> Tensor:
        y, lora_activations = matrices.apply_linear(x)
        ctx.matrices = matrices
        if a is not None:
            ctx.save_for_backward(x, lora_activations)
            ctx.rank = len(a)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x_grad, lora_grad = ctx.matrices.apply_linear(grad.contiguous(), backward=True)
        if lora_grad is None:
            return x_grad, None, None, None
        x, lora_activations = ctx.saved_tensors
        return x_grad, None, matmul(lora_grad.T, x)[: ctx.rank], matmul(grad.T, lora_activations)[:, : ctx.rank]


class Linear(nn.Linear):
    is_up_projection = False
    _stacked_storage: Tensor | None = None

    def reserve_rows(self, extra_rows: int) -> Tensor:
        """Returns a view of the weight followed by `extra_rows` rows of zeros. Reallocates the weight if needed."""
        rows = self.weight.T if self.is_up_projection else self.weight
        storage, row_count = self._stacked_storage, len(rows)
        # The pointers differ after an initialisation such as PiSSA has replaced the weight.
        if storage is None or len(storage) < row_count + extra_rows or storage.data_ptr() != rows.data_ptr():
            storage = self._stacked_storage = rows.new_empty(row_count + extra_rows, rows.shape[1])
            storage[:row_count] = rows
            self.weight.data = storage[:row_count].T if self.is_up_projection else storage[:row_count]
        storage[row_count:] = 0
        return storage[: row_count + extra_rows]

    def apply_matrices(
        self, x: Tensor, matrices: LayerMatrices, a: Tensor | None = None, b: Tensor | None = None
    ) -> Tensor:
        rows = x.flatten(0, -2).contiguous()
        y = (
            LinearFunction.apply(rows, matrices, a, b)
            if torch.is_grad_enabled()
            else matrices.apply_linear(rows)[0]
        )
        y = y.view(*x.shape[:-1], self.out_features)
        return y if self.bias is None else y + self.bias

    def forward(self, input: Tensor) -> Tensor:
        return self.apply_matrices(input, LayerMatrices(self.weight)) if input.is_cpu else super().forward(input)


class LoraLinear(lora.Linear):
    """Multiplies in the model's precision, using copies of the LoRA's float32 master weights."""

    def allocate_matrices(self) -> list[tuple[Tensor, Tensor]]:
        """Sets `self.matrices`, and returns a (copy, master weight) pair for each of A and B."""
        base, rank = self.base_layer, self.r[ADAPTER_NAME]
        padded_rank = rank + -rank % RANK_ALIGNMENT[base.weight.device.type]
        stacked_weight = base.reserve_rows(padded_rank)
        narrow_matrix = stacked_weight.new_zeros(padded_rank, len(stacked_weight) - padded_rank)
        for matrix in stacked_weight, narrow_matrix:
            torch._dynamo.mark_static(matrix)
        a, b = self.get_master_weights()
        self.matrices = LayerMatrices(
            stacked_weight, base.is_up_projection, narrow_matrix, self.scaling[ADAPTER_NAME], a.requires_grad
        )
        a_copy, b_copy = (
            (narrow_matrix, stacked_weight[-padded_rank:])
            if base.is_up_projection
            else (stacked_weight[-padded_rank:], narrow_matrix)
        )
        return [(a_copy[:rank], a.data), (b_copy[:rank].T, b.data)]

    def get_master_weights(self) -> tuple[Tensor, Tensor]:
        return self.lora_A[ADAPTER_NAME].weight, self.lora_B[ADAPTER_NAME].weight

    def has_active_dropout(self) -> bool:
        return self.lora_dropout[ADAPTER_NAME].training and isinstance(self.lora_dropout[ADAPTER_NAME], nn.Dropout)

    def forward(self, x: Tensor, *_: Any, **__: Any) -> Tensor:
        a, b = self.get_master_weights()
        if self.has_active_dropout():
            lora_activations = linear(self.lora_dropout[ADAPTER_NAME](x), a.to(x.dtype)) * self.matrices.scale
            return self.base_layer(x) + linear(lora_activations, b.to(x.dtype))
        return self.base_layer.apply_matrices(x, self.matrices, a, b)


def optimize_base_layers(network: nn.Module, transposable_modules: list[nn.Module]) -> None:
    """Replaces each `nn.Linear` with `Linear`.

    Weights are transposed only in `transposable_modules`, since other code may depend on their memory layout.
    """
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
    for layer in (
        child for module in transposable_modules for child in module.modules() if isinstance(child, Linear)
    ):
        layer.is_up_projection = layer.out_features > layer.in_features
        layer.reserve_rows(PREALLOCATED_RANK)


def optimize_lora_layers(network: Any) -> Callable[[], None]:
    """Replaces each plain LoRA layer with `LoraLinear`. Variants such as DoRA keep PEFT's implementation.

    Returns a function that must be called whenever the master weights have changed.
    """
    # Contiguous copies are grouped, since a GPU performs those in a few kernel launches.
    pairs_by_contiguity: dict[bool, list[tuple[Tensor, Tensor]]] = {True: [], False: []}
    for layer in network.modules():
        is_plain_lora = type(layer) is lora.Linear and not layer.lora_variant and not layer.lora_bias[ADAPTER_NAME]
        if is_plain_lora and type(layer.base_layer) is Linear:
            layer.__class__ = LoraLinear
            for pair in layer.allocate_matrices():
                pairs_by_contiguity[pair[0].is_contiguous()].append(pair)

    def sync_weights() -> None:
        for pairs in filter(None, pairs_by_contiguity.values()):
            torch._foreach_copy_([copy for copy, _ in pairs], [master for _, master in pairs])

    sync_weights()
    return sync_weights
