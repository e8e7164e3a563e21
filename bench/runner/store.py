"""The content-addressed job store. Outputs are written atomically and verified by checksum."""

import io
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import psutil
from filelock import FileLock

from bench.files import compute_file_digest, compute_json_digest, get_file_signature
from bench.runner.cache_locks import acquire_exclusive_lock, acquire_shared_lock
from bench.runner.machine import build_worker_environment
from bench.runner.pool import WorkerPool
from bench.stages.job import Job, JobContext

ARTIFACT_MANIFEST_FILE = "receipt.json"
VERIFICATION_STAMP_FILE = "checked"
# Up to this total size, hashing a job's outputs costs no more than checking a verification stamp.
MAX_ALWAYS_HASHED_BYTES = 1_000_000


def _verify_artifacts(directory: Path, expected_digests: dict[str, str]) -> bool:
    """Large outputs are rehashed only after a file's signature has changed, or after a reboot."""
    files = [directory / name for name in expected_digests]
    stamp_path = directory / VERIFICATION_STAMP_FILE
    digest_matches = (compute_file_digest(file) == expected_digests[file.name] for file in files)
    if sum(file.stat().st_size for file in files) <= MAX_ALWAYS_HASHED_BYTES:
        return all(digest_matches)
    stamp = compute_json_digest(
        [expected_digests, psutil.boot_time(), *map(get_file_signature, files)]
    ).encode()
    if stamp_path.is_file() and stamp_path.read_bytes() == stamp:
        return True
    if is_valid := all(digest_matches):
        with suppress(OSError):
            stamp_path.write_bytes(stamp)
    return is_valid


def _create_subprocess_pool(worker_count: int) -> WorkerPool:
    return WorkerPool([build_worker_environment(thread_count=1)] * worker_count)


@dataclass(frozen=True)
class JobStore:
    root: Path

    def get_directory(self, job: Job) -> Path:
        return self.root / "jobs" / job.stage / job.key

    def has_outputs(self, job: Job) -> bool:
        """Whether the outputs of `job` exist and match the digests in their manifest."""
        directory = self.get_directory(job)
        try:
            checksum, manifest = json.loads((directory / ARTIFACT_MANIFEST_FILE).read_bytes())
            is_manifest_valid = bool(checksum == compute_json_digest(manifest))
            return is_manifest_valid and _verify_artifacts(directory, manifest["files"])
        except OSError, ValueError, TypeError:
            return False

    def has_each(self, jobs: Sequence[Job]) -> list[bool]:
        """Apply `has_outputs` to `jobs` in threads, since reading and hashing release the GIL."""
        with ThreadPoolExecutor(os.cpu_count()) as thread_pool:
            return list((thread_pool.map if len(jobs) > 4 else map)(self.has_outputs, jobs))

    def get_duration_seconds(self, job: Job) -> float:
        """Return the wall time of the execution that produced the stored outputs of `job`."""
        manifest_path = self.get_directory(job) / ARTIFACT_MANIFEST_FILE
        return float(json.loads(manifest_path.read_bytes())[1]["seconds"])

    def ensure_outputs(self, job: Job, thread_count: int, force: bool = False) -> None:
        """Run `job` if its outputs are missing or `force` is set.

        A concurrent call for the same job blocks on the job's lock, then reuses the outputs.
        """
        checkpoint_directory = self.get_directory(job).with_suffix(".resume")
        with self._create_job_lock(job):
            if not force and self.has_outputs(job):
                return
            with self._replace_outputs(job) as staging_directory:
                start_time = time.perf_counter()
                context = JobContext(
                    self.get_directory, thread_count, _create_subprocess_pool, checkpoint_directory
                )
                job.run(staging_directory, context)
                manifest = {
                    "seconds": time.perf_counter() - start_time,
                    "files": {
                        file.name: compute_file_digest(file) for file in staging_directory.iterdir()
                    },
                }
                (staging_directory / ARTIFACT_MANIFEST_FILE).write_text(
                    json.dumps([compute_json_digest(manifest), manifest])
                )
            shutil.rmtree(checkpoint_directory, ignore_errors=True)

    def pack_outputs(self, job: Job) -> bytes:
        """Return the outputs of `job` as a ZIP archive, for another store's `unpack_outputs`."""
        buffer = io.BytesIO()
        with self._create_job_lock(job), ZipFile(buffer, "w") as zip_file:
            for file in self.get_directory(job).iterdir():
                zip_file.write(file, file.name)
        return buffer.getvalue()

    def unpack_outputs(self, job: Job, archive: bytes) -> None:
        """Replace the outputs of `job` with `archive`, unless they are already identical."""
        manifest_path = self.get_directory(job) / ARTIFACT_MANIFEST_FILE
        with self._create_job_lock(job), ZipFile(io.BytesIO(archive)) as zip_file:
            if (
                self.has_outputs(job)
                and zip_file.read(ARTIFACT_MANIFEST_FILE) == manifest_path.read_bytes()
            ):
                return
            with self._replace_outputs(job) as staging_directory:
                zip_file.extractall(staging_directory)

    def _create_job_lock(self, job: Job) -> FileLock:
        self.get_directory(job).parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.get_directory(job).with_suffix(".lock"))

    @contextmanager
    def _replace_outputs(self, job: Job) -> Iterator[Path]:
        """Yield an empty directory, which replaces that of `job` unless the block raises."""
        directory = self.get_directory(job)
        staging_directory = directory.with_suffix(".partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
            shutil.rmtree(directory, ignore_errors=True)
            staging_directory.rename(directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def run_job(store: JobStore, job: Job, thread_count: int, force: bool) -> None:
    """Run `job` in this worker under the cache lock, held exclusively if `job.is_exclusive`."""
    with (acquire_exclusive_lock if job.is_exclusive else acquire_shared_lock)(store.root):
        store.ensure_outputs(job, thread_count, force)
