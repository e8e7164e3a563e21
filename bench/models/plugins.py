"""Model plug-ins: locating their code without executing it, and importing it in a worker."""

import importlib
import importlib.util
import io
import linecache
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import entry_points
from pathlib import Path
from types import CodeType
from typing import Any

from bench.errors import BadInputError, format_unknown_name

ENTRY_POINT_GROUP = "bench.models"
SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class ModuleSource:
    relative_path: str
    content: bytes


@dataclass(frozen=True)
class SourceSnapshot:
    """A plug-in's modules as they were when they were hashed. Later edits do not affect it."""

    import_root: Path
    modules: Mapping[str, ModuleSource]

    @property
    def paths(self) -> set[Path]:
        return {self.import_root / source.relative_path for source in self.modules.values()}


def list_installed_plugins() -> dict[str, str]:
    """Return each entry point's `module:function` target, keyed by its lowercase name."""
    return {
        entry.name.lower(): f"{entry.module}:{entry.attr}"
        for entry in entry_points(group=ENTRY_POINT_GROUP)
    }


def find_import_root(target: str) -> Path:
    """Return the directory from which the installed `target` is imported.

    Raises `BadInputError` if its top-level module does not exist.
    """
    top_level_name = target.partition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(top_level_name)
    if spec is None:
        raise BadInputError(f"entry point {target}: module {top_level_name} is not installed")
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent


def load_function(target: str, snapshot: SourceSnapshot | None) -> Callable[..., Any]:
    """Import `target`, given as `module:function`, from `snapshot` or else from `sys.path`.

    Raises `BadInputError` if the module name is already in use or the function does not exist.
    """
    module_name, _, function_name = target.partition(":")
    if snapshot is not None:
        _snapshot_finder.activate_snapshot(snapshot)
        spec = importlib.util.find_spec(module_name.partition(".")[0])
        if spec and spec.origin and not Path(spec.origin).is_relative_to(snapshot.import_root):
            raise BadInputError(
                f'the module name "{module_name}" is already used by {spec.origin}. '
                "Rename the file."
            )
    module = importlib.import_module(module_name)
    if not callable(getattr(module, function_name, None)):
        callable_names = [key for key, value in vars(module).items() if callable(value)]
        raise BadInputError(format_unknown_name("function", function_name, callable_names))
    return getattr(module, function_name)  # type: ignore[no-any-return]


class _SnapshotLoader(SourceFileLoader):
    """Executes `content` as the module at `path`, which keeps its usual `__file__`."""

    def __init__(self, name: str, path: Path, content: bytes) -> None:
        super().__init__(name, str(path))
        self.content = content

    def get_code(self, fullname: str) -> CodeType:
        # AutoGraph recompiles functions from `linecache`, and first reloads from disk any entry
        # whose name equals a module's `__file__`. So the code gets another spelling of the path.
        directory, file_name = os.path.split(self.path)
        alias = os.path.join(directory, os.curdir, file_name)
        lines = io.StringIO(importlib.util.decode_source(self.content)).readlines()
        linecache.cache[alias] = len(self.content), None, lines, alias
        return compile(self.content, alias, "exec", dont_inherit=True)


class _SnapshotFinder:
    """A `sys.meta_path` entry that imports the active plug-in's modules from its snapshot."""

    def __init__(self) -> None:
        self.snapshot: SourceSnapshot | None = None
        # The active import root, unless it was already in `sys.path`.
        self.added_path: str | None = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if self.snapshot is None or (source := self.snapshot.modules.get(name)) is None:
            return None
        file_path = self.snapshot.import_root / source.relative_path
        loader = _SnapshotLoader(name, file_path, source.content)
        return importlib.util.spec_from_file_location(name, file_path, loader=loader)

    def activate_snapshot(self, snapshot: SourceSnapshot) -> None:
        """Two plug-ins may contain modules with the same name, such as `layers.py`."""
        self._unload_modules()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        # Do not write `__pycache__` into the user's directory. Cached bytecode would also be stale
        # after an edit within the same second.
        sys.dont_write_bytecode = True
        self.snapshot, import_root = snapshot, str(snapshot.import_root)
        self.added_path = None if import_root in sys.path else import_root
        if self.added_path:
            sys.path.insert(0, self.added_path)
        importlib.invalidate_caches()

    def _unload_modules(self) -> None:
        """Unload the active snapshot's modules, and those imported dynamically from its root."""
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})
            is_from_added_path = self.added_path and str(attributes.get("__file__")).startswith(
                os.path.join(self.added_path, name.partition(".")[0])
            )
            if is_from_added_path or isinstance(attributes.get("__loader__"), _SnapshotLoader):
                del sys.modules[name]
                # A namespace package stays loaded, and `from package import module` would return
                # its attribute instead of importing the module again.
                package_name, _, attribute = name.rpartition(".")
                getattr(sys.modules.get(package_name), "__dict__", {}).pop(attribute, None)
        if self.added_path:
            sys.path.remove(self.added_path)


_snapshot_finder = _SnapshotFinder()
