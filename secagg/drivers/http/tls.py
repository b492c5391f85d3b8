"""TLS on both sides, and the host names that tie a signed request to one server."""

import ipaddress
import ssl

from cryptography import x509

from secagg._files import File, user_path
from secagg.errors import UsageError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def server_context(certificate: File, key: File) -> ssl.SSLContext:
    host_names(certificate)  # OpenSSL's error would not say which of the two files is wrong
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
        return ssl.create_default_context(cafile=None if ca is None else user_path(ca))
    except OSError as error:
        raise UsageError(f"cannot read PEM certificates from {ca}: {error}") from None


def host_names(certificate: File | None) -> frozenset[str]:
    """Return the names under which clients accept `certificate`. A renewal keeps them."""
    if certificate is None:
        return frozenset()
    try:
        own = x509.load_pem_x509_certificates(user_path(certificate).read_bytes())[0]
    except OSError as error:
        raise UsageError(f"cannot read the certificate {certificate}: {error.strerror}") from None
    except ValueError:
        raise UsageError(f"{certificate} is not a PEM certificate") from None
    names = [name.value for name in own.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)]
    for extension in own.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += [name.value for name in extension.value]
    return frozenset(str(name).lower() for name in names)


def is_named(host: str, names: frozenset[str]) -> bool:
    return host in names or f"*.{host.partition('.')[2]}" in names
