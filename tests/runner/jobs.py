"""A small job with injectable faults. Workers import it by this module's name."""

import errno
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from bench.stages.job import Job


@dataclass(frozen=True, eq=False)
class FaultInjectionJob(Job):
    name: str
    execution_log: str
    input_jobs: tuple = ()
    fault: str = ""

    @property
    def code_modules(self):
        return ()

    def run(self, output_directory, context):
        with open(self.execution_log, "a") as log_file:
            log_file.write(f"{self.name} {os.getpid()}\n")
        (output_directory / "partial_output").write_text("written")
        attempt_count = Path(self.execution_log).read_text().split().count(self.name)
        if self.fault == "crash" or (self.fault == "crash_once" and attempt_count == 1):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "out_of_memory":
            raise MemoryError
        if self.fault == "disk_full_once" and attempt_count == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        if self.fault == "hang_once" and attempt_count == 1:
            time.sleep(60)
        if self.fault == "memory_leak":
            LEAKED_BUFFERS.append(b"x" * 200_000_000)
        input_text = "".join(
            (context.get_directory(job) / "text").read_text() for job in self.input_jobs
        )
        (output_directory / "text").write_text(input_text + self.name)


LEAKED_BUFFERS = []
