"""The worker's entry point. The harness sends the settings as one line of JSON on standard input."""

import asyncio
import ctypes
import io
import json
import os
import signal
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

PR_SET_PDEATHSIG = 1
REQUIRED_PACKAGES = ("aiohttp", "peft", "pydantic", "torch", "transformers")


def assert_packages_installed() -> None:
    """Exits with the install command if a package is missing, as it may be from a user-supplied interpreter."""
    if missing := [name for name in REQUIRED_PACKAGES if find_spec(name) is None]:
        command = f"{sys.executable} -m pip install {' '.join(missing)}"
        sys.exit(f"The worker's Python interpreter lacks {', '.join(missing)}. Run: {command}")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The harness handles Ctrl-C.
    if sys.platform == "linux":  # When the parent exits, the kernel kills even a stopped or hung worker.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    stdin = io.FileIO(0)  # Unbuffered, so that a blocked read holds no lock at exit.
    settings = json.loads(stdin.readline())
    assert_packages_installed()
    from .server.storage import Storage

    storage = Storage(Path(settings["home"]))

    def exit_with_harness() -> None:
        """A second line on standard input requests a graceful shutdown. End of file means that the harness died."""
        try:
            storage.close(graceful=bool(stdin.readline()))
        finally:
            os._exit(0)  # Does not wait for the running job.

    threading.Thread(target=exit_with_harness, daemon=True).start()
    try:
        # Imported after the thread starts, since PyTorch takes seconds to load and the harness may exit meanwhile.
        from .server.app import Server
        from .server.jobs import JobQueue, JobRunner
        from .server.model_revision import VerifyingRunner
        from .server.runner import EngineRunner

        if settings.get("ray"):
            from .server.ray_cluster import RayCluster

            runner: JobRunner = RayCluster(settings, storage)
        else:
            # Only a local worker allows any model. It reads the harness's own files, so it skips verification.
            runner_class = EngineRunner if settings["models"] == "any" else VerifyingRunner
            runner = runner_class(settings["device"], settings["precision"], storage)
        asyncio.run(Server(settings, JobQueue(runner), storage).serve_forever())
    except Exception as error:
        storage.close(graceful=False)
        sys.exit(f"{type(error).__name__}: {error}")
