"""Runs a bench command in a Docker or Podman container, and builds the image if it is missing."""

import csv
import io
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.errors import BadInputError
from bench.files import (
    PROJECT_DIRECTORY,
    compute_file_digest,
    compute_json_digest,
    get_storage_directory,
)
from bench.runner.errors import RunError

log = logging.getLogger("bench")
CONTAINER_ENGINES = ("docker", "podman")
DOCKERFILE = "Dockerfile.wsl"
_PROJECT_FILES = (
    *(DOCKERFILE, "pyproject.toml", "constraints.txt", "model-maker-requirements.txt"),
    *("README.md", "LICENSE"),
)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
MAX_MOUNTS = 200


@dataclass(frozen=True)
class ContainerEngine:
    program: str
    is_podman: bool
    is_rootless: bool

    @property
    def user_options(self) -> list[str]:
        """The `run` options that make the calling user the owner of the files written."""
        user_option = ["--user", f"{os.getuid()}:{os.getgid()}"]
        if not self.is_rootless:
            return user_option
        return ["--userns=keep-id", *user_option] if self.is_podman else ["--user", "0:0"]


def find_container_engine() -> ContainerEngine:
    """Return the engine in `BENCH_CONTAINER_ENGINE`, or the first whose `info` command succeeds.

    Raises `BadInputError` if there is none.
    """
    requested_engine, errors = os.environ.get("BENCH_CONTAINER_ENGINE"), []
    engine_names = [requested_engine] if requested_engine else CONTAINER_ENGINES
    for program in filter(None, map(shutil.which, engine_names)):
        info = subprocess.run([program, "info"], capture_output=True, text=True)
        if info.returncode == 0:
            lines = [line.strip() for line in info.stdout.splitlines()]
            # `docker` may be an alias of Podman.
            is_podman = any(line.startswith("buildahVersion") for line in lines)
            is_rootless = bool({"rootless", "rootless: true"} & {*lines})
            return ContainerEngine(program, is_podman, is_rootless)
        errors.append(f" `{Path(program).name} info` failed: {info.stderr.strip()[-300:]}")
    raise BadInputError(
        f"--container needs {requested_engine or 'Docker or Podman'}, and none is running. "
        "Install Podman (`sudo apt install podman`), or Docker Desktop with its WSL integration."
        + "".join(errors)
    )


def _list_build_context() -> dict[str, Path]:
    """Return the files of the build context, by their path relative to the repository root."""
    files = {name: PROJECT_DIRECTORY / name for name in _PROJECT_FILES}
    files |= {f"suites/{path.name}": path for path in PROJECT_DIRECTORY.glob("suites/*.yaml")}
    for path in _PACKAGE_DIRECTORY.rglob("*"):
        parts = path.relative_to(_PACKAGE_DIRECTORY).parts
        if path.is_file() and parts[0] != "project" and "__pycache__" not in parts:
            files["/".join(("bench", *parts))] = path
    return files


def ensure_image(engine: ContainerEngine) -> str:
    """Build the image if it is missing, and return its tag.

    The tag is a digest of the build context and arguments, so the container runs the same code as
    this process. Raises `BadInputError` if a build is needed and `BENCH_OFFLINE` is set, and
    `RunError` if the build fails.
    """
    files = _list_build_context()
    base_images = {name: os.environ.get(f"BENCH_{name}") for name in ("BASE", "BASE_39")}
    options = [f"--build-arg={name}={image}" for name, image in base_images.items() if image]
    file_digests = {name: compute_file_digest(path) for name, path in files.items()}
    tag = f"bench:{compute_json_digest([file_digests, options])[:12]}"
    if subprocess.run([engine.program, "image", "inspect", tag], capture_output=True).returncode:
        if os.environ.get("BENCH_OFFLINE"):
            raise BadInputError(f"the image {tag} has to be built, and BENCH_OFFLINE is set")
        log.info("Building the image %s. The first build downloads about 2 GB.", tag)
        with tempfile.TemporaryDirectory() as context_directory:
            for name, path in files.items():
                Path(context_directory, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, Path(context_directory, name))
            build_command = [engine.program, "build", *options, "-t", tag, "-f", DOCKERFILE, "."]
            # Standard output is reserved for results, so the build log goes to standard error.
            if subprocess.run(build_command, cwd=context_directory, stdout=2).returncode:
                raise RunError(
                    f"Building the image {tag} failed. See the output of {engine.program} above."
                )
    return tag


def _find_mount_roots(paths: Iterable[Path]) -> list[Path]:
    """Return the existing `paths` and their symlink targets, less those nested in another."""
    existing_paths = [path for path in paths if path.exists()]
    candidates = {Path(os.path.abspath(path)) for path in existing_paths}
    candidates |= {path.resolve() for path in existing_paths}
    return sorted(path for path in candidates if candidates.isdisjoint(path.parents))


def _format_mount_option(path: Path, *options: str) -> list[str]:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(["type=bind", f"source={path}", f"target={path}", *options])
    return ["--mount", buffer.getvalue().removesuffix("\r\n")]


def build_container_command(
    engine: ContainerEngine,
    tag: str,
    arguments: Sequence[str],
    input_paths: Iterable[Path],
    output_directory: Path,
) -> list[str]:
    """Build the command that runs `bench` with `arguments` in a container without a network.

    Every mount keeps its host path. `input_paths` are read-only, and the cache and
    `output_directory` are writable. Raises `BadInputError` above `MAX_MOUNTS` read-only mounts.
    """
    # Docker would create a missing directory itself, owned by root.
    for directory in (get_storage_directory("cache"), output_directory):
        directory.mkdir(parents=True, exist_ok=True)
    writable_paths = _find_mount_roots([get_storage_directory("cache"), output_directory])
    read_only_paths = _find_mount_roots(
        path for path in input_paths if not path.is_relative_to(get_storage_directory("cache"))
    )
    if len(read_only_paths) > MAX_MOUNTS:
        raise BadInputError(
            f"--container: the suite's files need {len(read_only_paths)} mounts, such as "
            f"{read_only_paths[0]}, and the limit is {MAX_MOUNTS}. "
            "Move them below the dataset's directory."
        )
    storage_directories = {
        "DATA": get_storage_directory("data"),
        "WEIGHTS": get_storage_directory("weights"),
        "CACHE": get_storage_directory("cache"),
    }
    variables = [f"BENCH_{name}={directory}" for name, directory in storage_directories.items()]
    # With the caller's HOME, `~` in a suite expands to the same path inside the container.
    variables += ["BENCH_OFFLINE=1", "BENCH_DEBUG", f"HOME={Path.home()}"]
    return [
        *(engine.program, "run", "--rm", "--interactive", "--network=none", *engine.user_options),
        # SELinux would otherwise deny the container access to the mounts.
        "--security-opt=label=disable",
        *(argument for variable in variables for argument in ("--env", variable)),
        *(argument for path in writable_paths for argument in _format_mount_option(path)),
        *(
            argument
            for path in read_only_paths
            if path not in writable_paths
            for argument in _format_mount_option(path, "readonly")
        ),
        *("--entrypoint", "python", tag, "-P", "-m", "bench.cli.container_entrypoint", *arguments),
    ]


def run_container(command: Sequence[str], quiet: bool) -> int:
    """Run `command` and return its exit status.

    The container exits when its standard input closes, so it never outlives this process.
    """
    stdout = subprocess.DEVNULL if quiet else None
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=stdout, start_new_session=True
    ) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            assert process.stdin
            process.stdin.close()
            process.wait()
            raise
