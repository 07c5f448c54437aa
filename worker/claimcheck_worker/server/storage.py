"""The worker's adapter cache and training directories.

The home directory may also contain other workers' directories and the user's own files.
"""

import hashlib
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

CONFIG_FILE = "adapter_config.json"
ADAPTER_FILES = (CONFIG_FILE, "adapter_model.safetensors")

ADAPTER_TTL_SECONDS = 30 * 60
TRAINING_TTL_SECONDS = 14 * 24 * 3600
# The time that a client has to store downloaded adapters before their training directory is deleted.
DELETION_DELAY_SECONDS = 60

# Each directory that the worker creates in `training/` and `adapters/` has such a name. It deletes no others.
OWNED_PREFIX = "claimcheck-"
OWNED_NAME_PATTERN = re.compile(OWNED_PREFIX + "[0-9a-f]{64}")


def compute_file_digest(path: Path) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            sha256.update(chunk)
    return sha256.hexdigest()


def compute_adapter_digest(directory: Path) -> str:
    file_digests = "".join(compute_file_digest(directory / name) for name in ADAPTER_FILES)
    return hashlib.sha256(file_digests.encode()).hexdigest()


class Storage:
    def __init__(self, home_directory: Path) -> None:
        self.training_root, self.adapter_root = home_directory / "training", home_directory / "adapters"
        for directory in (self.training_root, self.adapter_root):
            directory.mkdir(parents=True, exist_ok=True)
        # Adapters by digest, private to this process. A client can upload an evicted adapter again.
        self.adapter_cache = self.adapter_root / (OWNED_PREFIX + secrets.token_hex(32))
        self.adapter_cache.mkdir(mode=0o700)
        # Maps the directory of each finished training job to the time at which its adapters were downloaded.
        self.pending_deletions: dict[Path, float] = {}

    def get_training_directory(self, digest: str) -> Path:
        return self.training_root / (OWNED_PREFIX + digest)

    def find_adapter(self, digest: str) -> Path | None:
        """Returns the directory of a cached adapter, and resets its expiry time."""
        directory = self.adapter_cache / digest
        if not all((directory / name).is_file() for name in ADAPTER_FILES):
            return None
        directory.touch()
        return directory

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yields a temporary directory that `commit_adapter` can rename atomically."""
        self.adapter_cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.adapter_cache) as directory:
            yield Path(directory)

    def commit_adapter(self, staging_directory: Path, digest: str) -> None:
        if not self.find_adapter(digest):
            shutil.rmtree(self.adapter_cache / digest, ignore_errors=True)
            staging_directory.rename(self.adapter_cache / digest)

    def import_adapter(self, source_directory: Path, digest: str) -> None:
        with self.create_staging_directory() as staging_directory:
            for name in ADAPTER_FILES:
                shutil.copyfile(source_directory / name, staging_directory / name)
            self.commit_adapter(staging_directory, digest)

    def create_lock(self, training_directory: Path, timeout_seconds: float) -> FileLock:
        """Acquiring the lock raises `TimeoutError` if another worker is using `training_directory`."""
        return FileLock(training_directory.with_suffix(".lock"), timeout=timeout_seconds)

    def schedule_deletion(self, training_directory: Path) -> None:
        self.pending_deletions[training_directory] = time.time()

    def delete_expired(self, digests_in_use: Collection[str]) -> None:
        """Deletes expired adapters and training directories, except the adapters in `digests_in_use`."""
        for directory in self.adapter_cache, *(self.adapter_cache / digest for digest in digests_in_use):
            if directory.is_dir():
                directory.touch()
        cached_adapters = [*list_owned_directories(self.adapter_root), *self.adapter_cache.glob("*")]
        for directory in filter_expired(cached_adapters, ADAPTER_TTL_SECONDS):
            shutil.rmtree(directory, ignore_errors=True)
        due_directories = [
            directory
            for directory, scheduled_at in list(self.pending_deletions.items())
            if time.time() - scheduled_at > DELETION_DELAY_SECONDS
        ]
        expired_directories = filter_expired(list_owned_directories(self.training_root), TRAINING_TTL_SECONDS)
        self.delete_training_directories(due_directories + expired_directories)

    def delete_training_directories(self, directories: list[Path]) -> None:
        """Skips any directory that another worker has locked."""
        for directory in directories:
            self.pending_deletions.pop(directory, None)
            with suppress(TimeoutError), self.create_lock(directory, 0):
                shutil.rmtree(directory, ignore_errors=True)

    def close(self, graceful: bool) -> None:
        """Deletes the adapter cache and, if `graceful`, the directories that are scheduled for deletion."""
        shutil.rmtree(self.adapter_cache, ignore_errors=True)
        if graceful:
            self.delete_training_directories(list(self.pending_deletions))


def list_owned_directories(parent: Path) -> list[Path]:
    return [path for path in parent.glob("*") if OWNED_NAME_PATTERN.fullmatch(path.name)]


def filter_expired(paths: list[Path], ttl_seconds: float) -> list[Path]:
    return [path for path in paths if path.is_dir() and time.time() - path.stat().st_mtime > ttl_seconds]
