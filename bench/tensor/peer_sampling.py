"""Times sampling with transformers' `generate` and its continuous batching: peer_sampling.py WORKLOAD.json"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

workload = json.loads(Path(sys.argv[1]).read_bytes())
device, prompts = workload["device"], workload["prompts"]
model = AutoModelForCausalLM.from_pretrained(
    workload["model"]["name"],
    revision=workload["model"]["revision"],
    dtype=getattr(torch, workload["precision"]),
    device_map=device,
)
# Injects the LoRA into `model`, in the model's precision, which is faster than PEFT's default of float32.
PeftModel.from_pretrained(model, workload["adapter"], autocast_adapter_dtype=False)
model.generation_config = GenerationConfig(do_sample=True, top_k=0, pad_token_id=0)
# cuDNN attention, the default on an H100, builds a plan for each sequence length.
torch.backends.cuda.enable_cudnn_sdp(False)


def time_generate(lengths: list[int]) -> float:
    """Generates in one batch, in which each prompt stops at its own length."""
    start, rows = time.perf_counter(), [torch.tensor(prompt["tokens"]) for prompt in prompts]
    tokens = pad_sequence(rows, batch_first=True, padding_side="left").to(device)
    ends = tokens.shape[1] + torch.tensor(lengths, device=device)

    def is_finished(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return sequences.shape[1] >= ends

    mask = (tokens != 0).long()
    model.generate(tokens, attention_mask=mask, max_new_tokens=max(lengths), stopping_criteria=[is_finished]).cpu()
    return time.perf_counter() - start


def time_continuous_batching(lengths: list[int], timeout: float) -> float | None:
    """Returns None if it has not finished after `timeout` seconds. Its set-up and warm-up are not timed."""
    generation_config = GenerationConfig(do_sample=True, top_k=0, eos_token_id=-1, max_new_tokens=max(lengths))
    # By default its cache would take most of the host's memory.
    config = ContinuousBatchingConfig(**{"num_blocks": 64, "max_batch_tokens": 512} if device == "cpu" else {})
    with model.continuous_batching_context_manager(generation_config, continuous_batching_config=config) as manager:
        start = time.perf_counter()
        for prompt, length in zip(prompts, lengths, strict=True):
            manager.add_request(prompt["tokens"], max_new_tokens=length)
        token_count = 0
        for _ in prompts:
            result = manager.get_result(timeout=max(0, start + timeout - time.perf_counter()))
            if result is None and time.perf_counter() >= start + timeout:
                progress = f"Its finished samples had {token_count} of {sum(lengths)} tokens."
                print(f"Continuous batching was stopped after {timeout:.1f} s. {progress}", file=sys.stderr)
                manager.stop(hard_stop=True)
                return None
            if result is None or result.error:
                raise RuntimeError(f"Continuous batching failed: {result and result.error}")
            token_count += len(result.generated_tokens)
        assert token_count == sum(lengths), f"Generated {token_count} tokens, but expected {sum(lengths)}."
        return time.perf_counter() - start


def print_result(name: str, seconds: float) -> None:
    print(json.dumps({"name": name, "seconds": seconds, "values": []}), flush=True)


max_tokens = [prompt["maxTokens"] for prompt in prompts]
time_generate([2] * len(prompts))
generate_seconds = time_generate(max_tokens)
print_result("sample.generate", generate_seconds)
torch.cuda.empty_cache()
if continuous_seconds := time_continuous_batching(max_tokens, timeout=generate_seconds):
    print_result("sample.continuous", continuous_seconds)
