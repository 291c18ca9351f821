"""numba's cache of compiled code, with a checksum.

numba loads whatever it finds there, so a damaged file would raise, crash or compute wrongly.
"""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba

from stores.files import replacing


def cached_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """`numba.njit` without the GIL, and with a cache that is rebuilt if it is damaged or stale."""
    try:
        kernel = numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # with no folder to write to, each process compiles it anew
        return numba.njit(function, nogil=True)
    folder, source = Path(kernel.stats.cache_path), Path(inspect.getfile(function))
    record = folder / f"{source.stem}.sha256"

    def cached_files() -> list[Path]:
        return sorted(folder.glob(f"{source.stem}.*.nb[ci]"))

    def checksum() -> bytes:
        # numba itself would not notice a change to the neighbouring code that the kernel calls.
        files = [*cached_files(), *sorted(source.parent.glob("*.py"))]
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()

    def is_valid() -> bool:
        with suppress(FileNotFoundError):  # as when another process is rebuilding it
            return record.read_bytes() == checksum()
        return False

    def run(*arguments: object) -> None:
        if not kernel.signatures:
            if not is_valid():
                for file in cached_files():
                    file.unlink(missing_ok=True)
            kernel.compile(tuple(map(numba.typeof, arguments)))
            if kernel.stats.cache_misses:
                with suppress(FileNotFoundError), replacing(record) as partial:
                    partial.write_bytes(checksum())
        kernel(*arguments)

    return run
