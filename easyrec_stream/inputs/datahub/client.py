"""Signed requests about one topic, with the service's errors turned into ours."""

import calendar
import functools
import json
import re
import time
from collections.abc import Mapping
from email.utils import formatdate, parsedate_to_datetime
from typing import Any

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.inputs.datahub import wire
from easyrec_stream.inputs.datahub.credentials import Credentials
from easyrec_stream.inputs.datahub.transport import ReplyTooLargeError, Response, Transport
from easyrec_stream.protos.source_pb2 import DatahubServer
from easyrec_stream.stream.reader import now_ms

#: For this long during resharding, the service may deny that a topic or shard exists.
RESHARDING_SECS = 10.0

_NOT_FOUND = {"NoSuchProject", "NoSuchTopic", "NoSuchShard", "ResourceNotFound"}
#: The request was not carried out. The official SDKs send it again, whatever the HTTP status.
BUSY = {"LimitExceeded", "ExpiredAccessToken", "TopicOffline", "ShardNotReady"}
_TEMPORARY = {"InternalServerError", "ServiceUnavailable", "ServiceInProcess"}
# The HTTP status of most codes is not documented, so a known code takes precedence over it.
_PERMANENT = _NOT_FOUND | {
    "InvalidCursor",
    "InvalidOperation",
    "InvalidParameter",
    "InvalidSchema",
    "InvalidShardOperation",
    "InvalidUriSpec",
    "MalformedRecord",
    "NoPermission",
    "OperationDenied",
    "ProjectAlreadyExist",
    "SeekOutOfRange",
    "TopicAlreadyExist",
    "Unauthorized",
}


