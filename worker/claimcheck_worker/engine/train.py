"""Trains a LoRA with AdamW. The job specifies the batch and the learning rate of every step."""

import math
import os
import time
from collections.abc import Iterable
from functools import partial, reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..protocol import JobError, Json, ProgressCallback, TrainJob
from .adapters import initialize_adapter
from .cpu_shards import run_in_threads
from .gradients import LossAndGradients, StepGraphs, compute_gradients
from .linear import optimize_lora_layers
from .memory import MemoryBudget
from .model import Model
from .prefix_tree import Row, build_rows, copy_to_device
from .training_state import CheckpointWriter, restore_state

CHECKPOINT_INTERVAL_SECONDS = float(os.environ.get("CLAIMCHECK_CHECKPOINT_SECONDS") or 60)
SYNC_INTERVAL_STEPS = 8


def train_adapter(model: Model, job: TrainJob, output_directory: Path, on_progress: ProgressCallback) -> Json:
    steps, last_step, adam = job["steps"], max(job["saveAt"]), job["adamW"]
    if last_step > len(steps):
        raise JobError(f"job.saveAt contains step {last_step}, but the job has only {len(steps)} steps.")
    if any(not step["weights"] or len(step["weights"]) != len(step["batch"]["reads"]) for step in steps):
        raise JobError("In each of job.steps, batch.reads must be non-empty and have the same length as weights.")
    rows_by_step = [build_rows(step["batch"]) for step in steps]
    has_dropout = job["lora"]["dropout"] > 0
    options = model.prepare_job([row for rows in rows_by_step for row in rows], has_dropout)

    with (
        initialize_adapter(model, job["lora"], job["seed"]) as peft_model,
        CheckpointWriter(output_directory) as writer,
    ):
        weights = [weight for weight in peft_model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(
            weights,
            betas=adam["betas"],
            eps=adam["epsilon"],
            weight_decay=adam["weightDecay"],
            fused=True,
        )
        budget = MemoryBudget(model, options, training=True)
        losses = restore_state(output_directory, optimizer, job["saveAt"])
        sync_weights = optimize_lora_layers(peft_model)
        graphs = StepGraphs(budget, rows_by_step, weights)
        saved_at = time.monotonic()
        pending_metrics: list[Tensor] = []

        def report_progress() -> None:
            latest_loss = {"loss": losses[-1]} if losses else {}
            on_progress({"phase": "training", "done": len(losses), "total": last_step} | latest_loss)

        def run_forward_backward(step: int) -> Tensor:
            """Sets each weight's `grad`, and returns the loss."""
            optimizer.zero_grad()
            # Dropout depends only on the seed and the step, so a resumed run samples the same masks.
            torch.manual_seed((job["seed"] * 1_000_003 + step + 1) % 2**63)
            loss_weights = copy_to_device(np.array(steps[step]["weights"], np.float32), model.device)

            def run_micro_batch(rows: list[Row]) -> LossAndGradients:
                report_progress()
                batch = model.create_batch(rows)
                return compute_gradients(model, options, batch, loss_weights[batch.read_ids], weights)

            def run_shard(micro_batches: list[list[Row]]) -> LossAndGradients:
                return sum_gradients(map(run_micro_batch, micro_batches))

            if budget.oom_count or not options.cuda_graphs:
                graphs.release()
            if step in graphs.shapes:
                report_progress()
                loss, *gradients = graphs.run_step(step, rows_by_step[step], loss_weights)
            else:
                shards = budget.split_rows(rows_by_step[step], has_dropout)
                loss, *gradients = sum_gradients(run_in_threads(run_shard, shards))
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            assert loss is not None
            return loss

        if len(losses) in job["saveAt"]:
            writer.save_adapter(peft_model, job["model"], len(losses))
        for step in range(len(losses), last_step):
            loss = budget.run_with_retries(partial(run_forward_backward, step))
            gradient_norm = torch.nn.utils.clip_grad_norm_(weights, adam["maxGradNorm"])
            optimizer.param_groups[0]["lr"] = steps[step]["learningRate"]
            optimizer.step()
            sync_weights()
            weight_norm = torch.nn.utils.get_total_norm([weight.detach() for weight in weights])
            pending_metrics.append(torch.stack([loss, gradient_norm, weight_norm]))
            is_save_step = step + 1 in job["saveAt"]
            # Reading a value synchronises with the GPU, which is then idle until the next step's kernels launch.
            if loss.is_cuda and not is_save_step and len(pending_metrics) < SYNC_INTERVAL_STEPS:
                continue
            while pending_metrics:
                losses.append(read_finite_loss(pending_metrics.pop(0), len(losses) + 1))
            if is_save_step:
                writer.save_adapter(peft_model, job["model"], step + 1)
            is_checkpoint_due = time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS
            if step + 1 < len(steps) and (step + 1 == last_step or is_checkpoint_due):
                writer.save_state(optimizer, losses)
                saved_at = time.monotonic()
        writer.flush()
        report_progress()
    return {"losses": losses}


def sum_gradients(parts: Iterable[LossAndGradients]) -> LossAndGradients:
    """Sums in a deterministic order, which calling `backward` from several threads would not."""

    def add_gradients(total: LossAndGradients, part: LossAndGradients) -> LossAndGradients:
        return [b if a is None else a if b is None else a.add_(b) for a, b in zip(total, part, strict=True)]

    return reduce(add_gradients, parts)


def read_finite_loss(metrics: Tensor, step: int) -> float:
    """Returns the loss in `metrics`, or raises `JobError` if any of the metrics is not finite."""
    loss, gradient_norm, weight_norm = metrics.tolist()
    if not math.isfinite(loss + gradient_norm + weight_norm):
        values = f"loss {loss:.4g}, gradient norm {gradient_norm:.4g}, weight norm {weight_norm:.4g}"
        raise JobError(f"Training diverged at step {step} ({values}). Lower the learning rate.")
    return loss
