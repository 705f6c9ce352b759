"""Parsing of stream URLs and camera indices, and credential redaction."""

import os
import re
from pathlib import Path

from mmship.utils.errors import InputError

SCHEMES = ("rtsp", "rtsps", "http", "https")
_URL_PATTERN = re.compile(r"(?is)([a-z][a-z\d+]+):/+(.*)")  # Path() drops a slash.
_CAMERA_PATTERN = re.compile(r"(?:/dev/video)?(\d{1,3})")
_HOST_PATTERN = re.compile(r"(?i)([\w.-]*|\[[\da-f:.]+\])(:\d{1,5})?")
_MALFORMED_URL_PATTERN = re.compile(
    r"""(?isx)
    (?P<scheme> [a-z\d+]*[:;\s]*// | [a-z\d+]{2,}[:;]\\+ | (?:rtsp|http)s?(?:[:;\s]/*|/) )
    | [^/\\]*:(?![/\\]).*@ | [^/\\]+@[^/\\]*:\d    # User info.
    | (?: [\w.-]+:\d+ | \d+(?:\.\d+){3} | [\w-]+(?:\.[\w-]+)*\.[a-z]{2,} | localhost | \[.*\]\S* )
      [/?]                                         # A host, then a path.
    | .*[?&;]\w+= | .*(?:pass|pwd|token|key|secret|auth)\w*=
    """
)


def resolve_source(source: object) -> str:
    """Replace `env:NAME` with that variable's value, which keeps a password out of `ps`."""
    text = str(source)
    if not text.startswith("env:"):
        return text
    name = redact_url(text)
    if not (value := os.environ.get(text[4:])):
        raise InputError(f"{name}: that variable is not set")
    match = _URL_PATTERN.fullmatch(value.strip())
    is_url = match and match[1].lower() in SCHEMES
    if not (is_url or _CAMERA_PATTERN.fullmatch(value) or _is_existing_path(value)):
        raise InputError(  # The value may be a secret in any form, so it is not shown.
            f"{name}: its value is neither an existing file nor a URL of {', '.join(SCHEMES)}"
        )
    return value


def parse_stream_url(source: str) -> str | None:
    """Return `source` as a normalized URL, or None if it is a path."""
    if not (match := _URL_PATTERN.fullmatch(source.strip())):
        return None
    if match[1].lower() not in SCHEMES:
        raise InputError(f"{redact_url(source)}: expected a file, or one of {', '.join(SCHEMES)}")
    return f"{match[1].lower()}://{match[2]}"


def parse_camera_index(source: str) -> int | None:
    match = _CAMERA_PATTERN.fullmatch(source)
    is_path = match and (Path(source).is_file() or Path(source).is_dir())
    return int(match[1]) if match and not is_path else None


def is_remote_source(source: object) -> bool:
    """Return whether `source` is a stream or a camera, not a file or directory."""
    text = resolve_source(source)
    return bool(parse_stream_url(text)) or parse_camera_index(text) is not None


def create_missing_source_error(source: str) -> InputError:
    name = redact_url(source)
    hint = "" if name == source else f", and no URL of the form {SCHEMES[0]}://HOST/PATH"
    return InputError(f"{name}: no such file or directory{hint}")


def redact_url(text: str) -> str:
    """Reduce a URL, even a malformed one, to its scheme, host and port. Other text is unchanged.

    Cameras accept secrets in the user info, the path and the query alike.
    """
    if option := re.fullmatch(r"(?s)(--[\w-]+=)(.*)", text):
        return option[1] + redact_url(option[2])
    if match := _URL_PATTERN.fullmatch(text.strip()):
        return f"{match[1]}://{_redact_location(match[2])}"
    url = text.strip(" \t\r\n'\"")
    if not (match := _MALFORMED_URL_PATTERN.match(url)):
        return text
    if _is_existing_path(text) or _is_existing_path(re.split("(?<=[^/])/", url)[0]):
        return text
    scheme = match["scheme"] or ""
    return scheme + _redact_location(url[len(scheme) :])


def _redact_location(location: str) -> str:
    user_info, _, rest = location.rpartition("@")
    host, tail = re.split(r"(?s)(?=[/\\?#;])|$", rest, maxsplit=1)
    # After a separator, the @ may be part of a path or a parameter, and `host` part of a secret.
    if re.search(r"[/\\?#]", user_info) or not _HOST_PATTERN.fullmatch(host):
        return "..."
    return host + ("/..." if tail.strip("/") else "")


def _is_existing_path(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path.exists raises on a long name before 3.14)
