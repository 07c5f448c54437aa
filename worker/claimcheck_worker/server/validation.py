"""Validates requests against the schema, the size limits and the allowed models, before any tensor work."""

import json
import re
from pathlib import Path

from pydantic import ValidationError

from ..protocol import JOB_VALIDATOR, Batch, Job, Json

MAX_BODY_BYTES, MAX_ADAPTER_BYTES, MAX_CONFIG_BYTES = 256 << 20, 8 << 30, 1 << 20
MAX_QUEUED_JOBS, MAX_QUEUED_BYTES = 1024, 1 << 30
MAX_SEQUENCE_TOKENS, MAX_JOB_TOKENS, MAX_RANK = 1 << 18, 1 << 28, 4096

HUB_ID_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
COMMIT_PATTERN = re.compile("[0-9a-f]{40}")


class RequestError(Exception):
    """Becomes an HTTP response with `status`, and with the message as its body."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def enforce_limit(limit: int, value: int, label: str) -> None:
    if value > limit:
        raise RequestError(413, f"{label} is {value:,}, but the limit is {limit:,}.")


def parse_json_object(text: bytes, label: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, f"{label} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise RequestError(400, f"{label} must be a JSON object, but has type {type(value).__name__}.")
    return value


def parse_job(body: bytes) -> Job:
    try:
        return JOB_VALIDATOR.validate_json(body)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        # The first element of pydantic's location is the job's kind, which is not part of the path.
        path = ".".join(["job", *map(str, first_error["loc"][1:])])
        raise RequestError(400, f"The job is malformed: {path[:200]}: {first_error['msg'][:200]}.") from error


def validate_job(body: bytes, allowed_models: list[str] | str) -> Job:
    """Returns the parsed job, or raises `RequestError`."""
    job = parse_job(body)
    validate_model(job["model"]["name"], job["model"]["revision"], allowed_models)
    if job["kind"] == "generate":
        lengths = [len(prompt["tokens"]) + prompt["maxTokens"] for prompt in job["prompts"]]
    elif job["kind"] == "score":
        lengths = compute_row_lengths(job["batch"])
    else:
        lengths = [length for step in job["steps"] for length in compute_row_lengths(step["batch"])]
    enforce_limit(MAX_SEQUENCE_TOKENS, max(lengths, default=0), "The number of tokens in a sequence")
    enforce_limit(MAX_JOB_TOKENS, sum(lengths), "The number of tokens in the job")
    if job["kind"] == "train":
        enforce_limit(MAX_RANK, job["lora"]["rank"], "job.lora.rank")
        if job["saveAt"] != sorted(set(job["saveAt"])):
            raise RequestError(400, "The job is malformed: the steps in job.saveAt must strictly ascend.")
    return job


def validate_model(name: str, revision: str, allowed_models: list[str] | str) -> None:
    """`allowed_models` is "any", or a list of Hub ids and absolute paths. An empty list allows every Hub id."""
    if allowed_models == "any":
        return
    if HUB_ID_PATTERN.fullmatch(name) and len(name) < 200 and not Path(name).exists():
        is_allowed = (not allowed_models or name in allowed_models) and bool(COMMIT_PATTERN.fullmatch(revision))
    else:
        is_allowed = Path(name).is_absolute() and name in allowed_models
    if not is_allowed:
        raise RequestError(
            403, f"This worker does not serve the model {name[:200]!r}. To allow it, start the worker with --model."
        )


def compute_row_lengths(batch: Batch) -> list[int]:
    """Returns the token count of each root-to-leaf path in the batch's prefix trees."""
    lengths: list[int] = []
    for index, segment in enumerate(batch["segments"]):
        parent = segment["parent"]
        if parent >= index:
            raise RequestError(
                400, f"The job is malformed: segment {index} has parent {parent}, but must come after its parent."
            )
        lengths.append(len(segment["tokens"]) + (lengths[parent] if parent >= 0 else 0))
    parents = {segment["parent"] for segment in batch["segments"]}
    return [length for index, length in enumerate(lengths) if index not in parents]


def validate_adapter_config(text: bytes) -> None:
    """Limits the ranks, by which PEFT allocates memory. The engine rejects options that make PEFT import code."""
    config = parse_json_object(text, "adapter_config.json")
    rank_pattern = config.get("rank_pattern")
    for rank in config.get("r", 8), *(rank_pattern.values() if isinstance(rank_pattern, dict) else []):
        if not isinstance(rank, int):
            raise RequestError(
                400, f"adapter_config.json has a rank of type {type(rank).__name__}. Ranks must be integers."
            )
        enforce_limit(MAX_RANK, rank, "The adapter's rank")
