"""Data parallelism across CPU cores: each thread runs its own shard of the rows.

This is faster than intra-op parallelism, in which the cores synchronise after every small operation.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random
from statistics import median

import torch

from .prefix_tree import Row, select_rows

# The approximate overhead factor of intra-op parallelism on two cores. Sharding must not exceed it.
MAX_IMBALANCE = 1.15
# Each shard reads all the weights, which is too costly for fewer tokens than this.
MIN_SHARD_TOKENS = 200
# One greedy partition of a few rows is seldom balanced, so it is retried until this many rows have been assigned.
PARTITION_ROW_BUDGET = 500


def split_into_shards(rows: list[Row], max_shard_count: float) -> list[list[Row]]:
    """Returns as many shards as can be balanced across the cores. Each shard computes its own copy of a prefix."""
    core_count, token_counts = torch.get_num_threads(), [row.unshared_count for row in rows]

    def compute_max_load(shards: list[list[Row]]) -> int:
        return max(sum(row.unshared_count for row in shard) for shard in shards)

    for shard_count in range(int(min(core_count, max_shard_count, sum(token_counts) / MIN_SHARD_TOKENS)), 1, -1):
        # A contiguous partition shares more prefixes, and a greedy partition is better balanced.
        greedy_partitions = (
            partition_greedily(rows, shard_count, seed) for seed in range(1 + PARTITION_ROW_BUDGET // len(rows))
        )
        partitions = partition_contiguously(range(len(rows)), token_counts, shard_count), *greedy_partitions
        shards = min(
            ([select_rows(rows, indices) for indices in partition if indices] for partition in partitions),
            key=compute_max_load,
        )
        if compute_max_load(shards) / (core_count // shard_count) <= MAX_IMBALANCE * sum(token_counts) / core_count:
            return shards
    return [rows]


def partition_contiguously[T](items: Sequence[T], costs: Sequence[float], part_count: int) -> list[list[T]]:
    """Splits `items`, in order, into at most `part_count` parts of about equal cost."""
    total_cost, cumulative_cost = sum(costs), 0.0
    parts: dict[float, list[T]] = {}
    for item, cost in zip(items, costs, strict=True):
        parts.setdefault((cumulative_cost + cost / 2) * part_count // total_cost, []).append(item)
        cumulative_cost += cost
    return list(parts.values())


def partition_greedily(rows: list[Row], shard_count: int, seed: int) -> list[list[int]]:
    """Assigns each group of rows to the least-loaded of `shard_count` shards, and returns the row indices.

    A row whose shared prefix is longer than the median is in the same group as the previous row.
    """
    median_shared_count = median(row.shared_count for row in rows)
    group_starts = [index for index, row in enumerate(rows) if row.shared_count <= median_shared_count]
    groups = [range(*bounds) for bounds in pairwise([*group_starts, len(rows)])]

    def count_tokens(indices: Sequence[int]) -> int:
        return sum(rows[index].unshared_count for index in indices)

    shards: list[list[int]] = [[] for _ in range(shard_count)]
    loads = [0] * shard_count
    # Seed 0 assigns the largest group first. Any other seed shuffles the groups.
    for group in (
        Random(seed).sample(groups, len(groups)) if seed else sorted(groups, key=count_tokens, reverse=True)
    ):
        shard_index = loads.index(min(loads))
        shards[shard_index] += group
        loads[shard_index] += count_tokens(group)
    return [sorted(shard) for shard in shards]


def run_in_threads[T, U](function: Callable[[T], U], shards: list[T]) -> list[U]:
    """Calls `function` on each shard concurrently, and divides the cores equally among the threads."""
    if len(shards) <= 1:
        return [function(shard) for shard in shards]
    core_count = torch.get_num_threads()
    # A new thread inherits this thread count, but not the gradient mode.
    torch.set_num_threads(core_count // len(shards))
    try:
        with ThreadPoolExecutor(len(shards), "shard", torch.set_grad_enabled, (torch.is_grad_enabled(),)) as pool:
            return list(pool.map(function, shards))
    finally:
        torch.set_num_threads(core_count)
