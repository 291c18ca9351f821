"""A version of the code that trains a run, so that runs of different code can be told apart."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import CodeType

PACKAGE = Path(__file__).parent


def code_version(head: type | None = None) -> str:
    """longact's version, and a hash of this package's source and of a user's head."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    if head is not None and not head.__module__.startswith(f"{PACKAGE.name}."):
        digest.update(class_hash(head).encode())
        if head.__module__ != "__main__":
            with suppress(OSError, TypeError):
                digest.update(Path(inspect.getfile(head)).read_bytes())
    return f"{version('longact')}+{digest.hexdigest()[:12]}"


def class_hash(head: type) -> str:
    """A hash of the bytecode of a user's head, since a class in a notebook has no source file."""
    own = (c for c in head.__mro__ if not c.__module__.startswith((f"{PACKAGE.name}.", "torch.")))
    methods = [m for c in own for m in vars(c).values() if inspect.isfunction(m)]
    code = [list(_instructions(method.__code__)) for method in methods]
    return hashlib.sha256(repr(code).encode()).hexdigest()[:8]


def _instructions(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        else:  # a set's order differs from process to process
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
