"""Records the files and environment variables that a plug-in reads while it builds its model."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from bench.files import list_files_recursively
from bench.models.plugins import SITE_DIRECTORY_NAMES, SourceSnapshot

_SYSTEM_DIRECTORIES = (
    *map(Path, ("/proc", "/sys", "/dev", sysconfig.get_path("stdlib"))),
    Path(__file__).parents[1],
)
# Audit events through which a build can receive input that no file or variable shows.
_UNTRACEABLE_EVENTS = {"subprocess.Popen", "os.system", "socket.connect", "sqlite3.connect"}


@dataclass
class InputTrace:
    snapshot: SourceSnapshot
    # Used as a set that keeps the order of first access. A path need not exist.
    accessed_paths: dict[str, None] = field(default_factory=dict)
    written_paths: set[str] = field(default_factory=set)
    listed_directories: set[str] = field(default_factory=set)
    variable_names: set[str] = field(default_factory=set)
    is_complete: bool = True

    def list_input_paths(self) -> list[Path]:
        """Return the files read or looked for, in order of access, then the directories listed."""
        paths: list[Path] = []
        for name in self.accessed_paths:
            if os.path.isfile(os.path.join(name, "saved_model.pb")):
                paths += list_files_recursively(Path(name))
            elif name not in self.written_paths and not os.path.isdir(name):
                paths.append(Path(name))
        paths += map(Path, sorted(self.listed_directories))
        return list(filter(self._is_input_path, paths))

    def _is_input_path(self, path: Path) -> bool:
        """Exclude the files that the source digest and the library versions already cover."""
        source_paths = self.snapshot.paths
        if path in source_paths or "__pycache__" in path.parts:
            return False
        if SITE_DIRECTORY_NAMES.intersection(path.parts):
            package_directories = {source.parent for source in source_paths}
            return any(
                path.is_relative_to(directory) and directory.name not in SITE_DIRECTORY_NAMES
                for directory in package_directories
            ) or (path.parent in package_directories and path.suffix != ".py")
        return not any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))

    def record_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _UNTRACEABLE_EVENTS:
            self.is_complete = False
        elif event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            self.accessed_paths[path] = None
            if arguments[2] & (os.O_WRONLY | os.O_CREAT):
                self.written_paths.add(path)
        elif event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            directory = os.path.abspath(os.fsdecode(arguments[0] or os.curdir))
            # The import system lists every directory in `sys.path`.
            if "importlib._bootstrap" not in sys._getframe(2).f_code.co_filename:
                self.listed_directories.add(directory)

    def record_call(self, frame: FrameType, event: str, _: object) -> None:
        """Record the paths and variable names in the arguments of a call from the plug-in.

        Native libraries, such as HDF5 and TensorFlow, open files without an audit event.
        """
        caller = frame.f_back
        if event != "call" or not caller:
            return
        if caller.f_globals.get("__name__") not in self.snapshot.modules:
            return
        arguments = dict(frame.f_locals)
        if frame.f_code is os.getenv.__code__ or arguments.get("self") is os.environ:
            if "key" in arguments:
                self.variable_names.add(arguments["key"])
            elif frame.f_code.co_name != "update":
                self.variable_names.update(os.environ)
            return
        for argument in arguments.values():
            # A decorator receives the arguments in `*args` and `**kwargs`.
            values = argument.values() if type(argument) is dict else argument
            for value in values if type(argument) in (tuple, dict) else [argument]:
                # The `self` of `Path.__init__` has no value yet.
                with suppress(AttributeError):
                    if isinstance(value, str | Path) and "\0" not in str(value):
                        self.accessed_paths[os.path.abspath(value)] = None


_active_traces: list[InputTrace] = []


@cache
def _install_audit_hook() -> None:
    """An audit hook cannot be removed, so one hook serves all traces of the process."""

    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        for trace in _active_traces:
            trace.record_audit_event(event, arguments)

    sys.addaudithook(dispatch_event)


@contextmanager
def trace_inputs(snapshot: SourceSnapshot) -> Iterator[InputTrace]:
    """Trace the block, which should import and call only the plug-in in `snapshot`."""
    _install_audit_hook()
    trace, previous_profiler = InputTrace(snapshot), sys.getprofile()
    _active_traces.append(trace)
    sys.setprofile(trace.record_call)
    try:
        yield trace
    finally:
        sys.setprofile(previous_profiler)
        _active_traces.pop()
