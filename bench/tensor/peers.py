"""Times a workload with the standard libraries, and prints one JSON line per benchmark: peers.py WORKLOAD.json"""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from tokenizers import Tokenizer, models
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

sys.path.append(str(Path(__file__).parents[2] / "worker" / "tests"))
from reference import Json, create_lora_and_optimizer  # noqa: E402

logging.getLogger("lm_eval").setLevel(logging.ERROR)
workload = json.loads(Path(sys.argv[1]).read_bytes())
device, dtype = workload["device"], getattr(torch, workload["precision"])
base = AutoModelForCausalLM.from_pretrained(
    workload["model"]["name"], revision=workload["model"]["revision"], dtype=dtype, device_map=device
)
# cuDNN attention, the default on an H100, builds a plan for each sequence length, which would penalise short runs.
torch.backends.cuda.enable_cudnn_sdp(False)
SCORE_BATCH_SIZE = 16 if device == "cuda" else 4


def get_synchronized_time() -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def print_result(name: str, seconds: float, values: list[float]) -> None:
    print(json.dumps({"name": name, "seconds": seconds, "values": values}), flush=True)


def run_benchmark(name: str, run: Callable[[], list[float]]) -> None:
    start = get_synchronized_time()
    values = run()
    print_result(name, get_synchronized_time() - start, values)


def pad_batch(rows: list[list[int]], side: str = "right") -> Json:
    def pad_tensors(tensors: list[Tensor]) -> Tensor:
        return pad_sequence(tensors, batch_first=True, padding_side=side).to(device)

    tokens = [torch.tensor(row) for row in rows]
    return {
        "input_ids": pad_tensors(tokens),
        "attention_mask": pad_tensors([torch.ones_like(row) for row in tokens]),
    }


def compute_slot_logits(batch: Json, rows: list[int], positions: list[int]) -> Tensor:
    return base.lm_head(base.model(**batch, use_cache=False).last_hidden_state[rows, positions]).float()


def compute_total_loss(rows: list[Json], tuned: bool) -> Tensor:
    batch = pad_batch([row["tokens"] for row in rows])
    row_indices = [index for index, row in enumerate(rows) for _ in row["lossAt"]]
    positions = [position for row in rows for position in row["lossAt"]]
    targets = batch["input_ids"][row_indices, positions]
    if tuned:
        return cross_entropy(
            compute_slot_logits(batch, row_indices, [position - 1 for position in positions]),
            targets,
            reduction="sum",
        )
    labels = torch.full_like(batch["input_ids"], -100)
    labels[row_indices, positions] = targets
    return base(**batch, labels=labels, use_cache=False).loss * len(positions)


def time_training(request: Json, steps: list[Json], tuned: bool) -> tuple[float, list[float]]:
    """Trains like `Trainer`, in 4 micro-batches of 4 rows. Returns the duration of the steps, and the losses."""
    model, optimizer = create_lora_and_optimizer(base, request)
    if not tuned:
        base.gradient_checkpointing_enable()
    model.train()
    start, losses = get_synchronized_time(), []
    for step in steps:
        rows = [request["rows"][index] for index in step["rows"]]
        if tuned:
            rows.sort(key=lambda row: len(row["tokens"]))
        total = torch.zeros((), device=device)
        for offset in range(0, len(rows), 4):
            with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
                loss = compute_total_loss(rows[offset : offset + 4], tuned) / sum(
                    len(row["lossAt"]) for row in rows
                )
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), request["adamW"]["maxGradNorm"])
        optimizer.param_groups[0]["lr"] = step["learningRate"]
        optimizer.step()
        optimizer.zero_grad()
        losses.append(total)
    seconds = get_synchronized_time() - start
    if not tuned:
        base.gradient_checkpointing_disable()
        base.disable_input_require_grads()
    model.unload().eval()
    return seconds, [loss.item() for loss in losses]


