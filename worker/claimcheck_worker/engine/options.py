"""The optimisations that a job uses, and the fallback from one that fails."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..protocol import JobCancelledError, JobError
from .cuda_graphs import GraphCaptureError


@dataclass
class JobOptions:
    """How one job runs. A fallback changes the options for the rest of that job only."""

    compiled: bool = False
    cuda_graphs: bool = False
    paged_cache: bool = False
    # If true, layers save only their inputs, and are recomputed in the backward pass.
    gradient_checkpointing: bool = False


def run_with_fallback[T](options: JobOptions, function: Callable[[], T]) -> T:
    """Calls `function`, and after each failure disables one of the optimisations in `options` and calls it again.

    Compilers raise many exception types, some only in the backward pass. An error with another cause is raised
    once no optimisation is left.
    """
    while True:
        try:
            return function()
        except (JobError, JobCancelledError):
            raise
        except Exception as error:
            suspects = ["cuda_graphs"] if isinstance(error, GraphCaptureError) else ["compiled", "paged_cache"]
            option = next((name for name in suspects if getattr(options, name)), None)
            if option is None or is_out_of_memory(error):
                raise
            setattr(options, option, False)
            warnings.warn(f"The job continues more slowly with {option}=False, after: {error!r}", stacklevel=1)


def is_out_of_memory(error: Exception) -> bool:
    # Only the CUDA allocator has its own exception type. cuDNN reports a failed allocation as an internal error.
    messages = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "CUDNN_STATUS_INTERNAL_ERROR")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in messages)
