"""Verifies that the worker's copy of a model directory has the digest that the client sends as `revision`."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

from ..protocol import Job, JobError, Json
from .jobs import JobContext
from .runner import EngineRunner
from .storage import compute_file_digest

# Must match the pattern in harness/models/hub/model.ts.
MODEL_FILE_PATTERN = re.compile(
    r"\.(safetensors|gguf|jinja|index\.json)$"
    r"|^(pytorch_model.*\.bin|(generation_)?config\.json|tokenizer.*|special_tokens_map\.json)$"
)


class VerifyingRunner(EngineRunner):
    """Verifies when a job runs, since hashing can exceed a request's timeout and each node has its own copy."""

    def dispatch_job(self, job: Job, context: JobContext) -> Json:
        directory = Path(job["model"]["name"])
        if directory.is_absolute() and compute_revision(directory) != job["model"]["revision"]:
            raise JobError(
                f"The model directory {directory} contains other files on the worker than on the client. "
                "Copy the directory again, or use a Hub id."
            )
        return super().dispatch_job(job, context)


def compute_revision(directory: Path) -> str:
    digests = []
    for path in sorted(path for path in directory.iterdir() if MODEL_FILE_PATTERN.search(path.name)):
        stat = path.stat()
        digests.append([path.name, compute_cached_digest(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))])
    return hashlib.sha256(json.dumps(digests, ensure_ascii=False, separators=(",", ":")).encode()).hexdigest()


@cache
def compute_cached_digest(path: Path, _stat_key: tuple[int, ...]) -> str:
    """`_stat_key` is part of the cache key, so that a modified file is hashed again."""
    return compute_file_digest(path)
