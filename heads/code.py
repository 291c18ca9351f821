"""Which code a run is trained by, so that results of different code are never taken as alike."""

import hashlib
import inspect
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path


def code_version(head: type | None = None) -> str:
    """longact's version, and a hash of this package's source and of a plug-in head's file."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    if head is not None and not head.__module__.startswith(f"{package.name}."):
        with suppress(OSError, TypeError):  # a class that was typed into a notebook has no file
            digest.update(Path(inspect.getfile(head)).read_bytes())
    return f"{version('longact')}+{digest.hexdigest()[:12]}"
