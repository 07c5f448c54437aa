"""Computes teacher-forced log-probabilities."""

import math

import numpy as np

from ..protocol import Json, ProgressCallback, ScoreJob
from .cpu_shards import run_in_threads
from .memory import MemoryBudget
from .model import Model
from .options import JobOptions
from .prefix_tree import Row, build_rows, select_rows

TOP_TOKEN_COUNT = 5


def score_batch(model: Model, job: ScoreJob, on_progress: ProgressCallback) -> Json:
    rows = build_rows(job["batch"])
    model.validate_tokens([np.array([job["endOfTurn"]])], 0)
    options = model.prepare_job(rows)
    budget = MemoryBudget(model, options)
    reads: dict[int, Json] = {}

    def score_shard(micro_batches: list[list[Row]]) -> None:
        for micro_batch in micro_batches:
            on_progress({"phase": "scoring", "done": len(reads), "total": len(job["batch"]["reads"])})
            reads.update(score_rows(model, options, micro_batch, job))

    def score_remaining_rows() -> None:
        remaining_rows = select_rows(
            rows, [index for index, row in enumerate(rows) if row.reads[0, 0] not in reads]
        )
        run_in_threads(score_shard, budget.split_rows(remaining_rows))

    budget.run_with_retries(score_remaining_rows)
    return {"reads": [reads[index] for index in range(len(reads))]}


def score_rows(model: Model, options: JobOptions, rows: list[Row], job: ScoreJob) -> dict[int, Json]:
    """Runs one forward pass, and returns the result of each read by its index in the job."""
    batch = model.create_batch(rows)
    log_probs = (model.compute_logits(batch, options).float() / job["temperature"]).log_softmax(-1)
    logit_indices, top = batch.read_logit_indices, log_probs.topk(min(TOP_TOKEN_COUNT, log_probs.shape[1]))
    columns = (
        log_probs[logit_indices, batch.read_tokens],
        log_probs[logit_indices, job["endOfTurn"]],
        top.indices[logit_indices],
        top.values[logit_indices],
    )
    return {
        index: {
            "logProb": to_json_number(log_prob),
            "endOfTurnLogProb": to_json_number(end_log_prob),
            "top": [
                {"token": token, "logProb": to_json_number(value)}
                for token, value in zip(top_tokens, top_values, strict=True)
            ],
        }
        for index, log_prob, end_log_prob, top_tokens, top_values in zip(
            *(column.tolist() for column in (batch.read_ids, *columns)), strict=True
        )
    }


def to_json_number(number: float) -> float | None:
    """Returns None for NaN and infinity, which JSON cannot represent."""
    return number if math.isfinite(number) else None
