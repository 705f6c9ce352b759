"""An HLS client. FFmpeg's own hides the live edge, and drops TLS options for segments."""

import io
import re
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib import request
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

import av
import m3u8

from mmship.io.urls import redact_url
from mmship.io.video.tls import TlsSettings
from mmship.utils.errors import InputError, UnavailableError

MAX_DOWNLOAD_BYTES = 256 * 2**20
MAX_FAILED_SEGMENTS = 10
REQUEST_TIMEOUT_SECONDS = 10.0
_FATAL_STATUS_CODES = {400, 401, 403}


class HlsClient:
    """Loads the media playlist of the largest variant, and downloads its segments."""

    def __init__(self, url: str, tls: TlsSettings) -> None:
        self._name, parts = redact_url(url), urlsplit(url)
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        auth_handlers: list[request.BaseHandler] = []
        if parts.username:  # The credentials go to this host alone.
            credentials = unquote(parts.username), unquote(parts.password or "")
            passwords = request.HTTPPasswordMgrWithPriorAuth()
            passwords.add_password(None, urljoin(self._url, "/"), *credentials)
            auth_handlers.append(request.HTTPDigestAuthHandler(passwords))
            auth_handlers.append(request.HTTPBasicAuthHandler(passwords))
        self._opener = request.OpenerDirector()  # Without the default handlers of file: and ftp:.
        for handler in (
            request.ProxyHandler(),
            request.UnknownHandler(),
            request.HTTPHandler(),
            request.HTTPSHandler(context=tls.create_context()),
            request.HTTPRedirectHandler(),
            request.HTTPCookieProcessor(),
            *auth_handlers,
            request.HTTPDefaultErrorHandler(),
            request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)
        self._init_sections: dict[tuple[str, str | None], bytes] = {}
        self.download_error: str | None = None  # Why `open_recording` skipped a segment.
        self.reload_playlist()
        if variants := self.playlist.playlists:
            self._url = urljoin(self._base_url, max(variants, key=_get_variant_rank).uri)
            self.reload_playlist()

    def reload_playlist(self) -> None:
        data, self._base_url = self._download(self._url)
        try:
            if not (text := data.decode("utf-8-sig").lstrip()).startswith("#EXTM3U"):
                raise ValueError
            self.playlist = m3u8.loads(text)
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{self._name}: not an HLS playlist") from None
        # A low-latency playlist ends with the parts of an unfinished segment.
        self.segments: list[Any] = [segment for segment in self.playlist.segments if segment.uri]
        self.first_sequence: int = self.playlist.media_sequence or 0
        offset = 0
        for segment in self.segments:  # A range with no offset continues the previous one.
            if segment.byterange:
                start, offset = self._parse_byte_range(segment.byterange, offset)
                segment.byterange = f"{offset - start}@{start}"

    def download_segment(self, index: int) -> tuple[bytes, bytes]:
        """Return the initialization section, which may be empty, and the segment's data."""
        segment, init_data = self.segments[index], b""
        if init := segment.init_section:
            if (key := (init.uri, init.byterange)) not in self._init_sections:
                self._init_sections = {key: self._download_resource(*key)}
            init_data = self._init_sections[key]
        data = self._download_resource(segment.uri, segment.byterange)
        if segment.key and segment.key.method != "NONE":
            data = self._decrypt_segment(data, segment.key, self.first_sequence + index)
        return init_data, data

    def open_recording(self) -> io.BufferedReader:
        """Return a finished playlist's segments as one unseekable file. Sets `download_error`."""

        def iter_chunks() -> Iterator[bytes]:
            previous_init_data, failure_count = b"", 0
            for index in range(len(self.segments)):
                try:
                    init_data, data = self.download_segment(index)
                except InputError as error:
                    if not index:
                        raise
                    self.download_error = f"{error} for HLS segment {index + 1}"
                    if (failure_count := failure_count + 1) == MAX_FAILED_SEGMENTS:
                        return
                    continue
                yield data if init_data == previous_init_data else init_data + data
                previous_init_data = init_data

        return io.BufferedReader(_ChunkReader(iter_chunks()))

    def _parse_byte_range(self, byte_range: str, default_start: int = 0) -> tuple[int, int]:
        if not (match := re.fullmatch(r"(\d+)(?:@(\d+))?", byte_range.strip())):
            raise InputError(f"{self._name}: invalid byte range in the HLS playlist")
        start = int(match[2] or default_start)
        return start, start + int(match[1])

    def _download_resource(self, uri: str, byte_range: str | None = None) -> bytes:
        headers = {}
        if byte_range:
            start, end = self._parse_byte_range(byte_range)
            headers["Range"] = f"bytes={start}-{end - 1}"
        return self._download(urljoin(self._base_url, uri), headers)[0]

    def _download(self, url: str, headers: dict[str, str] | None = None) -> tuple[bytes, str]:
        """Return the content, and the URL after redirects. No error contains the URL."""
        try:
            query = request.Request(url, headers={"User-Agent": "mmship", **(headers or {})})
            with self._opener.open(query, timeout=REQUEST_TIMEOUT_SECONDS) as response:
                data = response.read(MAX_DOWNLOAD_BYTES)
                if len(data) == MAX_DOWNLOAD_BYTES:
                    raise InputError(f"{self._name}: an HLS segment exceeds 256 MB")
                if response.length:
                    raise UnavailableError(f"{self._name}: the connection was closed")
                return data, response.url
        except InputError:
            raise
        except HTTPError as error:
            error.close()
            error_type = InputError if error.code in _FATAL_STATUS_CODES else UnavailableError
            raise error_type(f"{self._name}: server returned {error.code}") from None
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            cause = getattr(reason, "strerror", None) or type(reason).__name__
            cause = "read timeout" if isinstance(reason, TimeoutError) else cause
            raise UnavailableError(f"{self._name}: {cause}") from None

    def _decrypt_segment(self, data: bytes, key: Any, sequence: int) -> bytes:
        if key.method != "AES-128":
            raise InputError(f"{self._name}: HLS encryption other than AES-128 is not supported")
        options = {
            "key": self._download_resource(key.uri).hex(),
            "iv": (key.iv[2:] if key.iv else f"{sequence:x}").zfill(32),
        }
        with TemporaryDirectory() as directory:  # Python has no AES, and FFmpeg's needs a URL.
            (path := Path(directory, "segment")).write_bytes(data)
            with av.open(f"crypto:file:{path}", "r", "data", container_options=options) as plain:
                return b"".join(map(bytes, plain.demux()))


def _get_variant_rank(variant: Any) -> tuple[int, int]:
    width, height = variant.stream_info.resolution or (0, 0)
    return width * height, variant.stream_info.bandwidth or 0


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._chunk.readinto(buffer)):
            if (chunk := next(self._chunks, None)) is None:
                break
            self._chunk = io.BytesIO(chunk)
        return size
