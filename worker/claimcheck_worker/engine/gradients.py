"""Computes a micro-batch's loss and gradients, from a CUDA graph where a step is bound by kernel launches."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .cuda_graphs import capture_graph
from .memory import MemoryBudget
from .model import Model
from .options import JobOptions
from .prefix_tree import BatchShape, PackedBatch, Row, compute_padded_shape, count_packed_tokens

# In parameters × tokens per layer. Above this, an H100 takes longer to run a layer than its host to launch it.
MAX_GRAPH_LAYER_COST = 6e11
# The first step of a bucket runs eagerly and the second is captured, so fewer steps than this gain nothing.
MIN_BUCKET_STEPS = 4

# The loss, followed by its gradient for each trainable weight. An unused weight has None.
LossAndGradients = list[Tensor | None]


@torch.compile(dynamic=True)
def compute_fused_loss(logits: Tensor, tokens: Tensor, weights: Tensor) -> Tensor:
    """Compiles to one kernel each way, and stores no float32 copy of `logits`, which has one row per read."""
    return (cross_entropy(logits.float(), tokens, reduction="none") * weights).sum()


def compute_gradients(
    model: Model, options: JobOptions, batch: PackedBatch, read_weights: Tensor, weights: list[Any]
) -> LossAndGradients:
    """`read_weights` holds the loss weight of each read in `batch`."""
    if options.compiled:
        read_positions = batch.logit_positions[batch.read_logit_indices]
        logits = model.compute_logits(batch, options, None, read_positions)
        loss = compute_fused_loss(logits, batch.read_tokens, read_weights)
    else:
        log_probs = model.compute_logits(batch, options).float().log_softmax(-1)
        loss = -(log_probs[batch.read_logit_indices, batch.read_tokens] * read_weights).sum()
    gradients = torch.autograd.grad(loss, weights, allow_unused=True)
    return [loss.detach(), *(None if gradient is None else gradient.contiguous() for gradient in gradients)]


class StepGraphs:
    """Pads the steps of one job to a few shapes, and replays one CUDA graph for each shape."""

    def __init__(self, budget: MemoryBudget, rows_by_step: list[list[Row]], weights: list[Any]) -> None:
        self.model, self.options, self.weights = budget.model, budget.options, weights
        steps_by_bucket: dict[int, list[int]] = defaultdict(list)
        for step, rows in enumerate(rows_by_step if self.options.cuda_graphs else []):
            token_count = count_packed_tokens(rows)
            layer_cost = self.model.parameter_count * token_count / self.model.config.num_hidden_layers
            # The graphs' memory pool is in addition to the memory of the steps that run eagerly.
            fits = sum(budget.estimate_bytes(row, row.unshared_count) for row in rows) < budget.limit_bytes / 2
            if fits and layer_cost < MAX_GRAPH_LAYER_COST:
                steps_by_bucket[get_bucket_size(token_count)].append(step)
        self.shapes: dict[int, BatchShape] = {}
        for token_count, steps in steps_by_bucket.items():
            if len(steps) >= MIN_BUCKET_STEPS:
                shape = compute_padded_shape([rows_by_step[step] for step in steps], token_count)
                self.shapes |= dict.fromkeys(steps, shape)
        self.pool = torch.cuda.graph_pool_handle() if self.shapes else (0, 0)
        # The tensors that each shape's graph reads.
        self.inputs: dict[BatchShape, tuple[PackedBatch, Tensor]] = {}
        self.replays: dict[BatchShape, Callable[[], LossAndGradients]] = {}

    def release(self) -> None:
        """Frees the graphs. Every later step runs eagerly."""
        self.shapes, self.inputs, self.replays = {}, {}, {}

    def run_step(self, step: int, rows: list[Row], loss_weights: Tensor) -> LossAndGradients:
        """Requires `step` to be in `self.shapes`. The next call may overwrite the returned tensors."""
        shape = self.shapes[step]
        batch = PackedBatch(rows, self.model.device, shape)
        read_weights = loss_weights.new_zeros(shape.read_count)
        read_weights[: len(batch.read_ids)] = loss_weights[batch.read_ids]
        if shape not in self.inputs:
            result = compute_gradients(self.model, self.options, batch, read_weights, self.weights)
            self.inputs[shape] = batch, read_weights
            return result
        inputs = self.inputs[shape]
        inputs[0].copy_inputs(batch)
        inputs[1].copy_(read_weights)
        if shape not in self.replays:
            self.replays[shape] = capture_graph(
                lambda: compute_gradients(self.model, self.options, *inputs, self.weights), self.pool
            )
        return self.replays[shape]()


def get_bucket_size(token_count: int) -> int:
    """Returns a size above `token_count`. There are eight sizes per power of two, at least 256 tokens apart."""
    interval = max(256, 2 ** (token_count.bit_length() - 4))
    return (token_count // interval + 1) * interval
