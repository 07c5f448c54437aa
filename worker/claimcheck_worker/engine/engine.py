"""Runs one job at a time on one device, and keeps the base model loaded between jobs."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from ..protocol import GenerateJob, JobError, Json, ModelRef, ProgressCallback, ScoreJob, TrainJob
from .adapter_loading import apply_adapter, read_adapter
from .checkpoint import has_text_only_class
from .generate import generate_completions
from .memory import release_memory
from .model import Model
from .score import score_batch
from .train import train_adapter

# Part of every cache key. Increment it, with WORKER_NUMERICS in numerics.ts, when a fix changes any result.
NUMERICS = 1


class Engine:
    def __init__(self, device: str, precision: str) -> None:
        # Packed batches vary in size, which would fragment the default CUDA allocator.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        self.device = select_device(device)
        if precision == "auto":
            has_bf16 = self.device.type == "cuda" and torch.cuda.get_device_capability(self.device)[0] >= 8
            precision = "bfloat16" if has_bf16 else "float32"
        self.precision = precision
        self._model: Model | None = None
        gc.freeze()  # Otherwise each full collection traverses every object that PyTorch and transformers import.

    def get_info(self) -> Json:
        """Returns the properties of this engine that can change a result."""
        on_cuda = self.device.type == "cuda"
        return {
            "device": f"cuda ({torch.cuda.get_device_name(self.device)})" if on_cuda else self.device.type,
            "precision": self.precision,
            "versions": {name: version(name) for name in ("torch", "transformers", "peft")},
            "numerics": NUMERICS,
        }

    def score(self, job: ScoreJob, adapter_directory: Path | None, on_progress: ProgressCallback) -> Json:
        with torch.no_grad(), self._load_with_adapter(job["model"], adapter_directory, on_progress) as model:
            return score_batch(model, job, on_progress)

    def generate(self, job: GenerateJob, adapter_directory: Path | None, on_progress: ProgressCallback) -> Json:
        with torch.no_grad(), self._load_with_adapter(job["model"], adapter_directory, on_progress) as model:
            return generate_completions(model, job, on_progress)

    def train(self, job: TrainJob, output_directory: Path, on_progress: ProgressCallback) -> Json:
        return train_adapter(self._load_model(job["model"], on_progress), job, output_directory, on_progress)

    @contextmanager
    def _load_with_adapter(
        self, ref: ModelRef, directory: Path | None, on_progress: ProgressCallback
    ) -> Iterator[Model]:
        if directory is None:
            yield self._load_model(ref, on_progress)
            return
        adapter = read_adapter(directory)
        # The weight names of an adapter trained in a multimodal checkpoint's text-only class match only that class.
        text_only = adapter.has_text_only_names and has_text_only_class(ref["name"], ref["revision"])
        model = self._load_model(ref, on_progress, text_only)
        if adapter.modifies_base:
            self._model = None  # The next job loads the checkpoint again, whether or not this one succeeds.
        with apply_adapter(model, adapter):
            yield model

    def _load_model(self, ref: ModelRef, on_progress: ProgressCallback, text_only: bool = False) -> Model:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)  # The current device is thread-local.
        if self._model is None or (self._model.ref, self._model.text_only) != (ref, text_only):
            on_progress({"phase": "loading"})
            self._model = None
            torch.compiler.reset()
            release_memory()
            self._model = Model(ref, self.device, getattr(torch, self.precision), text_only)
        return self._model


def select_device(name: str) -> torch.device:
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    device = torch.device(next(kind for kind in device_counts if device_counts[kind]) if name == "auto" else name)
    if (device.index or 0) >= device_counts[device.type]:
        raise JobError(
            f"The device {name} is not available: PyTorch finds {device_counts[device.type]} {device.type} devices."
        )
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device
