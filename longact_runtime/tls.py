"""Keeping one broken TLS connection from taking the healthy ones with it.

Python leaves a failed write's error in OpenSSL's queue for the thread. The next connection that
has nothing to read gets that error as its own (CPython's issue 148594). So one dead worker could
cut a whole cluster off.
"""

import ssl
from contextlib import suppress


class _ClearingSocket(ssl.SSLSocket):
    def close(self) -> None:
        super().close()
        # Python has no call that empties the queue, but it does so after this one has failed.
        with suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")


def dask_setup(server: object = None) -> None:
    """Protect this process. dask calls a function of this name in a module that it preloads."""
    ssl.SSLContext.sslsocket_class = _ClearingSocket
