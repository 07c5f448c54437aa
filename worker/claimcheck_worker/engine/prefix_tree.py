"""Converts a batch's prefix trees to rows, and packs consecutive rows into one sequence."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..protocol import Batch, JobError

IntArray = NDArray[np.int64]


@dataclass
class Row:
    """A root-to-leaf path. Its first `shared_count` tokens equal those of the previous row."""

    tokens: IntArray
    shared_count: int
    # One (index in the job, position, token) triple for each read that no earlier row contains.
    reads: IntArray

    @property
    def unshared_count(self) -> int:
        return len(self.tokens) - self.shared_count


def build_rows(batch: Batch) -> list[Row]:
    """Returns one row per leaf in depth-first order, so that rows with a common prefix are consecutive."""
    segments = batch["segments"]
    children: list[list[int]] = [[] for _ in range(len(segments) + 1)]  # Index -1 lists the roots.
    for index, segment in enumerate(segments):
        if not -1 <= segment["parent"] < index:
            raise JobError(f"Segment {index} has parent {segment['parent']}, but must come after its parent.")
        children[segment["parent"]].append(index)
    reads_by_segment: list[list[tuple[int, int, int]]] = [[] for _ in segments]
    for index, read in enumerate(batch["reads"]):
        if read["segment"] >= len(segments) or read["offset"] >= len(segments[read["segment"]]["tokens"]):
            raise JobError(f"Read {index} is out of range: segment {read['segment']}, offset {read['offset']}.")
        reads_by_segment[read["segment"]].append((index, read["offset"], read["token"]))

    rows: list[Row] = []
    path: list[int] = []
    reads: list[tuple[int, int, int]] = []
    shared_count = 0
    stack = [(root, 0) for root in reversed(children[-1])]
    while stack:
        segment_index, start = stack.pop()
        shared_count = min(shared_count, start)
        path[start:] = segments[segment_index]["tokens"]
        reads += [(index, start + offset, token) for index, offset, token in reads_by_segment[segment_index]]
        stack += [(child, len(path)) for child in reversed(children[segment_index])]
        if not children[segment_index] and reads:
            rows.append(Row(np.array(path, np.int64), shared_count, np.array(reads, np.int64)))
            shared_count, reads = len(path), []
    return rows


def select_rows(rows: list[Row], indices: list[int]) -> list[Row]:
    """Returns the rows at `indices`. Each `shared_count` becomes the minimum since the previous selected row."""
    return [
        replace(rows[index], shared_count=min(row.shared_count for row in rows[previous_index + 1 : index + 1]))
        for previous_index, index in pairwise([-1, *indices])
    ]


class BatchShape(NamedTuple):
    """The sizes to which a `PackedBatch` is padded, so that one CUDA graph serves many batches."""

    token_count: int
    key_count: int
    row_count: int
    read_count: int
    # An upper bound on the keys of any row, and so on its queries.
    max_row_length: int


def count_packed_tokens(rows: list[Row]) -> int:
    return rows[0].shared_count + sum(row.unshared_count for row in rows)


def compute_padded_shape(batches: list[list[Row]], token_count: int) -> BatchShape:
    """Returns a shape that fits each of `batches`, all of which must have fewer than `token_count` tokens."""
    key_counts = [sum(len(row.tokens) for row in rows) for rows in batches]
    # The padding is one more row, which needs at least as many keys as queries.
    key_count = token_count + max(
        count - count_packed_tokens(rows) for count, rows in zip(key_counts, batches, strict=True)
    )
    return BatchShape(
        token_count,
        key_count,
        row_count=max(map(len, batches)) + 1,
        read_count=max(sum(len(row.reads) for row in rows) for rows in batches),
        max_row_length=max(key_count - min(key_counts), *(len(row.tokens) for rows in batches for row in rows)),
    )


class PackedBatch:
    """Rows concatenated into one sequence without padding, in which each shared token occurs once.

    With `shape`, a last row of padding fills each tensor but `read_ids`. Only FlashAttention supports that.
    """

    def __init__(self, rows: list[Row], device: torch.device, shape: BatchShape | None = None) -> None:
        shared_counts = [0, *(row.shared_count for row in rows[1:])]
        self.query_counts = [
            len(row.tokens) - shared_count for row, shared_count in zip(rows, shared_counts, strict=True)
        ]
        self.key_counts = [len(row.tokens) for row in rows]
        self.max_query_count, self.max_key_count = max(self.query_counts), max(self.key_counts)
        starts = [0, *accumulate(self.query_counts)]
        path = np.empty(0, np.int64)
        tokens, positions, paths, read_positions = [], [], [], []
        for index, (row, shared_count) in enumerate(zip(rows, shared_counts, strict=True)):
            path = np.concatenate([path[:shared_count], np.arange(starts[index], starts[index + 1])])
            tokens.append(row.tokens[shared_count:])
            positions.append(np.arange(shared_count, len(path)))
            paths.append(path)
            read_positions.append(path[row.reads[:, 1]])
        logit_positions, read_logit_indices = np.unique(np.concatenate(read_positions), return_inverse=True)

        self.paths = paths
        key_starts, read_count = [0, *accumulate(self.key_counts)], len(read_logit_indices)
        logit_count = len(logit_positions) if shape is None else shape.read_count
        if shape is None:
            shape = BatchShape(starts[-1], key_starts[-1], len(rows), read_count, self.max_key_count)
        else:
            self.max_query_count = self.max_key_count = shape.max_row_length
        last_token = shape.token_count - 1

        def to_tensor(parts: list[IntArray], size: int, padding: int = 0) -> torch.Tensor:
            return copy_to_device(np.concatenate([*parts, np.full(size - sum(map(len, parts)), padding)]), device)

        self.tokens = to_tensor(tokens, shape.token_count)[None]
        self.positions = to_tensor(positions, shape.token_count)[None]
        # The index in `self.tokens` of every token of every row, shared tokens included.
        self.key_indices = to_tensor(paths, shape.key_count, last_token)
        self.query_starts = to_tensor([np.array(starts)], shape.row_count + 1, shape.token_count).int()
        self.key_starts = to_tensor([np.array(key_starts)], shape.row_count + 1, shape.key_count).int()
        # The distinct indices in `self.tokens` whose logits are needed, and each read's index among those.
        self.logit_positions = to_tensor([logit_positions], logit_count, last_token)
        self.read_logit_indices = to_tensor([read_logit_indices], shape.read_count)
        self.read_tokens = to_tensor([row.reads[:, 2] for row in rows], shape.read_count)
        self.read_ids = to_tensor([row.reads[:, 0] for row in rows], read_count)

    def copy_inputs(self, source: "PackedBatch") -> None:
        """Overwrites the padded tensors with those of `source`, which must have the same `BatchShape`."""
        for name, value in vars(self).items():
            if isinstance(value, torch.Tensor) and name != "read_ids":
                value.copy_(getattr(source, name))


def copy_to_device(array: NDArray[np.generic], device: torch.device) -> torch.Tensor:
    """Copies asynchronously on CUDA, so that the host does not wait for queued kernels."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
