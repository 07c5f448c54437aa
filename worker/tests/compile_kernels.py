"""Compiles the kernels for an H100 without a GPU, and prints the shared memory of each in bytes.

This is a separate check, since Triton's interpreter accepts code that its compiler rejects.
"""

import json
import runpy
from pathlib import Path
from unittest.mock import Mock, patch

import torch
import triton
from triton.backends.compiler import GPUTarget

engine_directory = Path(__file__).parents[1] / "claimcheck_worker/engine"
kernels = runpy.run_path(str(engine_directory / "kernels.py"))
attention_kernel = runpy.run_path(str(engine_directory / "attention_kernel.py"))
triton.runtime.driver.set_active(Mock(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
original_run, shared_bytes = triton.JITFunction.run, []


def compile_only(*args, **options):
    shared_bytes.append(original_run(*args, **options | {"warmup": True}).metadata.shared)


mlp, lora, lora_b = (torch.empty(shape, dtype=torch.bfloat16) for shape in ((9, 256), (9, 64), (64, 256)))
with patch.object(triton.JITFunction, "run", compile_only):
    kernels["run_forward"]([mlp, mlp, lora, lora, lora_b, lora_b], 64)
    kernels["run_backward"]([mlp, mlp, lora, lora, lora_b, lora_b, mlp, lora], 64)
    heads, indices = torch.empty(9, 2, 128, dtype=torch.bfloat16), torch.empty(9, dtype=torch.int64)
    attention_kernel["run_paged_attention"]([*[heads] * 5, *[indices] * 3], 0.1, 6, 2.0)
print(json.dumps(shared_bytes))
