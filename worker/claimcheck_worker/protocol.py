"""The job types of harness/backend/worker/protocol.ts. A test checks that both give the same JSON Schema."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter

PROTOCOL_VERSION = 2
MAX_SAFE_INTEGER = 2**53 - 1

# Results and progress reports are plain dicts, with the shapes in protocol.ts.
Json = dict[str, Any]
# Receives a progress report, and may raise `JobCancelledError`.
ProgressCallback = Callable[[Json], None]

Index = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)]
PositiveInt = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
Tokens = Annotated[list[Index], Field(min_length=1, fail_fast=True)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class JobError(Exception):
    """An expected job failure. The client receives its message, and no traceback is logged."""


class JobCancelledError(Exception):
    """Raised by a `ProgressCallback` to stop the job."""


class ModelRef(TypedDict):
    name: str
    revision: str


class Segment(TypedDict):
    parent: Annotated[int, Field(ge=-1, le=MAX_SAFE_INTEGER)]
    tokens: Tokens


class Read(TypedDict):
    segment: Index
    offset: Index
    token: Index


class Batch(TypedDict):
    segments: Annotated[list[Segment], Field(fail_fast=True)]
    reads: Annotated[list[Read], Field(fail_fast=True)]


class ScoreJob(TypedDict):
    kind: Literal["score"]
    model: ModelRef
    adapter: Digest | None
    batch: Batch
    endOfTurn: Index
    temperature: PositiveFloat


class Prompt(TypedDict):
    tokens: Tokens
    maxTokens: PositiveInt
    minTokens: Index
    temperature: NonNegativeFloat
    seed: Index
    topP: NotRequired[Annotated[float, Field(gt=0, le=1)]]
    topK: NotRequired[PositiveInt]
    repetitionPenalty: NotRequired[PositiveFloat]


class GenerateJob(TypedDict):
    kind: Literal["generate"]
    model: ModelRef
    adapter: Digest | None
    prompts: Annotated[list[Prompt], Field(fail_fast=True)]
    stop: Annotated[list[Index], Field(fail_fast=True)]


class LoraSettings(TypedDict):
    rank: PositiveInt
    alpha: PositiveFloat
    rsLora: bool
    dropout: Annotated[float, Field(ge=0, lt=1)]
    modules: Annotated[list[str], Field(min_length=1, fail_fast=True)] | Literal["all-linear"]


class AdamWSettings(TypedDict):
    betas: tuple[float, float]
    epsilon: PositiveFloat
    weightDecay: NonNegativeFloat
    maxGradNorm: PositiveFloat


class Step(TypedDict):
    learningRate: NonNegativeFloat
    batch: Batch
    weights: Annotated[list[float], Field(fail_fast=True)]


class TrainJob(TypedDict):
    kind: Literal["train"]
    model: ModelRef
    seed: Index
    lora: LoraSettings
    adamW: AdamWSettings
    steps: Annotated[list[Step], Field(fail_fast=True)]
    saveAt: Annotated[list[PositiveInt], Field(min_length=1, fail_fast=True)]


Job = ScoreJob | GenerateJob | TrainJob

# Lists set `fail_fast`, since an error object for each of a job's millions of items would exhaust memory.
JOB_VALIDATOR: TypeAdapter[Job] = TypeAdapter(
    Annotated[Job, Field(discriminator="kind")],
    config=ConfigDict(strict=True, extra="forbid", allow_inf_nan=False),
)


def get_adapter_digest(job: Job) -> str | None:
    return None if job["kind"] == "train" else job["adapter"]
