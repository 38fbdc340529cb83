"""A request, a reply, and the signature check."""

import base64
import hmac
import json
import re
import time
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from google.protobuf.message import DecodeError, Message

from easyrec_stream.inputs.datahub import wire
from easyrec_stream.inputs.datahub.wire import BATCH, JSON, PROTOBUF, RAW_SIZE
from easyrec_stream.localhub.errors import HubError, invalid

MAX_REQUEST_BYTES = 4 << 20

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)
_PATH = re.compile(r"/projects(?:/([^/]+)(?:/(topics)(?:/([^/]+)(?:/(shards)(?:/([^/]+))?)?)?)?)?")
_LEVELS = ("projects", "project", "topics", "topic", "shards", "shard")


@dataclass
class Reply:
    body: bytes = b""
    content_type: str = JSON
    status: int = 200

    @staticmethod
    def of(content: dict[str, Any], status: int = 200) -> "Reply":
        return Reply(json.dumps(content).encode(), JSON, status)

    @staticmethod
    def refusal(error: HubError) -> "Reply":
        return Reply.of({"ErrorCode": error.code, "ErrorMessage": error.message}, error.status)


class Request:
    def __init__(self, method: str, target: str, headers: dict[str, str], sent: bytes) -> None:
        self.method = method
        #: Names are in lower case.
        self.headers = headers
        self.path, _, self.query = unquote(target).partition("?")
        self.content_type = headers.get("content-type", JSON).partition(";")[0].strip()
        self._sent = sent
        match = _PATH.fullmatch(self.path)
        parts = match.groups("") if match else ("",) * 5
        self.level = _LEVELS[sum(map(bool, parts))] if match else ""
        self.project, _, self.topic, _, self.shard = parts

    @property
    def is_binary(self) -> bool:
        return self.content_type in (PROTOBUF, BATCH)

    @property
    def action(self) -> str:
        if self.is_binary:
            return self.headers.get("x-datahub-request-action", "").lower()
        return self.get("Action", str, "").lower() if self.method == "POST" else ""

    @cached_property
    def body(self) -> bytes:
        encoding = self.headers.get("content-encoding")
        if not encoding:
            return self._sent
        size = checked_size(self.headers.get(RAW_SIZE, ""), RAW_SIZE)
        try:
            return wire.decompress(self._sent, encoding, size)
        except wire.WireError as error:
            raise invalid(f"The request cannot be read: {error}.") from None

    @cached_property
    def content(self) -> Any:
        try:
            return json.loads(self.body or b"{}")
        except (ValueError, RecursionError):
            raise invalid("The request's body is not JSON.") from None

    def get(self, name: str, kind: type[_T], default: _T | None = None) -> _T:
        return member(self.content, name, kind, default)

    def message(self, kind: type[_M]) -> _M:
        try:
            return kind.FromString(bytes(wire.unframe(self.body)))
        except (wire.WireError, DecodeError) as error:
            raise invalid(f"The request cannot be read: {error}.") from None


def member(content: Any, name: str, kind: type[_T], default: _T | None = None) -> _T:
    """A member of a JSON object; it is required if there is no default."""
    if not isinstance(content, dict):
        raise invalid(f"Expected a JSON object with {name}.")
    value = default if content.get(name) is None else content[name]
    if type(value) is not kind:
        raise invalid(f"{name} must be given, as {kind.__name__}.")
    return value


def checked_size(text: str, header: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise invalid(f"The header {header} must be a number of bytes.")
    if int(text) > MAX_REQUEST_BYTES:
        raise invalid(f"A request holds at most {MAX_REQUEST_BYTES:,} bytes, not {int(text):,}.")
    return int(text)


@dataclass(frozen=True)
class Keys:
    access_id: str
    access_key: str = field(repr=False)
    security_token: str | None = field(repr=False)

    def check(self, request: Request, skew_secs: int) -> None:
        headers = request.headers
        pairs = sorted(parse_qsl(request.query, True), key=lambda pair: pair[0])
        query = "&".join(f"{name}={value}" if value else name for name, value in pairs)
        lines = [request.method, headers.get("content-type", ""), headers.get("date", "")]
        lines += [f"{n}:{headers[n]}" for n in sorted(headers) if n.startswith("x-datahub-")]
        lines.append(f"{request.path}?{query}" if query else request.path)
        digest = hmac.digest(self.access_key.encode(), "\n".join(lines).encode(), "sha1")
        expected = f"DATAHUB {self.access_id}:{base64.b64encode(digest).decode()}"
        if not _same(headers.get("authorization", ""), expected):
            raise HubError("Unauthorized", "The access id or the signature is wrong.")
        if not _same(headers.get("x-datahub-security-token", ""), self.security_token or ""):
            raise HubError("Unauthorized", "The security token is wrong or missing.")
        date = parsedate_tz(headers.get("date", ""))
        if (
            date is None
            or not 0 < date[0] < 10000
            or abs(mktime_tz(date) - time.time()) > skew_secs
        ):
            raise HubError("Unauthorized", "The request's Date is too far from the server's clock.")


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
