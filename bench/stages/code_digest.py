"""Hashes the code of a module and of its transitive imports under the same source root."""

import ast
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import packages_distributions, version
from pathlib import Path

import xxhash

from bench.errors import BadInputError
from bench.files import compute_file_digest, compute_json_digest
from bench.models.plugins import SITE_DIRECTORY_NAMES, ModuleSource, SourceSnapshot
from bench.stages.hash_memo import read_memo, write_memo

_SOURCE_ROOT = Path(__file__).parents[2]
_PARSER_DIGEST = compute_file_digest(Path(__file__))
_CORE_PACKAGES = ("bench", "keras", "numpy", "tensorflow")


@cache
def compute_code_digest(*modules: str) -> str:
    """Hash the import closure of `modules` in bench, except comments, docstrings and formatting."""

    def find_bench_file(module: str) -> Path | None:
        # Without `islower`, `Frontend` would match frontend.py on a case-insensitive file system.
        is_in_scope = module.startswith("bench.") and module.islower()
        return _find_module_file(_SOURCE_ROOT, module, False) if is_in_scope else None

    snapshot = _read_import_closure(_SOURCE_ROOT, modules, find_bench_file)
    return compute_json_digest(
        {module: _parse_module(module, source)[0] for module, source in snapshot.modules.items()}
    )


def read_plugin_snapshot(import_root: Path, module: str) -> SourceSnapshot:
    """Read a plug-in module and its transitive imports under `import_root`, except libraries.

    Raises `BadInputError` if one of these files has a syntax error.
    """
    distributions = _get_package_distributions() if import_root.name in SITE_DIRECTORY_NAMES else {}
    own_distributions = set(distributions.get(module.partition(".")[0], []))

    def find_plugin_file(name: str) -> Path | None:
        package = name.partition(".")[0]
        is_library = package in _CORE_PACKAGES or not own_distributions.issuperset(
            distributions.get(package, [])
        )
        return None if is_library else _find_module_file(import_root, name, True)

    return _read_import_closure(import_root, (module,), find_plugin_file)


def compute_plugin_digest(snapshot: SourceSnapshot) -> str:
    """Hash the modules in `snapshot`, and the bench code and library versions that they import."""
    module_digests, imported_names = {}, set[str]()
    for module, source in snapshot.modules.items():
        module_digests[module], imports = _parse_module(module, source)
        imported_names.update(imports)
    bench_modules = sorted(name for name in imported_names if name.startswith("bench."))
    packages = {name.partition(".")[0] for name in imported_names} - sys.stdlib_module_names
    # The keys of the jobs cover the core packages, and `module_digests` covers the plug-in's own.
    packages -= {*_CORE_PACKAGES, *(module.partition(".")[0] for module in module_digests)}
    if snapshot.import_root.name in SITE_DIRECTORY_NAMES:
        # An installed plug-in may also have compiled modules.
        packages |= {module.partition(".")[0] for module in module_digests}
    versions = {
        distribution: version(distribution)
        for package in packages
        for distribution in _get_package_distributions().get(package, [])
    }
    return compute_json_digest([module_digests, compute_code_digest(*bench_modules), versions])


_get_package_distributions = cache(packages_distributions)


def _read_import_closure(
    source_root: Path, modules: tuple[str, ...], find_file: Callable[[str], Path | None]
) -> SourceSnapshot:
    """Read `modules` and their transitive imports. `find_file` returns None to skip a name."""
    sources: dict[str, ModuleSource] = {}
    visited_names: set[str] = set()
    pending_modules = list(modules)
    while pending_modules:
        module = pending_modules.pop()
        if module in visited_names:
            continue
        visited_names.add(module)
        if (path := find_file(module)) is None:
            continue
        relative_path = str(path).removeprefix(str(source_root)).lstrip(os.sep)
        sources[module] = ModuleSource(relative_path, path.read_bytes())
        try:
            imports = _parse_module(module, sources[module])[1]
        except SyntaxError as error:
            raise BadInputError(f"{path}:{error.lineno or 1}: {error.msg}") from error
        pending_modules += [*imports, *filter(None, [module.rpartition(".")[0]])]
    return SourceSnapshot(source_root, sources)


@lru_cache(maxsize=1000)
def _parse_module(module: str, source: ModuleSource) -> tuple[str, list[str]]:
    """Return the digest of the syntax tree without docstrings, and the imported names."""
    is_package = Path(source.relative_path).name == "__init__.py"
    package = module if is_package else module.rpartition(".")[0]
    memo_key = [_PARSER_DIGEST, sys.version, package, xxhash.xxh3_128_hexdigest(source.content)]
    if memo := read_memo(memo_key):
        return memo[0], memo[1]
    tree = ast.parse(source.content)
    imports: list[str] = []
    for node in ast.walk(tree):
        imports += _iterate_imported_names(node, package)
        can_have_docstring = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if can_have_docstring and ast.get_docstring(node):  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    result = compute_json_digest(ast.dump(tree)), imports
    with suppress(OSError):
        write_memo(memo_key, result)
    return result


def _iterate_imported_names(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base_package = package.rsplit(".", node.level - 1)[:1] if node.level else []
        module = ".".join(filter(None, [*base_package, node.module]))
        yield module
        yield from (f"{module}.{alias.name}" for alias in node.names)


def _find_module_file(source_root: Path, module: str, include_packages: bool) -> Path | None:
    base_path = source_root.joinpath(*module.split("."))
    # As in Python's import system, a package takes precedence over a module of the same name.
    candidate_paths = [*[base_path / "__init__.py"] * include_packages, Path(f"{base_path}.py")]
    return next((path for path in candidate_paths if module and path.is_file()), None)
