"""Selects each completion's next token on the device. The steps are in the order of transformers' `generate`."""

import random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import TopKLogitsWarper, TopPLogitsWarper

from ..protocol import JobError, Json, Prompt
from .prefix_tree import copy_to_device

# A token is sampled in two stages, first a block of this many tokens, which avoids a scan over the vocabulary.
BLOCK_SIZE = 128
# Top-p after top-k sorts only `2 * top_k` tokens and this many more, which leaves room for ties with the k-th.
TIE_MARGIN = 256


class Truncation(NamedTuple):
    top_k: int | None = None
    top_p: float = 1


def get_truncation(prompt: Prompt) -> Truncation:
    return Truncation(prompt.get("topK"), prompt.get("topP", 1)) if prompt["temperature"] > 0 else Truncation()


class Sampler:
    """The state of a batch of completions, whose prompts all have the same `Truncation`.

    `sample_next` updates tensors in place and never waits for the device, so a CUDA graph can capture it.
    """

    def __init__(self, prompts: list[Prompt], stop: list[int], vocabulary_size: int, device: torch.device) -> None:
        def to_tensor(values: object, dtype: type = np.int64) -> Tensor:
            return copy_to_device(np.array(values, dtype), device)

        self.truncation = get_truncation(prompts[0])
        max_tokens = [prompt["maxTokens"] for prompt in prompts]
        # The index in `prompts` of each row of the logits. Every other tensor has one row per prompt.
        self.rows = torch.arange(len(prompts), device=device)
        self.max_tokens, self.min_tokens = to_tensor(max_tokens), to_tensor([p["minTokens"] for p in prompts])
        self.prompt_lengths = to_tensor([len(prompt["tokens"]) for prompt in prompts])
        self.counts = torch.zeros_like(self.rows)
        # The extra column receives the tokens that are selected for finished rows.
        self.tokens = self.rows.new_zeros(len(prompts), max(max_tokens) + 1)
        self.is_active = torch.ones_like(self.rows, dtype=torch.bool)
        self.has_failed = torch.zeros((), dtype=torch.bool, device=device)
        self.is_stop_token = to_tensor(np.isin(np.arange(vocabulary_size), stop), np.bool_)
        self.temperatures = to_tensor([prompt["temperature"] for prompt in prompts], np.float32)
        self.penalties = to_tensor([prompt.get("repetitionPenalty", 1) for prompt in prompts], np.float32)
        self.quantiles: Tensor | None = None
        self.is_penalized: Tensor | None = None
        if any(prompt["temperature"] > 0 for prompt in prompts):
            quantiles = np.ones(self.tokens.shape, np.float32)
            for row, prompt in zip(quantiles, prompts, strict=True):
                generator = random.Random(prompt["seed"])
                row[: prompt["maxTokens"]] = [1 - generator.random() for _ in range(prompt["maxTokens"])]
            self.quantiles = copy_to_device(quantiles, device)
        if any(prompt.get("repetitionPenalty", 1) != 1 for prompt in prompts):
            is_penalized = np.zeros((len(prompts), vocabulary_size), np.bool_)
            for index, prompt in enumerate(prompts):
                is_penalized[index, prompt["tokens"]] = True
            self.is_penalized = copy_to_device(is_penalized, device)

    def sample_next(self, logits: Tensor, compiled: bool = False) -> Tensor:
        """Selects one token for each of `self.rows`, appends it unless the row has finished, and returns it."""
        rows = self.rows
        counts, is_active = self.counts[rows], self.is_active[rows]
        torch._dynamo.mark_static(logits, 1)
        tokens, is_finite = (select_tokens_compiled if compiled else select_tokens)(
            logits,
            None if self.is_penalized is None else (self.is_penalized[rows], self.penalties[rows]),
            (self.is_stop_token, counts < self.min_tokens[rows]),
            None if self.quantiles is None else (self.temperatures[rows], self.quantiles[rows, counts]),
            self.truncation,
        )
        self.has_failed |= (is_active & ~is_finite).any()
        self.tokens[rows, counts] = tokens
        if self.is_penalized is not None:
            self.is_penalized[rows, tokens] = torch.ones_like(is_active)
        is_appended = is_active & ~self.is_stop_token[tokens]
        counts += is_appended
        self.counts[rows], self.is_active[rows] = counts, is_appended & (counts < self.max_tokens[rows])
        return tokens

    def get_model_inputs(self) -> tuple[Tensor, Tensor]:
        """Returns each row's last token and its position, with shape (row, 1). A finished row has position 0."""
        rows = self.rows
        last_indices = self.counts[rows] - 1
        positions = (self.prompt_lengths[rows] + last_indices) * self.is_active[rows]
        return self.tokens[rows, last_indices][:, None], positions[:, None]

    def read_remaining_counts(self) -> list[int]:
        """Waits for the device, and returns how many more tokens each of `self.rows` may generate."""
        if self.has_failed:
            raise JobError("Cannot generate, since the model's logits are not finite (NaN or infinity).")
        return ((self.max_tokens - self.counts) * self.is_active)[self.rows].tolist()

    def read_completions(self) -> list[Json]:
        columns = self.tokens.cpu().numpy(), self.counts.tolist(), self.max_tokens.tolist()
        return [
            {"tokens": tokens[:count].tolist(), "capped": count == max_count}
            for tokens, count, max_count in zip(*columns, strict=True)
        ]


