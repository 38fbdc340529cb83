"""What the stored formats of monitoring have in common."""

import base64
import contextlib
import json
import zlib
from collections.abc import Iterator
from typing import Any

from easyrec_stream import storage
from easyrec_stream.errors import MonitorError

FORMAT_VERSION = 1
_DAMAGE_ADVICE = (
    "Check the path. Training depends on nothing in model_dir/monitor, so a damaged file there "
    "may be deleted."
)


def header(kind: str) -> dict[str, Any]:
    return {"format": f"easyrec-stream {kind}", "format_version": FORMAT_VERSION}


def check_header(found: Any, kind: str, path: str) -> None:
    _check_kind(found, kind, path)
    storage.check_version(int(found["format_version"]), FORMAT_VERSION, path, MonitorError)


def _check_kind(found: Any, kind: str, path: str) -> None:
    if found.get("format") != header(kind)["format"]:
        raise MonitorError(f"{path} is not a {kind} file of easyrec-stream. Check the path.")


@contextlib.contextmanager
def decoding(kind: str, path: str) -> Iterator[None]:
    """Turns whatever a damaged file makes its parser raise into one clear error."""
    try:
        yield
    except (
        AttributeError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise MonitorError(
            f"{path} is damaged, or is not a {kind} file ({type(error).__name__}: {error!s:.100}). "
            f"{_DAMAGE_ADVICE}"
        ) from None


def read_file(path: str) -> bytes:
    content = storage.read_bytes(path)
    if content is None:
        raise MonitorError(f"{path} does not exist. Check the path.")
    return content


def read_json(kind: str, path: str) -> dict[str, Any]:
    advice = f"Perhaps it is not a {kind} file. {_DAMAGE_ADVICE}"
    found = storage.read_document(path, FORMAT_VERSION, MonitorError, advice, dict)
    if found is None:
        raise MonitorError(f"{path} does not exist. Check the path.")
    _check_kind(found, kind, path)
    return found


def write_json(kind: str, path: str, content: dict[str, Any]) -> None:
    storage.write_text(path, json.dumps(header(kind) | content, allow_nan=False), private=True)


def to_text(data: bytes) -> str:
    # zlib's checksum keeps damaged bytes from a sketch's native parser.
    return base64.b64encode(zlib.compress(data, 1)).decode()


def from_text(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text, validate=True))
