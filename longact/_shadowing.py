"""longact's packages have common names, which a user's own `pipeline.py`, say, can shadow."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("extract", "heads", "pipeline", "stores")
ROOT = Path(__file__).parents[1]


def refuse_shadowed_packages() -> None:
    """Raise ImportError if a user's file would be imported instead of one of our packages."""
    # The command reorders the path instead. `argv[0]` is "-m" while `python -m` finds its module.
    if Path(sys.argv[0] if sys.argv else "").name in ("-m", "longact"):
        return
    for name in PACKAGES:
        if (spec := find_spec(name)) and _is_foreign(spec.origin):
            raise ImportError(
                f"{spec.origin} is imported instead of longact's own package '{name}'. "
                "Rename it, or use the `longact` command, which is not affected"
            )


def prefer_own_packages() -> None:
    """Search the folders that shadow our packages last. Child processes inherit the order."""

    def shadows(folder: str) -> bool:
        specs = (PathFinder.find_spec(name, [folder]) for name in PACKAGES)
        return any(spec and _is_foreign(spec.origin) for spec in specs)

    sys.path.sort(key=shadows)


def _is_foreign(origin: str | None) -> bool:
    own = [ROOT / name / "__init__.py" for name in PACKAGES]
    return origin is not None and Path(origin).resolve() not in [path.resolve() for path in own]
