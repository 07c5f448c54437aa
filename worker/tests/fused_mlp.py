"""Runs the fused MLP on a CPU, with its real kernels in Triton's interpreter (TRITON_INTERPRET=1)."""

import copy
from contextlib import contextmanager
from unittest.mock import patch

import fast_paths
import faults
import torch
from claimcheck_worker.engine import Engine, linear, mlp, model
from peft import LoraConfig, inject_adapter_in_model
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaMLP


@contextmanager
def simulate_hopper():
    """Enables MLP fusion on a new engine, and yields a mock that counts the forward kernel's launches."""
    from claimcheck_worker.engine import kernels

    with (
        patch.object(faults, "engine", Engine("cpu", "float32")),
        patch.object(model, "supports_fused_mlp", lambda _: True),
        patch.object(kernels, "run_forward", wraps=kernels.run_forward) as forward_mock,
    ):
        yield forward_mock


def run_fused(job, directory):
    with simulate_hopper() as forward_mock, patch.object(mlp, "is_compiling", lambda: True):
        return faults.run_job(job, directory) | {"launchCount": forward_mock.call_count}


def run_fused_and_traced(job, directory):
    with simulate_hopper() as forward_mock:
        return fast_paths.run_traced(job, directory) | {"launchCount": forward_mock.call_count}


def create_mlp_pair(mlp_size, dtype, lora_b_std, **lora):
    """Returns the fused MLP and PEFT's, with the same weights."""
    torch.manual_seed(0)
    reference = LlamaMLP(LlamaConfig(hidden_size=32, intermediate_size=mlp_size)).to(dtype).requires_grad_(False)
    fused = copy.deepcopy(reference)
    linear.optimize_base_layers(fused, [fused])
    mlp.fuse_mlp(fused)
    for network in fused, reference:
        torch.manual_seed(1)
        inject_adapter_in_model(LoraConfig(target_modules=".*_proj", **lora), network)
        for name, weight in network.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=lora_b_std)
    linear.optimize_lora_layers(fused)
    return fused, reference


def measure_mlp_errors(token_count, mlp_size, rank):
    """Returns ‖fused - reference‖ / ‖reference‖ for the output and each gradient.

    Gradients are compared directly, since Adam's normalisation would hide a wrong scale.
    """
    networks = create_mlp_pair(mlp_size, torch.float32, 0.1, r=rank, lora_alpha=20, alpha_pattern={"up_proj": 7})
    x, grad = torch.randn(1, token_count, 32, requires_grad=True), torch.randn(1, token_count, 32)

    def run_forward_backward(network):
        y = network(x)
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        return y, *torch.autograd.grad(y, [x, *weights], grad)

    with simulate_hopper() as forward_mock, patch.object(mlp, "is_compiling", lambda: True):
        pairs = zip(*map(run_forward_backward, networks), strict=True)
        errors = [((actual - expected).norm() / expected.norm()).item() for actual, expected in pairs]
    return {"errors": errors, "launchCount": forward_mock.call_count}


@torch.no_grad()
def measure_mlp_rounding():
    """Returns the fractions of outputs that a small LoRA changes in PEFT, and that differ in the fused MLP.

    Uses float16, since the interpreter cannot multiply in bfloat16.
    """
    fused, reference = create_mlp_pair(72, torch.float16, 5e-5, r=8, rank_pattern={"down_proj": 24})
    x = torch.randn(1, 200, 32, dtype=torch.float16)
    expected = reference(x)
    with patch.object(mlp, "is_compiling", lambda: True):
        mismatch_fraction = (fused(x) != expected).float().mean().item()
    for layer in reference.gate_proj, reference.up_proj, reference.down_proj:
        layer.enable_adapters(False)
    return {
        "changedFraction": (reference(x) != expected).float().mean().item(),
        "mismatchFraction": mismatch_fraction,
    }
