"""Writes a training job's adapters and resumable state to its output directory, and restores that state."""

import shutil
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..protocol import ModelRef
from .adapters import write_adapter

STATE_FILE = "state.safetensors"
OPTIMIZER_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


class CheckpointWriter(ThreadPoolExecutor):
    """Writes the state in a background thread, since that takes over 1 s for a 7B model."""

    def __init__(self, directory: Path) -> None:
        super().__init__(1)
        self.directory = directory
        self.pending_write: Future[None] | None = None

    def flush(self) -> None:
        if self.pending_write:
            self.pending_write.result()

    def save_adapter(self, peft_model: Any, ref: ModelRef, step: int) -> None:
        self.flush()
        staging_directory, step_directory = self.directory / "draft", self.directory / f"step-{step}"
        staging_directory.mkdir(parents=True, exist_ok=True)
        write_adapter(peft_model, ref, staging_directory)
        shutil.rmtree(step_directory, ignore_errors=True)
        staging_directory.rename(step_directory)

    def save_state(self, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
        self.flush()
        state = {"losses": torch.tensor(losses, dtype=torch.float64)}
        for index, weight in enumerate(optimizer.param_groups[0]["params"]):
            tensors = {"weight": weight.detach()} | optimizer.state[weight]
            state |= {f"{index}.{name}": tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
        self.pending_write = self.submit(write_state, self.directory, state)


def write_state(directory: Path, state: dict[str, Tensor]) -> None:
    for step_directory in directory.glob("step-*"):
        state[step_directory.name] = compute_directory_checksum(step_directory)
    directory.mkdir(parents=True, exist_ok=True)
    save_file(state | {"checksum": compute_state_checksum(state)}, directory / f"{STATE_FILE}.draft")
    (directory / f"{STATE_FILE}.draft").replace(directory / STATE_FILE)


def restore_state(directory: Path, optimizer: torch.optim.Optimizer, save_at: list[int]) -> list[float]:
    """Restores the weights and the optimizer, and returns the loss of each completed step.

    Restores nothing and returns an empty list if the state is missing, corrupt or past the last step in `save_at`,
    or if the adapter of an earlier step in `save_at` is missing or corrupt.
    """
    try:
        state = load_file(directory / STATE_FILE)
        if not state.pop("checksum").equal(compute_state_checksum(state)):
            return []
        losses = state["losses"].tolist()
        earlier_adapters = [f"step-{step}" for step in save_at if step < len(losses)]
        if len(losses) > max(save_at) or not all(
            state[name].equal(compute_directory_checksum(directory / name)) for name in earlier_adapters
        ):
            return []
    except (OSError, KeyError, SafetensorError):
        return []
    optimizer_state = optimizer.state_dict()
    for index, weight in enumerate(optimizer.param_groups[0]["params"]):
        weight.detach().copy_(state[f"{index}.weight"])
        if f"{index}.step" in state:
            optimizer_state["state"][index] = {
                name: state[f"{index}.{name}"].clone() for name in OPTIMIZER_STATE_KEYS
            }
    optimizer.load_state_dict(optimizer_state)
    return losses


def compute_state_checksum(state: dict[str, Tensor]) -> Tensor:
    crc = 0
    for name in sorted(state):
        crc = zlib.crc32(state[name].numpy().data, zlib.crc32(f"{name}{state[name].shape}".encode(), crc))
    return torch.tensor(crc)


def compute_directory_checksum(directory: Path) -> Tensor:
    return torch.tensor([zlib.crc32(file.read_bytes()) for file in sorted(directory.iterdir())], dtype=torch.int64)
