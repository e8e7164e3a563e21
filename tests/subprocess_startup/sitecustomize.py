"""Applies pytest's `filterwarnings` in the processes that the tests start, such as workers.

`PYTHONWARNINGS` cannot replace this, because it does not accept a pattern for the module name.
"""

import builtins
import os
import warnings

for line in os.environ.get("BENCH_TEST_WARNING_FILTERS", "").splitlines():
    action, message, category, module = [*line.split(":"), "", "", ""][:4]
    warnings.filterwarnings(action, message, getattr(builtins, category or "Warning"), module)
