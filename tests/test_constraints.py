"""`constraints.txt` must suit pip too, which enforces upper bounds on Python that uv ignores."""

import platform
from importlib.metadata import distributions

from packaging.specifiers import SpecifierSet


def test_every_installed_library_supports_this_python():
    unsupported = [
        f"{distribution.name} {distribution.version}"
        for distribution in distributions()
        if platform.python_version()
        not in SpecifierSet(distribution.metadata.get("Requires-Python", ""))
    ]
    assert unsupported == []