class ServiceError(SourceError):
    """An error reply, with DataHub's ErrorCode."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class RefusedError(ServiceError):
    """The service understood the request and will not carry it out."""


class BusyError(ServiceError, TransientError):
    """The service did not carry out the request, but may later."""


class DamagedReplyError(TransientError):
    """A reply cannot be parsed, most likely because it was damaged in transit."""

    def __init__(self, message: str, size: int) -> None:
        super().__init__(message)
        self.size = size


class Client:
    """Thread-safe. Nothing is looked up or opened before the first request."""

    def __init__(self, source: DatahubServer) -> None:
        for setting in ("project", "topic"):
            if not re.fullmatch(r"\w+", value := getattr(source, setting), re.ASCII):
                raise ConfigError(
                    f"Set {setting} to the DataHub {setting}'s name: letters, digits and "
                    f"underscores, not {value!r}."
                )
        self._source = source
        self._transport = Transport(_endpoint(source), source.ca_file, source.request_timeout_secs)
        self.name = f"{source.project}/{source.topic}"
        self.project_path = f"/projects/{source.project}"
        self.topic_path = f"{self.project_path}/topics/{source.topic}"
        # A signature does not cover the body, so a shard's reads within one second share theirs.
        self._signed = functools.lru_cache(maxsize=256)(_signed_headers)
        self._topic_seen = False
        self._missing_since: dict[str, float] = {}
        #: How far the service's clock is ahead of ours; None until a reply has had a date.
        self.clock_offset_ms: int | None = None

    def call(self, path: str, request: dict[str, Any] | None = None) -> dict[str, Any]:
        """A GET, or with `request` a POST, in JSON."""
        return self.call_sized(path, request)[0]

    def call_sized(
        self, path: str, request: dict[str, Any] | None, max_bytes: int | None = None
    ) -> tuple[dict[str, Any], int]:
        """Like `call`, but also gives the reply's size."""
        body = b"" if request is None else json.dumps(request).encode()
        content = self._send(path, {"Content-Type": wire.JSON}, body, max_bytes)
        try:
            # A value that is not UTF-8 must reject only its record, not the whole reply.
            reply = json.loads(content.decode(errors="surrogateescape") or "{}")
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise self.damaged("it is not a JSON object", len(content))
        return reply, len(content)

    def call_binary(
        self,
        path: str,
        action: str,
        content_type: str,
        payload: bytes,
        max_bytes: int | None = None,
    ) -> memoryview:
        headers = {"Content-Type": content_type, "x-datahub-request-action": action}
        body = wire.frame(payload)
        if len(body) > 1024 and len(compressed := wire.compress(body, "lz4")) < len(body):
            headers |= {"Content-Encoding": "lz4", wire.RAW_SIZE: str(len(body))}
            body = compressed
        content = self._send(path, headers, body, max_bytes)
        try:
            return wire.unframe(content)
        except wire.WireError as error:
            raise self.damaged(error, len(content)) from None

    def damaged(self, why: object, size: int = 0) -> DamagedReplyError:
        return DamagedReplyError(
            f"A reply from {self._transport.url} about {self.name} is damaged: {self.quote(why)}.",
            size,
        )

    def quote(self, text: object) -> str:
        return Credentials.find(self._source).quote(text)

    def close(self) -> None:
        self._transport.close()

    def _send(
        self, path: str, headers: dict[str, str], body: bytes, max_bytes: int | None
    ) -> bytes:
        max_bytes = max_bytes or wire.MAX_REPLY_BYTES
        method = "POST" if body else "GET"
        # Looked up for each request, so that a job can renew the token in its environment.
        credentials = Credentials.find(self._source, renew=True)
        sent_ms = now_ms()
        signed = self._signed(credentials, method, path, tuple(headers.items()), sent_ms // 1000)
        response = self._transport.send(method, path, signed, body, max_bytes)
        self._note_date(response, sent_ms)
        try:
            content = _decompressed(response, max_bytes)
        except wire.TooLargeError as error:
            raise ReplyTooLargeError(self._transport.url, error) from None
        except wire.WireError as error:
            raise self.damaged(error, len(response.body)) from None
        if not 200 <= response.status < 300:
            raise self._error(path, response, content)
        self._topic_seen |= path.startswith(self.topic_path)
        self._missing_since.pop(path, None)
        return content

    def _note_date(self, response: Response, sent_ms: int) -> None:
        """Updates the clock offset only if the reply's date, in whole seconds, contradicts it.

        The new offset is the lowest that fits, since too high a one would end a read early.
        """
        if (date_ms := _date_ms(response.headers.get("date", ""))) is not None:
            lowest, highest = date_ms - now_ms(), date_ms + 1000 - sent_ms
            offset = self.clock_offset_ms or 0
            self.clock_offset_ms = offset if lowest <= offset <= highest else lowest

    def _error(self, path: str, response: Response, content: bytes) -> SourceError:
        status = response.status
        try:
            reply = json.loads(content)
            code, words = self.quote(reply["ErrorCode"]), self.quote(reply.get("ErrorMessage", ""))
        except (ValueError, LookupError, TypeError, RecursionError):
            code, words = "", ""
        message = f"{self._transport.url} answered {code or f'HTTP {status}'} for {self.name}"
        if words:
            message += f": {words.rstrip('.')}"
        if request_id := response.headers.get("x-datahub-request-id"):
            message += f" (request {self.quote(request_id)})"
        message += "."
        if code in _NOT_FOUND and self._topic_seen:
            since = self._missing_since.setdefault(path, time.monotonic())
            if time.monotonic() - since < RESHARDING_SECS:
                return BusyError(message, code)
        if code == "ExpiredAccessToken":
            message += " Renew security_token or ALIBABA_CLOUD_SECURITY_TOKEN."
        if code in BUSY or (status == 429 and code not in _PERMANENT):
            return BusyError(message, code)
        # An unknown code in a reply from DataHub itself may be the result of damage in transit.
        unclear = bool(request_id) and status >= 400 and status not in (401, 403)
        if code in _TEMPORARY or (
            code not in _PERMANENT and (status >= 500 or status == 408 or unclear)
        ):
            return TransientError(message)
        return RefusedError(f"{message} {self._advice(code, response)}".strip(), code)

    def _advice(self, code: str, response: Response) -> str:
        if code == "Unauthorized" or (
            code and code not in _PERMANENT and response.status in (401, 403)
        ):
            skew = abs(self.clock_offset_ms or 0) / 1000
            clock = f" Also set this machine's clock: it is {skew:.0f} s off." if skew > 60 else ""
            return f"Check {Credentials.find(self._source).origin}.{clock}"
        if code in ("NoPermission", "OperationDenied"):
            origin = Credentials.find(self._source).origin
            return f"Give the account access to this topic, or check {origin}."
        if code == "NoSuchProject":
            return "Check the setting `project`, and that `endpoint` is in the project's region."
        if code in ("NoSuchTopic", "ResourceNotFound"):
            return "Check the settings `topic` and `project`."
        if 300 <= response.status < 400:
            return "Redirects are not followed: set endpoint to the service's own address."
        return "" if code else "Check that endpoint is a DataHub service."


def _endpoint(source: DatahubServer) -> str:
    endpoint = source.endpoint or source.region
    if not endpoint:
        raise ConfigError(
            "Set endpoint to DataHub's address, such as https://dh-cn-hangzhou.aliyuncs.com."
        )
    if not source.endpoint and re.fullmatch(r"[a-z]{2}(-[a-z0-9]+)+", endpoint):
        raise ConfigError(
            f"region is another name for endpoint, and takes an address, such as "
            f"https://dh-{endpoint}.aliyuncs.com."
        )
    if source.region and source.region != endpoint and "://" in source.region:
        raise ConfigError("region is another name for endpoint, and they differ. Remove one.")
    return endpoint


def _signed_headers(
    credentials: Credentials, method: str, path: str, own: tuple[tuple[str, str], ...], second: int
) -> Mapping[str, str]:
    headers = dict(own) | {
        "Accept-Encoding": "lz4",
        "Date": formatdate(second, usegmt=True),
        "User-Agent": "easyrec-stream",
        "x-datahub-client-version": "1.1",
    }
    credentials.sign(method, path, headers)
    return headers


def _decompressed(response: Response, max_bytes: int) -> bytes:
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding in ("", "identity", "none"):
        return response.body
    size = response.headers.get(wire.RAW_SIZE, "")
    if not re.fullmatch(r"[0-9]{1,20}", size):
        raise wire.WireError("it is compressed but does not give its size")
    return wire.decompress(response.body, encoding, int(size), max_bytes)


@functools.lru_cache(maxsize=4)
def _date_ms(date: str) -> int | None:
    try:
        return calendar.timegm(parsedate_to_datetime(date).utctimetuple()) * 1000
    except (ValueError, OverflowError):
        return None
