"""Recognise minutes-long activities and hand-object actions in video.

    longact.extract("videos", "features.zarr")
    run = longact.train("videos", "features.zarr", "run")
    print(longact.evaluate(run.folder).metrics)

The public names are listed in `__init__.pyi`. Each is imported when it is first used.
"""

import ast
import os
from importlib import import_module
from pathlib import Path

from longact._shadowing import refuse_shadowed_packages

_MODULES = {
    name.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_text()).body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for name in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("longact")
    if name not in _MODULES:
        raise AttributeError(f"module 'longact' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__


refuse_shadowed_packages()
# Torch's idle threads spin for milliseconds, which on a shared machine holds up the thread that
# they wait for. This is a few microseconds. It is read once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
