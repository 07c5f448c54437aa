"""Sends the real worker's events to the fault-injection suite, without changing any result."""

import asyncio
import contextlib
import json
import os
import socket

connection = socket.create_connection(("127.0.0.1", int(os.environ.pop("OBSERVER_PORT"))))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
del os.environ["PYTHONPATH"]  # So that the worker's subprocesses do not load this file.


def send_event(event: str, **fields: object) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps({"event": event, "pid": os.getpid()} | fields).encode() + b"\n")


def install_hooks() -> None:
    from claimcheck_worker.engine import Engine, training_state
    from claimcheck_worker.server.runner import EngineRunner, hash_json

    train, run_training, write_state = Engine.train, EngineRunner.run_training, training_state.write_state

    def train_and_report(self, job, directory, on_progress):
        def forward_progress(progress):
            on_progress(progress)
            if progress["phase"] == "training":
                send_event("step", id=directory.name, done=progress["done"])

        return train(self, job, directory, forward_progress)

    def run_training_and_report(self, job, directory, context):
        result = run_training(self, job, directory, context)
        send_event("trained", id=directory.name, done=len(result["losses"]))
        return result

    def write_state_and_report(directory, state):
        write_state(directory, state)
        send_event("saved", id=directory.name, done=len(state["losses"]))

    def wrap_method(method):
        def call_and_report(self, job, adapter_directory, on_progress):
            result = method(self, job, adapter_directory, on_progress)
            send_event("computed", id=hash_json(job))
            return result

        return call_and_report

    Engine.train, EngineRunner.run_training, training_state.write_state = (
        train_and_report,
        run_training_and_report,
        write_state_and_report,
    )
    Engine.score, Engine.generate = wrap_method(Engine.score), wrap_method(Engine.generate)


def run_with_hooks(main, run=asyncio.run):
    """Replaces `asyncio.run`, which the worker calls after it has imported the engine."""
    install_hooks()
    return run(main)


asyncio.run = run_with_hooks
send_event("started")