def benchmark_training(name: str, tuned: bool) -> None:
    """Times each arm's first steps, and extrapolates to all steps by token count."""
    total, all_losses = 0.0, []
    for request in (arm["training"] for arm in workload["arms"]):
        token_counts = [
            sum(len(request["rows"][row]["tokens"]) for row in step["rows"]) for step in request["steps"]
        ]
        seconds, losses = time_training(request, request["steps"][: workload["timedSteps"]], tuned)
        total += seconds * sum(token_counts) / sum(token_counts[: workload["timedSteps"]])
        all_losses += losses
    print_result(name, total, all_losses)


@torch.no_grad()
def score_tuned(items: list[Json]) -> list[float]:
    order = sorted(range(len(items)), key=lambda index: len(items[index]["context"]))
    scores = torch.empty(len(items), device=device)
    for offset in range(0, len(order), SCORE_BATCH_SIZE):
        batch_items = [items[index] for index in order[offset : offset + SCORE_BATCH_SIZE]]
        rows, ends = list(range(len(batch_items))), [len(item["context"]) - 1 for item in batch_items]
        log_probs = compute_slot_logits(
            pad_batch([item["context"] for item in batch_items]), rows, ends
        ).log_softmax(-1)
        scores[order[offset : offset + SCORE_BATCH_SIZE]] = log_probs[
            rows, [item["target"][0] for item in batch_items]
        ]
    return scores.tolist()


def score_lm_eval(items: list[Json]) -> list[float]:
    """Passes token ids to lm-evaluation-harness, as the worker receives them. It deduplicates prompts itself."""
    from lm_eval.models.huggingface import HFLM

    dummy_tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.WordLevel({"_": 0}, "_")), eos_token="_"
    )
    harness = HFLM(base, tokenizer=dummy_tokenizer, batch_size=SCORE_BATCH_SIZE)
    requests = [(None, item["context"], item["target"]) for item in items]
    return [log_prob for log_prob, _ in harness._loglikelihood_tokens(requests, disable_tqdm=True)]


@contextmanager
def apply_adapter(directory: str) -> Iterator[None]:
    model = PeftModel.from_pretrained(base, directory)
    yield
    model.unload()


def score_study(score: Callable[[list[Json]], list[float]]) -> list[float]:
    scores = score([item for arm in workload["arms"] for item in arm["cells"]])
    for arm, directory in zip(workload["arms"], workload["adapters"], strict=True):
        with apply_adapter(directory):
            scores += score(arm["cells"])
    return scores


def generate_batch(prompts: list[Json]) -> list[float]:
    """Generates in one batch, in which each prompt stops at its own `maxTokens`."""
    batch = pad_batch([prompt["tokens"] for prompt in prompts], "left")
    ends = batch["input_ids"].shape[1] + torch.tensor([prompt["maxTokens"] for prompt in prompts], device=device)
    max_tokens = max(prompt["maxTokens"] for prompt in prompts)

    def is_finished(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        return tokens.shape[1] >= ends

    base.generate(
        **batch,
        do_sample=False,
        max_new_tokens=max_tokens,
        min_new_tokens=max_tokens,
        stopping_criteria=[is_finished],
    )
    return []


prompts, first_training = workload["generation"]["prompts"], workload["arms"][0]["training"]
generate_batch([prompt | {"maxTokens": 2} for prompt in prompts[:2]])
run_benchmark("generate.stock", partial(generate_batch, prompts))
run_benchmark("generateSmall.stock", partial(generate_batch, prompts[: workload["small"]]))
for name, score in ({"tuned": score_tuned} | ({"lmEval": score_lm_eval} if find_spec("lm_eval") else {})).items():
    score(workload["distinct"][-2:])
    run_benchmark(f"score.{name}", partial(score_study, score))
    run_benchmark(f"scoreDistinct.{name}", partial(score, workload["distinct"]))
    run_benchmark(f"scoreSmall.{name}", partial(score, workload["distinct"][: workload["small"]]))
for name in ("tuned", "stock"):
    time_training(first_training, [{"rows": [0, 1], "learningRate": 0}], name == "tuned")
    benchmark_training(f"train.{name}", name == "tuned")
