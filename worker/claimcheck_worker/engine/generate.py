"""Batched decoding. Each prompt has its own random generator, so its sample depends only on its own seed."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from os.path import commonprefix

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList

from ..protocol import GenerateJob, Json, ProgressCallback, Prompt
from .cuda_graphs import capture_graph
from .kv_cache import KvCache, PaddedCache, PagedCache
from .memory import MemoryBudget
from .model import Model
from .options import JobOptions
from .prefix_tree import PackedBatch, Row
from .sampling import Sampler, get_truncation

# A padded cache is resized after this many decoding steps.
STEPS_PER_RESIZE = {"cpu": 16, "mps": 32, "cuda": 96}
# The number of graph replays that are queued before the host checks which rows have finished.
REPLAYS_PER_SYNC = 8
# Unpacked model types whose `generate` is tested with left padding. Others batch only prompts of equal length.
LEFT_PADDED_MODEL_TYPES = {"bloom", "gemma3", "gemma4", "lfm2", "mamba", "mistral3", "qwen3_5", "qwen3_moe"}

# Reports progress, and returns how many more tokens each of the sampler's rows may generate.
PollFunction = Callable[[], list[int]]


def generate_completions(model: Model, job: GenerateJob, on_progress: ProgressCallback) -> Json:
    prompts = job["prompts"]
    max_lengths = [len(prompt["tokens"]) + prompt["maxTokens"] - 1 for prompt in prompts]
    model.validate_tokens(
        (np.array(tokens) for tokens in (job["stop"], *(prompt["tokens"] for prompt in prompts))),
        max(max_lengths, default=0),
    )
    options = model.prepare_decoding()
    budget = MemoryBudget(model, options)
    completions: dict[int, Json] = {}
    total = sum(prompt["maxTokens"] for prompt in prompts)

    def decode_batch(indices: list[int]) -> None:
        batch = [prompts[index] for index in indices]
        sampler = Sampler(batch, job["stop"], model.vocabulary_size, model.device)
        done_after_batch = sum(prompts[index]["maxTokens"] for index in (*completions, *indices))

        def poll() -> list[int]:
            remaining_counts = sampler.read_remaining_counts()
            on_progress({"phase": "generating", "done": done_after_batch - sum(remaining_counts), "total": total})
            return remaining_counts

        if model.packable:
            decode_packed(model, options, batch, sampler, poll)
        else:
            decode_with_transformers(model, batch, sampler, poll)
        completions.update(zip(indices, sampler.read_completions(), strict=True))

    def decode_unfinished() -> None:
        for group in group_prompts(model, prompts, set(range(len(prompts))) - completions.keys()):
            group_rows = build_prompt_rows([prompts[index] for index in group])
            costs = budget.estimate_decoding_bytes(group_rows, [prompts[index]["maxTokens"] for index in group])
            for indices in budget.split_by_cost(group, costs):
                decode_batch(indices)

    budget.run_with_retries(decode_unfinished)
    return {"completions": [completions[index] for index in range(len(prompts))]}


def group_prompts(model: Model, prompts: list[Prompt], indices: set[int]) -> list[list[int]]:
    """Groups the `indices` that may share a batch. Prompts with a common prefix are consecutive in a group."""
    supports_padding = model.has_independent_rows and model.network.config.model_type in LEFT_PADDED_MODEL_TYPES
    allows_any_length = model.packable or supports_padding
    groups: dict[object, list[int]] = defaultdict(list)
    for index in sorted(indices, key=lambda index: (prompts[index]["tokens"], index)):
        groups[get_truncation(prompts[index]), allows_any_length or len(prompts[index]["tokens"])].append(index)
    return list(groups.values())


def build_prompt_rows(prompts: list[Prompt]) -> list[Row]:
    rows: list[Row] = []
    previous_tokens: list[int] = []
    for index, tokens in enumerate(prompt["tokens"] for prompt in prompts):
        shared_count = len(commonprefix([previous_tokens, tokens[:-1]]))
        rows.append(Row(np.array(tokens), shared_count, np.array([[index, len(tokens) - 1, 0]])))
        previous_tokens = tokens
    return rows


def decode_packed(
    model: Model, options: JobOptions, prompts: list[Prompt], sampler: Sampler, poll: PollFunction
) -> None:
    batch = PackedBatch(build_prompt_rows(prompts), model.device)
    max_tokens = [prompt["maxTokens"] for prompt in prompts]
    cache: KvCache = PagedCache(batch, max_tokens) if options.paged_cache else PaddedCache(batch)
    sampler.sample_next(model.compute_logits(batch, JobOptions(), cache))
    pool = torch.cuda.graph_pool_handle() if options.cuda_graphs else None

    def run_step() -> None:
        # A batch of one row would need a compilation of its own.
        step_options = options if len(sampler.rows) > 1 else JobOptions()
        logits = model.compute_next_logits(*sampler.get_model_inputs(), step_options, cache)
        sampler.sample_next(logits, step_options.compiled)

    # Kept until the next capture, since a pool is freed with its last graph.
    replay_step: Callable[[], None] | None = None
    remaining_counts = poll()
    while any(remaining_counts):
        # Each round has a fixed set of rows: the active ones, and finished ones as padding up to the bucket size.
        row_count = min(len(remaining_counts), get_bucket_size(remaining_counts, options))
        kept_rows = torch.tensor(remaining_counts, device=model.device).eq(0).argsort(stable=True)[:row_count]
        sampler.rows = sampler.rows[kept_rows]
        step_count = max(remaining_counts)
        if not options.paged_cache:
            step_count = min(step_count, STEPS_PER_RESIZE[model.device.type])
        cache.select_rows(kept_rows, int(sampler.get_model_inputs()[1].max()) + step_count)
        run_step()
        step, steps_per_sync, run_next_step = 1, 1, run_step
        if pool is not None and step_count > REPLAYS_PER_SYNC:
            run_next_step = replay_step = capture_graph(run_step, pool)
            steps_per_sync = REPLAYS_PER_SYNC
        while any(remaining_counts := poll()) and step < step_count:
            if get_bucket_size(remaining_counts, options) <= 0.9 * row_count:
                break
            for _ in range(min(steps_per_sync, step_count - step)):
                run_next_step()
                step += 1
        model.record_decoding(step, row_count)
    del replay_step


def get_bucket_size(remaining_counts: list[int], options: JobOptions) -> int:
    """Returns the batch size in which to decode the active rows. With CUDA graphs, each size needs a capture."""
    active_count = len(remaining_counts) - remaining_counts.count(0)
    if not options.cuda_graphs:
        return active_count
    # Up to 128 rows, a matrix product is bound by reading the weights, so finished rows cost little.
    return 32 if active_count <= 32 else active_count + -active_count % 128


def decode_with_transformers(model: Model, prompts: list[Prompt], sampler: Sampler, poll: PollFunction) -> None:
    """Decodes with `generate`, which manages any kind of cache. `sampler` selects each token."""

    def force_sampled_tokens(_: Tensor, logits: Tensor) -> Tensor:
        return torch.full_like(logits, -torch.inf).scatter_(1, sampler.sample_next(logits)[:, None], 0)

    def is_finished(*_: object, **__: object) -> Tensor:
        return torch.full_like(sampler.is_active, not any(poll()))

    pad_left = partial(pad_sequence, batch_first=True, padding_side="left")
    rows = [torch.tensor(prompt["tokens"]) for prompt in prompts]
    model.network.generate(
        pad_left(rows).to(model.device),
        attention_mask=pad_left([torch.ones_like(row) for row in rows]).to(model.device),
        max_new_tokens=max(prompt["maxTokens"] for prompt in prompts),
        logits_processor=LogitsProcessorList([force_sampled_tokens]),
        stopping_criteria=[is_finished],
    )
