"""Users' credentials under `--accounts`: short-lived X.509 certificates that say what their holder may do on a node.

The cluster's own certificate is no authority, so nothing that trusts only it accepts a credential: not the scheduler,
not a user, and not a daemon without `--accounts`. Credentials are issued under a second certificate for the same key,
which is made when it is needed and which only daemons with `--accounts` trust.
"""

import base64
import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

from mpj.core.errors import UserError
from mpj.core.spec import Share
from mpj.net import key

_SCHEME = "mpj-permit-1:"  # of the URI that holds the Permit, as the certificate's alternative name
_ALWAYS = datetime(1970, 1, 1), datetime(9999, 12, 31)
_AUTHORITY = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mpjrun accounts")])


class Permit(Struct, frozen=True, kw_only=True):
    user: str
    uid: int
    kept_prefix: str  # how the names of the job's kept folders begin; they may be fetched
    job_id: str = ""  # the one job that may be started, if any
    shares: dict[str, list[Share]] = {}  # by the daemon's identity, which is new each time that it starts
    seconds: float | None = None  # after which the daemon ends the job


class Authority:
    def __init__(self) -> None:
        """Raises UserError if the cluster key is missing or unusable."""
        check_root(key.path())
        key.context(server=True)
        content = key.path().read_bytes()
        secret = forms.load_pem_private_key(content, None)
        assert isinstance(secret, Ed25519PrivateKey)
        self._secret = secret
        self._cluster = x509.load_pem_x509_certificate(content)

    def issue(self, permit: Permit, seconds: float) -> tuple[str, str]:
        """A new private key with its certificate; and the cluster's certificate, by which the user knows a daemon."""
        secret = Ed25519PrivateKey.generate()
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"uid {permit.uid}")])
        dates = _ALWAYS[0], datetime.now(UTC) + timedelta(seconds=seconds)
        uri = x509.UniformResourceIdentifier(_SCHEME + base64.urlsafe_b64encode(msgspec.json.encode(permit)).decode())
        certificate = (
            x509.CertificateBuilder(_AUTHORITY, name, secret.public_key(), x509.random_serial_number(), *dates)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.CLIENT_AUTH]), critical=True)
            .add_extension(x509.SubjectAlternativeName([uri]), critical=False)
            .sign(self._secret, None)
        )
        private = secret.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
        return private.decode() + _pem(certificate), _pem(self._cluster)

    def daemon_context(self) -> ssl.SSLContext:
        """TLS that accepts a peer with the cluster key or a credential."""
        public = self._secret.public_key()
        builder = x509.CertificateBuilder(_AUTHORITY, _AUTHORITY, public, x509.random_serial_number(), *_ALWAYS)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        tls = key.ephemeral_context(key.path().read_bytes(), server=True)
        tls.load_verify_locations(cadata=_pem(builder.sign(self._secret, None)))
        return tls

    def permit_of(self, peer: ssl.SSLObject) -> Permit | None:
        """What a peer that `daemon_context` has accepted may do. None if it holds the cluster key itself."""
        certificate = x509.load_der_x509_certificate(peer.getpeercert(binary_form=True) or b"")
        if certificate == self._cluster:
            return None
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
        return msgspec.json.decode(base64.urlsafe_b64decode(uri.removeprefix(_SCHEME)), type=Permit)


def check_root(*trusted: str | Path) -> None:
    """Raises UserError unless we are root, and nobody else can change these files, or owns a folder above them."""
    if os.geteuid():
        raise UserError("--accounts needs root, to run each job as its user; without it, jobs run as you")
    for path in (Path(each).resolve() for each in trusted):
        for part in filter(Path.exists, [path, *path.parents]):
            status = part.stat()
            if status.st_uid or (part == path and status.st_mode & (0o022 if status.st_gid else 0o002)):
                raise UserError(f"--accounts trusts {path}, so {part} must be root's, and not writable by others")


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(forms.Encoding.PEM).decode()
