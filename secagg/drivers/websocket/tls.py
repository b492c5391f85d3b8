"""TLS on both sides, and the value that ties an admission to one server."""

import hashlib
import ipaddress
import ssl
from os import PathLike

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from secagg._files import user_path
from secagg.errors import UsageError

File = str | PathLike[str]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def server_context(certificate: File, key: File) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        # With no password given, OpenSSL would wait for one on the terminal.
        context.load_cert_chain(user_path(certificate), user_path(key), password="")
    except OSError as error:
        raise UsageError(
            f"{key} must be the unencrypted PEM key of the certificate {certificate}: {error}"
        ) from None
    return context


def client_context(ca: File | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca and user_path(ca))
    except OSError as error:
        raise UsageError(f"cannot read PEM certificates from {ca}: {error}") from None


def own_binding(certificate: File | None) -> bytes:
    """Return the hash of the certificate that this server's clients see."""
    if certificate is None:
        return b""
    try:
        chain = x509.load_pem_x509_certificates(user_path(certificate).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the certificate {certificate}: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"{certificate} is not a PEM certificate") from None
    return chain[0].fingerprint(hashes.SHA256())


def peer_binding(connection: ssl.SSLObject | None) -> bytes:
    """Return the hash of the certificate that a client was shown."""
    if connection is None:
        return b""
    return hashlib.sha256(connection.getpeercert(binary_form=True) or b"").digest()
