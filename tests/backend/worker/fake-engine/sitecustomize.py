"""Replaces the engine with a fake, so that the server can be tested without PyTorch.

A training step sleeps for `learningRate` seconds. Certain model names inject a fault.
"""

import json
import os
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def log_event(event):
    with open(os.environ["FAKE_ENGINE_LOG"], "a") as log:
        log.write(json.dumps({"event": event, "pid": os.getpid(), "at": time.time()}) + "\n")


class AcceleratorError(RuntimeError):
    """Has the class name that PyTorch uses for CUDA errors."""


class FakeEngine:
    def __init__(self, device, precision):
        self.precision = precision
        if concurrency := int(os.environ.get("FAKE_ENGINE_SLOTS", 0)):
            # Simulates `concurrency` devices, each of which runs one job.
            runner = sys.modules["claimcheck_worker.server.runner"]
            runner.EngineRunner.concurrency = concurrency
            runner.ThreadPoolExecutor = lambda _: ThreadPoolExecutor(concurrency)
        log_event("start")

    def get_info(self):
        return {"device": "fake", "precision": self.precision, "versions": {}, "numerics": 1}

    def start_job(self, job):
        from claimcheck_worker.protocol import JobError

        log_event(job["kind"])
        if job["model"]["name"] == "reject":
            raise JobError("Simulated job error.")
        if job["model"]["name"] == "crash":
            raise AcceleratorError("simulated CUDA error")

    def score(self, job, adapter_directory, on_progress):
        """Returns -(token id + adapter size in bytes) as each log-probability, or None for token 0."""
        self.start_job(job)
        size = (adapter_directory / "adapter_model.safetensors").stat().st_size if adapter_directory else 0
        values = [-read["token"] - size if read["token"] else None for read in job["batch"]["reads"]]
        top = [{"token": 1, "logProb": -1}, {"token": 10**6, "logProb": None if None in values else -2}]
        return {"reads": [{"logProb": value, "endOfTurnLogProb": value, "top": top} for value in values]}

    def generate(self, job, adapter_directory, on_progress):
        self.start_job(job)
        return {"completions": [{"tokens": prompt["tokens"], "capped": False} for prompt in job["prompts"]]}

    def train(self, job, output_directory, on_progress):
        self.start_job(job)
        last_step = job["saveAt"][-1]
        for done, step in enumerate(job["steps"][:last_step]):
            on_progress({"phase": "training", "done": done, "total": last_step, "loss": 1})
            time.sleep(step["learningRate"])
        for step in job["saveAt"]:
            (step_directory := output_directory / f"step-{step}").mkdir(exist_ok=True)
            (step_directory / "adapter_config.json").write_text('{"peft_type": "LORA"}')
            # Every write to /dev/full fails as it does on a full disk.
            weights_path = (
                "/dev/full" if job["model"]["name"] == "full" else step_directory / "adapter_model.safetensors"
            )
            Path(weights_path).write_text(f"seed {job['seed']}, step {step}")
        log_event("trained")
        return {"losses": [1] * last_step}


engine = sys.modules["claimcheck_worker.engine"] = types.ModuleType("claimcheck_worker.engine")
engine.Engine = FakeEngine
