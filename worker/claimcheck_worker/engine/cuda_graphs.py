"""Captures a function as a CUDA graph, since launching small kernels takes longer than running them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch


class GraphCaptureError(RuntimeError):
    """A function that runs eagerly could not be captured, for example because it reads a tensor on the host."""


def capture_graph[T](function: Callable[[], T], pool: Any) -> Callable[[], T]:
    """Returns a function that replays the kernels of `function`, and returns the same output tensors each time.

    `function` must already have run with these shapes, since compilation cannot be captured. Graphs with one
    `pool` share memory, so replaying one may overwrite another's outputs. Unlike `torch.cuda.graph`, this does not
    wait for queued kernels, so the device stays busy during the capture.
    """
    # The allocator cannot release its cached memory during a capture.
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    if free_bytes < total_bytes / 2:
        torch.cuda.empty_cache()
    graph, device = torch.cuda.CUDAGraph(), torch.cuda.current_device()
    with torch.cuda.stream(get_capture_stream(device)):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            try:
                output = function()
            finally:
                graph.capture_end()
        except Exception as error:
            reset_capture_state(device, pool)
            raise GraphCaptureError(str(error.__context__ or error)) from error

    def replay_graph() -> T:
        graph.replay()
        return output

    return replay_graph


@cache
def get_capture_stream(device: int) -> torch.cuda.Stream:
    """One stream for all captures, since cuBLAS allocates a workspace for each stream."""
    return torch.cuda.Stream(device)


def reset_capture_state(device: int, pool: Any) -> None:
    """After an invalidated capture, PyTorch leaves its allocator and its random generator in capture mode."""
    with suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device, pool)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device=device)
    graph.capture_end()
