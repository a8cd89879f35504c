"""Issue and read users' credentials. It is slow to import, so only `--accounts` does.

The cluster's own certificate is no authority, so nothing that trusts only it accepts a credential: not the scheduler,
not a user, and not a daemon without `--accounts`. Credentials are issued under a second certificate for the same key,
which is made when it is needed and which only daemons with `--accounts` trust.
"""

import base64
import ssl
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mpj.net import key
from mpj.net.credentials import Permit
from mpj.net.root_files import check_root

_SCHEME = "mpj-permit-1:"  # of the URI that holds the Permit, as the certificate's alternative name
_ALWAYS = datetime(1970, 1, 1), datetime(9999, 12, 31)
_AUTHORITY = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mpjrun accounts")])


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


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(forms.Encoding.PEM).decode()
