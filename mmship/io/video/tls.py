"""Certificate verification for https and rtsps sources."""

import re
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mmship.io.urls import redact_url
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes

HANDSHAKE_TIMEOUT_SECONDS = 5.0
_TLS_PORTS = {"https": 443, "rtsps": 322}
_PEM_PATTERN = re.compile(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----")


@dataclass(frozen=True, slots=True)
class TlsSettings:
    """The certificates that a connection trusts.

    A server whose own certificate is in `ca_file` is pinned: cameras sign their own certificates,
    and rarely for the address at which they are reached.
    """

    ca_file: Path | None = None  # None selects the system's certificates.
    pinned_certificate: bytes | None = None  # DER.
    pinned_name: str | None = None

    def get_ffmpeg_options(self) -> dict[str, str]:
        # FFmpeg's GnuTLS build looks only in Red Hat's location, so Python finds the bundle.
        ca_file = self.ca_file or ssl.get_default_verify_paths().cafile
        options = {"tls_verify": "1", "ca_file": ca_file, "verifyhost": self.pinned_name}
        return {key: str(value) for key, value in options.items() if value}

    def create_context(self) -> ssl.SSLContext:
        if self.pinned_certificate:
            context = ssl.create_default_context(cadata=self.pinned_certificate)
            context.check_hostname = False
        else:
            context = ssl.create_default_context(cafile=self.ca_file)
        # As in FFmpeg: accept a leaf as the trust anchor, and missing X.509 extensions.
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def read_certificates(path: Path) -> list[bytes]:
    """Return the certificates of a PEM file, as DER."""
    text = read_bytes(path, 16).decode("latin-1")
    with suppress(ValueError, ssl.SSLError):
        ssl.create_default_context(cafile=path)
        if blocks := _PEM_PATTERN.findall(text):
            return [ssl.PEM_cert_to_DER_cert(block) for block in blocks]
    raise InputError(f"{path}: not a PEM certificate")


def verify_server(url: str, ca_file: Path | None) -> TlsSettings:
    """Return the settings for `url`, or raise `InputError` if its certificate is not trusted.

    This handshake finds a pinned certificate and the cause of a failure, which FFmpeg reports
    only as an I/O error. The stream's own connection is verified again.
    """
    settings, parts = TlsSettings(ca_file), urlsplit(url)
    if parts.scheme not in _TLS_PORTS:
        return settings
    address = parts.hostname or "", parts.port or _TLS_PORTS[parts.scheme]
    try:
        if ca_file:
            context = settings.create_context()
            context.check_hostname = False
            certificate, fields = _fetch_certificate(address, context)
            if certificate in read_certificates(ca_file):
                return TlsSettings(ca_file, certificate, _get_subject_name(fields))
        _fetch_certificate(address, settings.create_context())
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"{redact_url(url)}: TLS certificate not trusted: {error.verify_message.rstrip('.')}; "
            "pass the camera's own certificate, or its authority's, as --ca-file"
        ) from None
    except OSError:
        pass  # The stream's own connection reports it, or succeeds through a proxy.
    return settings


def _fetch_certificate(address: tuple[str, int], context: ssl.SSLContext) -> tuple[Any, Any]:
    with (
        socket.create_connection(address, HANDSHAKE_TIMEOUT_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=address[0]) as secured,
    ):
        return secured.getpeercert(binary_form=True), secured.getpeercert()


def _get_subject_name(fields: dict[str, Any]) -> str | None:
    names = [*fields.get("subjectAltName", ()), *(rdn[0] for rdn in fields["subject"])]
    return next((name for key, name in names if key in ("DNS", "IP Address", "commonName")), None)