def select_tokens(
    logits: Tensor,
    penalty: tuple[Tensor, Tensor] | None,
    suppression: tuple[Tensor, Tensor],
    sampling: tuple[Tensor, Tensor] | None,
    truncation: Truncation,
) -> tuple[Tensor, Tensor]:
    """Returns each row's token, and whether its logits are finite. Without `sampling`, every row is greedy."""
    is_stop_token, is_below_min_tokens = suppression
    scores = logits.masked_fill(is_stop_token & is_below_min_tokens[:, None], -torch.inf).float()
    if penalty is not None:
        is_penalized, penalties = penalty[0], penalty[1][:, None]
        scores = torch.where(is_penalized, torch.where(scores < 0, scores * penalties, scores / penalties), scores)
    if sampling is None:
        max_scores, tokens = scores.max(-1)
        return tokens, max_scores.isfinite()
    is_sampled, temperatures, quantiles = sampling[0][:, None] > 0, sampling[0][:, None], sampling[1][:, None]
    temperatures = temperatures.clamp(min=1e-30)
    if truncation.top_k is not None or truncation.top_p < 1:
        # Truncation always keeps a token, so a row whose maximum is not finite still has a NaN afterwards.
        scores = truncate_scores((scores - scores.amax(-1, keepdim=True)) / temperatures, truncation)
        temperatures = torch.ones_like(temperatures)
    if padding := -scores.shape[1] % BLOCK_SIZE:
        scores = pad(scores, (0, padding), value=-torch.inf)
    # Each block is summed relative to its own maximum, so that a compiled kernel reads the logits only once.
    blocks = scores.unflatten(1, (-1, BLOCK_SIZE))
    block_maxima = blocks.amax(-1)
    block_offsets = block_maxima.clamp(min=torch.finfo(torch.float32).min)
    block_sums = ((blocks - block_offsets[..., None]) / temperatures[..., None]).exp().sum(-1)
    max_scores, greedy_block = block_maxima.max(-1, keepdim=True)
    block, quantiles = invert_cdf(block_sums * ((block_maxima - max_scores) / temperatures).exp(), quantiles)
    block = torch.where(is_sampled, block, greedy_block)
    candidates = blocks.gather(1, block[..., None].expand(-1, 1, BLOCK_SIZE))[:, 0]
    best_scores, greedy_index = candidates.max(-1, keepdim=True)
    index, _ = invert_cdf(((candidates - best_scores) / temperatures).exp(), quantiles)
    return (block * BLOCK_SIZE + torch.where(is_sampled, index, greedy_index))[:, 0], max_scores[:, 0].isfinite()


select_tokens_compiled = torch.compile(select_tokens, dynamic=True)


def invert_cdf(weights: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the index at each row's quantile of `weights`, and the quantile within that index's own weight."""
    # A parallel scan is not monotonic after rounding, so indices with zero weight are excluded explicitly.
    cumulative = torch.where(weights > 0, weights.cumsum(-1), -1)
    targets = quantiles * cumulative.amax(-1, keepdim=True)
    indices = (cumulative >= targets).int().argmax(-1, keepdim=True)
    return indices, (1 - (cumulative.gather(1, indices) - targets) / weights.gather(1, indices)).clamp(0, 1)


def truncate_scores(scores: Tensor, truncation: Truncation) -> Tensor:
    """Sets the scores that top-k and then top-p exclude to negative infinity."""
    top_k, top_p = truncation
    if top_k is None:
        return scores if top_p == 1 else TopPLogitsWarper(top_p)(None, scores)
    if top_p == 1:
        return TopKLogitsWarper(top_k)(None, scores)
    candidates, tokens = scores.topk(min(2 * top_k + TIE_MARGIN, scores.shape[1]))
    candidates = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, candidates))
    return torch.full_like(scores, -torch.inf).scatter(1, tokens, candidates)
