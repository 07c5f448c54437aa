"""Runs jobs on a Ray cluster, with one engine per GPU.

Ray schedules and restarts the actors. Adapters are sent through Ray, so nodes need no shared file system.
"""

import os
import queue
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

# Ray reads this variable on import. Without it, Ray finds its own address by connecting to a public DNS server.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
from ray.exceptions import ObjectLostError, RayActorError, RayTaskError

from ..protocol import Job, JobError, Json, get_adapter_digest
from .jobs import JobContext
from .model_revision import VerifyingRunner
from .storage import ADAPTER_FILES, Storage

MAX_ATTEMPTS = 3
OUTAGE_TIMEOUT_SECONDS = 10 * 60
PACKAGE_DIRECTORY = Path(__file__).parents[1]


def read_adapter(storage: Storage, digest: str) -> list[bytes]:
    return [(storage.adapter_cache / digest / name).read_bytes() for name in ADAPTER_FILES]


def write_adapter(storage: Storage, digest: str, files: list[bytes]) -> None:
    with storage.create_staging_directory() as staging_directory:
        for name, contents in zip(ADAPTER_FILES, files, strict=True):
            (staging_directory / name).write_bytes(contents)
        storage.commit_adapter(staging_directory, digest)


class EngineActor:
    """Runs on a cluster node. `poll_progress` is called concurrently with `run_job`."""

    def __init__(self, device: str, precision: str, home_directory: str) -> None:
        self.storage = Storage(Path(home_directory))
        self.runner = VerifyingRunner(device, precision, self.storage)
        self.context = JobContext(None)
        # After a network failure, a job that the client considers lost may still be running on this actor.
        self.job_lock = threading.Lock()

    def get_engine_info(self) -> Json:
        return self.runner.engine_info

    def prepare_job(self, digest: str | None) -> bool:
        """Cancels any earlier job, and returns whether the adapter `digest` must be sent."""
        self.storage.delete_expired([digest] if digest else [])
        self.context.cancelled = True
        return bool(digest and not self.storage.find_adapter(digest))

    def run_job(self, job: Job, adapter_files: list[bytes] | None) -> tuple[Json, dict[str, list[bytes]]]:
        """Returns the result, and the files of each trained adapter by digest."""
        digest = get_adapter_digest(job)
        if digest and adapter_files:
            write_adapter(self.storage, digest, adapter_files)
        with self.job_lock:
            context = self.context = JobContext(self.storage.adapter_cache / digest if digest else None)
            result = self.runner.run_job(job, context)
        trained_adapters = {
            adapter["digest"]: read_adapter(self.storage, adapter["digest"])
            for adapter in result.get("adapters", [])
        }
        if context.cleanup_directory:
            self.storage.schedule_deletion(context.cleanup_directory)
        return result, trained_adapters

    def poll_progress(self, cancelled: bool) -> Json:
        """Forwards the cancellation flag to the running job, and returns that job's progress."""
        self.context.cancelled = cancelled
        return self.context.progress


class RayCluster:
    def __init__(self, settings: Json, storage: Storage) -> None:
        self.storage = storage
        ray.init(settings["ray"], runtime_env={"py_modules": [str(PACKAGE_DIRECTORY)]})
        device, resource = ("cpu", "CPU") if settings["device"] == "cpu" else ("cuda", "GPU")
        self.concurrency = int(ray.cluster_resources().get(resource, 0))
        if not self.concurrency:
            raise JobError(
                f"The Ray cluster at {settings['ray']} has no {resource}. To run on CPUs, pass --device cpu."
            )
        resources = {"num_cpus": int(device == "cpu"), "num_gpus": int(device == "cuda")}
        actor_class = ray.remote(max_restarts=-1, max_concurrency=2, **resources)(EngineActor)
        actors = [
            actor_class.remote(device, settings["precision"], settings["home"]) for _ in range(self.concurrency)
        ]
        self.engine_info, *other_infos = ray.get([actor.get_engine_info.remote() for actor in actors], timeout=540)
        if mismatches := [info for info in other_infos if info != self.engine_info]:
            raise JobError(
                f"The Ray workers have different engines, so their results would differ: {self.engine_info} and "
                f"{mismatches[0]}. Use the same device and package versions on every node."
            )
        self.idle_actors: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.unavailable_since: dict[Any, float] = {}
        for actor in actors:
            self.idle_actors.put(actor)

    def run_job(self, job: Job, context: JobContext) -> Json:
        # Ray's own retry would wait for the same actor, whose node may never restart.
        for _ in range(MAX_ATTEMPTS):
            actor = self.acquire_actor(context)
            try:
                return self.run_on_actor(actor, job, context)
            except RayTaskError as error:
                raise error.cause from None
            except (RayActorError, ObjectLostError) as error:
                last_error = str(error)
                self.unavailable_since[actor] = time.monotonic()
            finally:
                self.release_actor(actor)
        raise JobError(f"The job's Ray worker failed in all {MAX_ATTEMPTS} attempts. Last error: {last_error}")

    def release_actor(self, actor: Any) -> None:
        """Returns `actor` to the idle queue once it responds, which may be after a restart on another node."""

        def handle_response(response: Future[Json]) -> None:
            if not response.exception() and response.result() == self.engine_info:
                self.unavailable_since.pop(actor, None)
                self.idle_actors.put(actor)
            else:
                self.unavailable_since.setdefault(actor, time.monotonic())

        actor.get_engine_info.options(max_task_retries=-1).remote().future().add_done_callback(handle_response)

    def acquire_actor(self, context: JobContext) -> Any:
        """Blocks until an actor is idle."""
        while True:
            context.report_progress({"phase": "queued"})
            with suppress(queue.Empty):
                return self.idle_actors.get(timeout=0.5)
            failed_at = list(self.unavailable_since.values())
            if len(failed_at) == self.concurrency and time.monotonic() - max(failed_at) > OUTAGE_TIMEOUT_SECONDS:
                raise JobError(
                    f"All {self.concurrency} Ray workers have been unavailable for {OUTAGE_TIMEOUT_SECONDS} s. "
                    "Check the nodes with `ray status`."
                )

    def run_on_actor(self, actor: Any, job: Job, context: JobContext) -> Json:
        digest = get_adapter_digest(job)
        needs_adapter = ray.get(actor.prepare_job.remote(digest))
        adapter_files = read_adapter(self.storage, digest) if digest and needs_adapter else None
        result_ref = actor.run_job.remote(job, adapter_files)
        while not ray.wait([result_ref], timeout=0.5)[0]:
            context.progress = ray.get(actor.poll_progress.remote(context.cancelled))
        result, trained_adapters = ray.get(result_ref)
        for digest, files in trained_adapters.items():
            write_adapter(self.storage, digest, files)
        return dict(result)
