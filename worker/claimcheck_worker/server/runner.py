"""Runs jobs on one engine. Each training job has a directory on disk, so that it is resumed instead of repeated."""

import hashlib
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ..engine import Engine
from ..protocol import Job, Json, TrainJob
from .jobs import JobContext
from .storage import Storage, compute_adapter_digest


class EngineRunner:
    # The engine runs one job at a time. A second job can meanwhile be uploaded, or have its adapters downloaded.
    concurrency = 2

    def __init__(self, device: str, precision: str, storage: Storage) -> None:
        self.engine, self.storage = Engine(device, precision), storage
        self.engine_info = self.engine.get_info()
        self.engine_thread = ThreadPoolExecutor(1)

    def run_job(self, job: Job, context: JobContext) -> Json:
        try:
            return self.dispatch_job(job, context)
        except RuntimeError as error:
            # After a CUDA error, every later job in this process would fail too, so the worker must restart.
            if type(error).__name__ == "AcceleratorError":
                print(error, file=sys.stderr, flush=True)
                os._exit(1)
            raise

    def dispatch_job(self, job: Job, context: JobContext) -> Json:
        if job["kind"] == "score":
            return self.run_on_engine_thread(self.engine.score, job, context.adapter_directory, context)
        if job["kind"] == "generate":
            return self.run_on_engine_thread(self.engine.generate, job, context.adapter_directory, context)
        # The key omits `saveAt`, so that a job resumes from an earlier one that stopped at another step.
        directory = self.storage.get_training_directory(hash_json([self.engine_info, {**job, "saveAt": None}]))
        lock = self.storage.create_lock(directory, 0.5)
        while not lock.is_locked:
            context.report_progress({"phase": "waiting"})
            with suppress(TimeoutError):
                lock.acquire()
        try:
            result = read_saved_result(directory, job["saveAt"]) or self.run_training(job, directory, context)
            for adapter in result["adapters"]:
                self.storage.import_adapter(directory / f"step-{adapter['step']}", adapter["digest"])
        finally:
            lock.release()
        context.cleanup_directory = directory if job["saveAt"][-1] == len(job["steps"]) else None
        return result

    def run_training(self, job: TrainJob, directory: Path, context: JobContext) -> Json:
        directory.mkdir(parents=True, exist_ok=True)
        losses = self.run_on_engine_thread(self.engine.train, job, directory, context)["losses"]
        result = {"losses": losses, "adapters": list_saved_adapters(directory, job["saveAt"])}
        (directory / "result.json").write_text(json.dumps([result, hash_json(result)]))
        return result

    def run_on_engine_thread(
        self, method: Callable[..., Json], job: Job, directory: Path | None, context: JobContext
    ) -> Json:
        def run_unless_cancelled() -> Json:
            context.report_progress({"phase": "queued"})
            return method(job, directory, context.report_progress)

        return self.engine_thread.submit(run_unless_cancelled).result()


def read_saved_result(directory: Path, save_at: list[int]) -> Json | None:
    """Returns the result of an earlier run, or None if it or an adapter in `save_at` is missing or corrupt."""
    with suppress(OSError, ValueError, TypeError):
        result, expected_hash = json.loads((directory / "result.json").read_bytes())
        adapters = list_saved_adapters(directory, save_at)
        if hash_json(result) == expected_hash and all(adapter in result["adapters"] for adapter in adapters):
            return {"losses": result["losses"][: save_at[-1]], "adapters": adapters}
    return None


def list_saved_adapters(directory: Path, steps: list[int]) -> list[Json]:
    return [{"step": step, "digest": compute_adapter_digest(directory / f"step-{step}")} for step in steps]


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
