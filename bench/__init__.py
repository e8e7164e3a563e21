"""Choose a sound classifier that runs on a phone.

Each `bench` subcommand is a function of this package, imported lazily on first access.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench.errors import BadInputError as BadInputError
from bench.runner.errors import RunError as RunError

if TYPE_CHECKING:
    from bench.api.audit import audit as audit
    from bench.api.cache import cache as cache
    from bench.api.check_model import check_model as check_model
    from bench.api.detect import detect as detect
    from bench.api.discover import discover as discover
    from bench.api.evaluate import evaluate as evaluate
    from bench.api.export import export as export
    from bench.api.fetch import fetch as fetch
    from bench.api.gate import gate as gate
    from bench.api.init import init as init
    from bench.api.list import list as list
    from bench.api.lr_find import lr_find as lr_find
    from bench.api.predict import predict as predict
    from bench.api.profile import profile as profile
    from bench.api.report import report as report
    from bench.api.run import run as run
    from bench.api.schema import schema as schema

_API_FUNCTION_NAMES = (
    "audit",
    "cache",
    "check_model",
    "detect",
    "discover",
    "evaluate",
    "export",
    "fetch",
    "gate",
    "init",
    "list",
    "lr_find",
    "predict",
    "profile",
    "report",
    "run",
    "schema",
)


def __getattr__(name: str) -> Any:
    if name not in _API_FUNCTION_NAMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(f"bench.api.{name}"), name)
