"""Certificates that are held in memory."""

import os
import ssl
import sys
import tempfile


def present(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """`ssl` reads only files. The empty password keeps it from prompting for an encrypted key's."""
    both = certificate + b"\n" + key
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        # A pod's root is read-only, so it has no place for a temporary file.
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as memory:
            memory.write(both)
            tls.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(both)
            tls.load_cert_chain(file.name, password="")
