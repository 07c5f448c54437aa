"""A first-in, first-out job queue that keeps each job's progress and result by id."""

import asyncio
import json
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..protocol import Job, JobCancelledError, JobError, Json

RESULT_TTL_SECONDS = 10 * 60
DISK_FULL_MESSAGE = "The worker's disk is full. Free some space and run again. Completed work will be reused."


@dataclass
class JobContext:
    """The state that the queue shares with the thread that runs a job."""

    adapter_directory: Path | None
    body_bytes: int = 0
    progress: Json = field(default_factory=lambda: {"phase": "queued"})
    cancelled: bool = False
    failed: bool = False
    # A training directory that can be deleted once the client has downloaded the result.
    cleanup_directory: Path | None = None

    def report_progress(self, progress: Json) -> None:
        if self.cancelled:
            raise JobCancelledError
        self.progress = progress


class JobRunner(Protocol):
    engine_info: Json
    concurrency: int

    def run_job(self, job: Job, context: JobContext) -> Json: ...


class JobQueue:
    def __init__(self, runner: JobRunner) -> None:
        self.runner = runner
        self.thread_pool = ThreadPoolExecutor(runner.concurrency)
        self.contexts: dict[str, JobContext] = {}
        # Each future resolves to the job's final state as JSON.
        self.futures: dict[str, asyncio.Future[str]] = {}
        self.finished_at: dict[str, float] = {}

    def has_job(self, job_id: str) -> bool:
        """Returns false for a failed job, so that it can be submitted again."""
        return job_id in self.contexts and not self.contexts[job_id].failed

    def list_pending(self) -> list[JobContext]:
        return [context for job_id, context in self.contexts.items() if not self.futures[job_id].done()]

    def submit_job(self, job_id: str, job: Job, context: JobContext) -> None:
        if not self.has_job(job_id):
            self.delete_job(job_id)
            self.contexts[job_id] = context
            self.futures[job_id] = asyncio.wrap_future(self.thread_pool.submit(self.run_job, job, context))

    async def poll_state(self, job_id: str) -> str | None:
        """Waits up to 0.5 s for the job to finish. Returns its state as JSON, or None if unknown or cancelled."""
        if job_id not in self.contexts:
            return None
        context, future = self.contexts[job_id], self.futures[job_id]
        await asyncio.wait([future], timeout=0.5)
        if context.cancelled:
            return None
        return future.result() if future.done() else json.dumps({"state": "pending", "progress": context.progress})

    def delete_job(self, job_id: str) -> Path | None:
        """Removes a job, and cancels it if it is pending. Returns the `cleanup_directory` of a finished job."""
        if job_id not in self.contexts:
            return None
        context, future = self.contexts.pop(job_id), self.futures.pop(job_id)
        self.finished_at.pop(job_id, None)
        context.cancelled = future.cancel()
        return None if context.cancelled else context.cleanup_directory

    def delete_expired(self) -> None:
        for job_id, future in list(self.futures.items()):
            now = time.time()
            if future.done() and now - self.finished_at.setdefault(job_id, now) > RESULT_TTL_SECONDS:
                self.delete_job(job_id)

    def run_job(self, job: Job, context: JobContext) -> str:
        try:
            result = self.runner.run_job(job, context)
            return json.dumps({"state": "done", "engine": self.runner.engine_info, "result": result})
        except Exception as error:
            context.failed = True
            return json.dumps({"state": "failed", "error": describe_error(error)})


def describe_error(error: Exception) -> str:
    """Returns the message for the client, and logs the traceback of an unexpected error."""
    # Matches the text, since safetensors reports a full disk with its own exception type instead of `OSError`.
    if any(text in str(error) for text in ("No space left on device", "Disk quota exceeded")):
        return DISK_FULL_MESSAGE
    if isinstance(error, JobError | JobCancelledError):
        return str(error)
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}"
