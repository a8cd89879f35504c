"""The cluster key: one self-signed certificate and its private key, which both ends of a connection present."""

import functools
import os
import ssl
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import platformdirs

from mpj.core import disk
from mpj.core.errors import UserError, reason
from mpj.host import linux

_HEADER = b"mpjrun cluster key, format 1\n"  # PEM ignores text outside its markers

# Set in a process that has no key, and reaches daemons with a credential from the scheduler. It may block.
stand_in: Callable[[], ssl.SSLContext] | None = None


def path() -> Path:
    return platformdirs.user_config_path("mpj") / "cluster.key"


def exists() -> bool:
    return os.path.lexists(path())


def generate() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    secret = Ed25519PrivateKey.generate()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mpjrun cluster")])
    # Valid at any date, so that a node with a wrong clock still works.
    dates = datetime(1970, 1, 1), datetime(9999, 12, 31)
    builder = x509.CertificateBuilder(name, name, secret.public_key(), x509.random_serial_number(), *dates)
    private = secret.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return _HEADER + private + builder.sign(secret, None).public_bytes(forms.Encoding.PEM)


def install(content: bytes, replace: bool) -> bool:
    """Write the key, whole or not at all. False if there is one already and it is not to be replaced."""
    import tempfile

    path().parent.mkdir(0o700, parents=True, exist_ok=True)
    with disk.writing(path()), tempfile.TemporaryDirectory(dir=path().parent) as folder:
        draft = Path(folder, "key")
        draft.touch(0o600)
        draft.write_bytes(content)
        try:
            (os.replace if replace else os.link)(draft, path())
        except FileExistsError:
            return False
    return True


def ephemeral_context(content: bytes, server: bool) -> ssl.SSLContext:
    """Like `context`, for a key that lasts for one job and is never written to disk."""
    file, name = linux.file_in_memory(content)
    with file:
        return _trusting(name, server)


def credential_context(credential: str, cluster: str) -> ssl.SSLContext:
    """TLS for a user with a credential, who accepts only a peer that has the key of the `cluster` certificate."""
    file, name = linux.file_in_memory(credential.encode())
    with file:
        return _trusting(name, False, cluster)


def ticket_context(content: bytes) -> tuple[ssl.SSLContext, str]:
    """TLS for a listener whose peers show tickets in place of the key, and the certificate by which they know it."""
    tls = ephemeral_context(content, server=True)
    tls.verify_mode = ssl.CERT_NONE
    return tls, content[content.index(b"-----BEGIN CERTIFICATE-----") :].decode()


def call_back_context(settings: Mapping[str, Any]) -> ssl.SSLContext:
    """TLS for a shepherd that has been sent the job's key, or else only its certificate."""
    if "key" in settings:
        return ephemeral_context(settings["key"].encode(), server=False)
    return _trusting(None, False, settings["certificate"])


def _trusting(file: str | Path | None, server: bool, trusted: str | None = None) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_REQUIRED
    if server:
        tls.num_tickets = 0
    if file:
        tls.load_cert_chain(file, password="")
    tls.load_verify_locations(None if trusted else file, cadata=trusted)
    return tls


@functools.lru_cache(2)
def _loaded(file: Path, version: object, server: bool) -> ssl.SSLContext:
    return _trusting(file, server)


def context(server: bool) -> ssl.SSLContext:
    """TLS that accepts only a peer with the cluster key."""
    try:
        if (status := path().stat()).st_mode & 0o077:
            raise UserError(f"others can read the cluster key; run `chmod 600 {path()}`")
        return _loaded(path(), (status.st_ino, status.st_ctime_ns), server)
    except FileNotFoundError:
        raise UserError(f"there is no cluster key at {path()}; copy it there, or run `mpjdaemon init`") from None
    except ssl.SSLError:
        raise UserError(f"{path()} is not a cluster key; copy it again, or run `mpjdaemon init --force`") from None
    except OSError as error:
        raise UserError(f"cannot read {path()}: {reason(error)}") from None
