"""Detects the local cores, memory and GPUs, and builds the environment of worker processes."""

import json
import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

import psutil

from bench.files import compute_json_digest, get_storage_directory, write_atomically
from bench.runner.pool import WorkerPool
from bench.stages.job import get_library_version

BYTES_PER_WORKER = 3_000_000_000
CPU_INFO_PATH = Path("/proc/cpuinfo")


@dataclass(frozen=True)
class Machine:
    processor: str
    core_count: int
    memory_bytes: int
    gpus: tuple[str, ...]
    # True if training runs on the CPU, and the CPU has bfloat16 instructions.
    bfloat16: bool = False

    @property
    def device(self) -> str:
        return f"GPU ({self.gpus[0]})" if self.gpus else "CPU"

    def limit_worker_count(self, requested_count: int) -> int:
        """Cap `requested_count` by the cores and by `BYTES_PER_WORKER`. The minimum is 1."""
        return max(1, min(requested_count, self.core_count, self.memory_bytes // BYTES_PER_WORKER))


@cache
def get_local_machine() -> Machine:
    from joblib import cpu_count

    memory_bytes = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    gpus, cpu_flags = _detect_gpus(), _read_cpu_info().get("flags", "").split()
    bfloat16 = "avx512_bf16" in cpu_flags and not gpus
    return Machine(get_processor_name(), cpu_count(), memory_bytes, gpus, bfloat16)


def describe_host() -> str:
    """Return the processor, platform and LiteRT version, which a latency depends on."""
    runtime = f"LiteRT {get_library_version('ai-edge-litert')}"
    return f"{get_processor_name()}, {platform.system()} {platform.machine()}, {runtime}"


def get_processor_name() -> str:
    """Include the family and widest SIMD extension: cloud CPU generations reuse model names."""
    with suppress(KeyError):
        info = _read_cpu_info()
        simd = next((flag for flag in ("avx512f", "avx2") if flag in info["flags"].split()), "sse")
        return f"{info['model name']} (family {info['cpu family']}.{info['model']}, {simd})"
    if "CPU part" in _read_cpu_info():
        return _describe_arm_processor(CPU_INFO_PATH.read_text())
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        # `platform.processor()` returns "arm" for every Apple processor.
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
    # These are the keys on RISC-V and POWER.
    name = _read_cpu_info().get("uarch") or _read_cpu_info().get("cpu")
    return name or platform.processor() or platform.machine()


def _describe_arm_processor(cpu_info: str) -> str:
    """ARM Linux has no model name, so list the `implementer:part` of each kind of core."""
    implementers, parts = (
        re.findall(rf"^CPU {key}\s*: (\w+)", cpu_info, re.MULTILINE)
        for key in ("implementer", "part")
    )
    cores = sorted(set(map(":".join, zip(implementers, parts, strict=True))))
    features = _read_cpu_info().get("Features", "").split()
    extensions = [name for name in ("asimddp", "i8mm", "sve", "sve2", "sme") if name in features]
    return f"ARM {' + '.join(cores)} ({', '.join(extensions) or 'neon'})"


@cache
def _read_cpu_info() -> dict[str, str]:
    """Return the first processor's entry in `/proc/cpuinfo`, or an empty dict outside Linux."""
    with suppress(OSError), CPU_INFO_PATH.open() as file:
        lines = (line.partition(":") for line in takewhile(str.strip, file))
        return {key.strip(): value.strip() for key, _, value in lines}
    return {}


def build_worker_environment(thread_count: int, gpu_index: int | None = None) -> dict[str, str]:
    """Return a worker's environment variables.

    `gpu_index` counts among the visible GPUs. None hides all of them.
    """
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    device_ids = (
        visible_devices.split(",")
        if visible_devices
        else [str(index) for index in range((gpu_index or 0) + 1)]
    )
    thread_variables = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
    return {
        **dict.fromkeys((*thread_variables, "TF_NUM_INTRAOP_THREADS"), str(thread_count)),
        "TF_NUM_INTEROP_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "-1" if gpu_index is None else device_ids[gpu_index],
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "KERAS_BACKEND": "tensorflow",
        # TensorFlow disables oneDNN on x86 processors without AVX-512, where it is also faster.
        **({"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() in ("x86_64", "AMD64") else {}),
        # Keep freed activations in the heap, in huge pages, to avoid page faults in every step.
        "MALLOC_MMAP_THRESHOLD_": str(2**30),
        "MALLOC_TRIM_THRESHOLD_": str(2**30),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    }


def _detect_gpus() -> tuple[str, ...]:
    """Querying TensorFlow takes seconds, so it happens once per boot and only with a GPU driver."""
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return ()
    state = [platform.node(), round(psutil.boot_time(), -2), get_library_version("tensorflow")]
    cache_key = compute_json_digest([*state, os.environ.get("CUDA_VISIBLE_DEVICES")])
    cache_path = get_storage_directory("cache") / "gpus" / cache_key
    with suppress(OSError, ValueError, TypeError):
        return tuple(json.loads(cache_path.read_bytes()))
    with WorkerPool([{}]) as pool:
        gpu_names = pool.submit(_list_tensorflow_gpus).result()
    write_atomically(cache_path, json.dumps(gpu_names))
    return tuple(gpu_names)


def _list_tensorflow_gpus() -> list[str]:
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    return [
        tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in gpus
    ]
