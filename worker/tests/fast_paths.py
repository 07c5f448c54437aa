"""Forces the engine onto code paths that a small job on one core would not use."""

import copy
import math
from dataclasses import replace
from unittest.mock import patch

import faults
import gpu
import torch
from claimcheck_worker.engine import attention, gradients, linear, memory, model
from peft import LoraConfig, inject_adapter_in_model
from torch.nn.functional import scaled_dot_product_attention


def run_sharded(job, directory, core_count, failing_reads=()):
    """Returns the result and the initial shard count.

    On the first attempt, a micro-batch that contains any of `failing_reads` raises an out-of-memory error.
    """
    original_compute_logits, original_split_rows = model.Model.compute_logits, memory.MemoryBudget.split_rows
    shard_counts = []

    def split_rows(*args, **kwargs):
        shards = original_split_rows(*args, **kwargs)
        shard_counts.append(len(shards))
        return shards

    def compute_logits(self, batch, *args):
        if len(shard_counts) == 1 and set(failing_reads) & set(batch.read_ids.tolist()):
            raise torch.OutOfMemoryError
        return original_compute_logits(self, batch, *args)

    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(core_count)
    try:
        with (
            patch.object(model.Model, "compute_logits", compute_logits),
            patch.object(memory.MemoryBudget, "split_rows", split_rows),
        ):
            return faults.run_job(job, directory) | {
                "shardCount": shard_counts[0],
                "finalThreadCount": torch.get_num_threads(),
            }
    finally:
        torch.set_num_threads(original_thread_count)


def run_traced(job, directory):
    """Runs `torch.compile` without code generation. Returns the result and the traced layer's call count."""
    original_prepare_job, calls = model.Model.prepare_job, []
    traced_layer = torch.compile(model.run_layer, backend="aot_eager", fullgraph=True, dynamic=False)

    def prepare_job(*args):
        return replace(original_prepare_job(*args), compiled=True)

    def record_call(*args, **kwargs):
        result = traced_layer(*args, **kwargs)
        calls.append(1)
        return result

    with (
        patch.object(model.Model, "prepare_job", prepare_job),
        patch.object(model, "run_compiled_layer", record_call),
        patch.object(gradients, "compute_fused_loss", gradients.compute_fused_loss.__wrapped__),
        patch.object(linear, "MAX_ONE_DNN_ROWS", 0),
    ):
        return faults.run_job(job, directory) | {"tracedCallCount": len(calls)}


def run_with_failing_compiler(job, directory):
    """The compiled layer runs its forward pass, and fails in its backward pass, which is compiled on first use."""
    original_prepare_job = model.Model.prepare_job

    def raise_compiler_error(_):
        raise OSError("The compiler was not found.")

    def run_failing_layer(*args, **kwargs):
        output = model.run_layer(*args, **kwargs)
        output.register_hook(raise_compiler_error)
        return output

    with (
        patch.object(model.Model, "prepare_job", lambda *args: replace(original_prepare_job(*args), compiled=True)),
        patch.object(model, "run_compiled_layer", run_failing_layer),
        patch.object(gradients, "compute_fused_loss", gradients.compute_fused_loss.__wrapped__),
        gpu.record_fallbacks() as fallbacks,
    ):
        result = faults.run_job(job, directory)
    return result | {"fallbacks": fallbacks}


def run_with_paged_cache(job):
    """Runs the paged attention kernel in Triton's interpreter."""
    options = model.JobOptions(paged_cache=True)
    with patch.object(model.Model, "prepare_decoding", lambda _: options):
        return faults.run_job(job, "") | {"isPaged": options.paged_cache}


def run_with_one_dnn(job, directory, enabled):
    with patch.object(linear, "MAX_ONE_DNN_ROWS", math.inf if enabled else 0):
        return faults.run_job(job, directory)


def run_with_fake_flash(job, directory):
    """Validates the FlashAttention arguments on the meta device, and computes the result with SDPA on the CPU."""
    original_prepare_job, original_attention, calls = model.Model.prepare_job, attention.varlen_attn, []

    def prepare_job(self, *args):
        options = original_prepare_job(self, *args)
        self.use_flash = True
        return options

    def simulate_flash(query, key, value, query_starts, key_starts, *max_counts, **options):
        tensors = query, key, value, query_starts, key_starts
        calls.append(original_attention(*(tensor.to("meta") for tensor in tensors), *max_counts, **options))
        counts = query_starts.diff().tolist(), key_starts.diff().tolist()
        assert all(limit >= max(row_counts) for limit, row_counts in zip(max_counts, counts, strict=True))
        left_window, right_window = options["window_size"]
        rows = []
        for parts in zip(query.split(counts[0]), key.split(counts[1]), value.split(counts[1]), strict=True):
            offset = len(parts[1]) - len(parts[0])
            mask = torch.ones(len(parts[0]), len(parts[1]), dtype=torch.bool).tril(offset + right_window)
            mask = mask.triu(offset - left_window) if left_window >= 0 else mask
            heads = (part.transpose(0, 1) for part in parts)
            rows.append(scaled_dot_product_attention(*heads, mask, scale=options["scale"], enable_gqa=True))
        return torch.cat(rows, 1).transpose(0, 1)

    with (
        patch.object(model.Model, "prepare_job", prepare_job),
        patch.object(attention, "varlen_attn", simulate_flash),
    ):
        return faults.run_job(job, directory) | {"flashCallCount": len(calls)}


def uses_hub_kernels(ref):
    return model.load_network(ref, torch.device("cpu"), torch.float32).use_kernels


def measure_layer_rounding(input_size, output_size, training):
    """Compares a bfloat16 layer with PEFT's, under a LoRA whose effect is near the rounding error.

    Returns the fraction of outputs that the LoRA changes in PEFT, and the engine's mismatches with PEFT.
    """
    torch.manual_seed(0)
    optimized = torch.nn.Sequential(torch.nn.Linear(input_size, output_size, bias=False, dtype=torch.bfloat16))
    reference, x = copy.deepcopy(optimized), torch.randn(64, input_size, dtype=torch.bfloat16)
    base_output = reference(x)
    linear.optimize_base_layers(optimized.requires_grad_(False), [optimized])
    for network in optimized, reference:
        torch.manual_seed(1)
        inject_adapter_in_model(LoraConfig(r=4, lora_alpha=4, target_modules=["0"]), network)
        torch.nn.init.normal_(network[0].lora_B[linear.ADAPTER_NAME].weight, std=1e-3).requires_grad_(training)
        network[0].lora_A.requires_grad_(training)
    linear.optimize_lora_layers(optimized)
    expected = reference(x)
    return {
        "changedFraction": (expected != base_output).float().mean().item(),
        "mismatchFraction": (optimized(x) != expected).float().mean().item(),
        "maxError": (optimized(x) - expected).abs().max().item(),
    }
