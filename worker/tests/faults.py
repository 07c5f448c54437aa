"""Runs the engine with injected faults that a client cannot trigger. Jobs have the shapes in protocol.ts."""

from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from claimcheck_worker.engine import Engine
from claimcheck_worker.engine.model import Model
from claimcheck_worker.protocol import JobCancelledError, JobError

engine = Engine("cpu", "float32")


def run_job(job, directory, on_progress=lambda _: None):
    if job["kind"] == "train":
        return engine.train(job, Path(directory), on_progress)
    return getattr(engine, job["kind"])(job, None, on_progress)


def train_sequentially(precision, jobs, directories):
    """Runs `jobs` in order on a new engine."""
    new_engine = Engine("cpu", precision)
    for job, directory in zip(jobs, directories, strict=True):
        new_engine.train(job, Path(directory), lambda _: None)


def run_with_memory_limit(job, directory, max_tokens, requires_checkpointing=False):
    """A micro-batch of more than `max_tokens` accumulates a stale gradient, then raises an out-of-memory error."""
    original_compute_logits, failed_batches = Model.compute_logits, []

    def compute_logits(model, batch, options, *args):
        result = original_compute_logits(model, batch, options, *args)
        if batch.tokens.shape[1] > max_tokens or (requires_checkpointing and not options.gradient_checkpointing):
            if result.requires_grad:
                result.sum().backward()
            failed_batches.append(batch)
            raise torch.OutOfMemoryError
        return result

    with patch.object(Model, "compute_logits", compute_logits):
        try:
            return run_job(job, directory) | {"failureCount": len(failed_batches)}
        except JobError as error:
            return {"errorMessage": str(error)}


def train_with_checkpoints(job, directory, cancel_step=None):
    """Saves the state after every step, and cancels at `cancel_step`. Returns the result and the starting step."""
    steps = []

    def record_progress(progress):
        if progress["phase"] == "training":
            steps.append(progress["done"])
            if progress["done"] == cancel_step:
                raise JobCancelledError

    result = {}
    with patch("claimcheck_worker.engine.train.CHECKPOINT_INTERVAL_SECONDS", -1), suppress(JobCancelledError):
        result = run_job(job, directory, record_progress)
    return result | {"startStep": steps[0]}
