"""HTTP over keep-alive connections, which another thread can interrupt."""

import contextlib
import select
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import Any
from urllib.parse import urlsplit

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.inputs.datahub import wire


class UnreachableError(TransientError):
    """No connection could be made, so the request was certainly not carried out."""


class ReplyTooLargeError(SourceError):
    def __init__(self, url: str, why: wire.TooLargeError) -> None:
        super().__init__(f"A reply from {url} is too large: {why}. Check the setting `endpoint`.")
        self.why = why


@dataclass(frozen=True)
class Response:
    status: int
    #: The names are in lower case.
    headers: Mapping[str, str]
    body: bytes


class _Connection(HTTPConnection):
    """Sends a request in one write. http.client sends its headers and its body separately."""

    auto_open = 0  # It would reconnect without TLS.

    def exchange(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> HTTPResponse:
        self._unsent: list[bytes] = []
        self.request(method, path, body or None, headers)
        super().send(b"".join(self._unsent))
        self._unsent.clear()
        return self.getresponse()

    def send(self, data: Any) -> None:
        self._unsent.append(data)


class Transport:
    """Thread-safe. It follows no redirect and repeats no request."""

    def __init__(self, endpoint: str, ca_file: str, timeout_secs: float) -> None:
        self._secure, self._host, self._port, self._authority = _parse_endpoint(endpoint)
        if ca_file and not self._secure:
            raise ConfigError("ca_file is set, but endpoint does not start with https://.")
        if not 0 < timeout_secs <= 86_400:
            raise ConfigError("request_timeout_secs must be above 0 and at most 86400.")
        self.url = f"{'https' if self._secure else 'http'}://{self._authority}"
        self._ca_file = ca_file
        self._timeout = timeout_secs
        self._tls: ssl.SSLContext | None = None
        self._lock = threading.Lock()
        self._idle: list[_Connection] = []
        self._busy: set[socket.socket] = set()
        self._closed = False

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, max_bytes: int
    ) -> Response:
        connection = self._reuse() or self._connect()
        sock = connection.sock
        assert isinstance(sock, socket.socket)
        reusable = False
        try:
            deadline = time.monotonic() + self._timeout
            headers = {**headers, "Host": self._authority}
            with connection.exchange(method, path, headers, body) as reply:
                content = _read_body(reply, deadline, max_bytes)
            received = {name.lower(): value for name, value in reply.headers.raw_items()}
            reusable = connection.sock is not None
            return Response(reply.status, received, content)
        except wire.TooLargeError as error:
            raise ReplyTooLargeError(self.url, error) from None
        except (OSError, HTTPException, ValueError) as error:
            self._check_open()
            if isinstance(error, TimeoutError):
                raise TransientError(
                    f"{self.url} did not answer within {self._timeout:g} s (request_timeout_secs)."
                ) from None
            # Show only the type, since the text of these errors may quote what the server sent.
            raise TransientError(
                f"The connection to {self.url} broke ({type(error).__name__})."
            ) from None
        finally:
            with self._lock:
                self._busy.discard(sock)
                if reusable and not self._closed:
                    self._idle.append(connection)
                else:
                    connection.close()

    def close(self) -> None:
        """Fails every request under way, and all later ones."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
            for sock in self._busy:
                # This wakes the socket's thread, which closes it. SSLSocket.shutdown would also
                # drop the TLS state from under that thread.
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def _check_open(self) -> None:
        if self._closed:
            raise SourceError("The connection to DataHub has been closed.") from None

    def _reuse(self) -> _Connection | None:
        with self._lock:
            self._check_open()
            while self._idle:
                connection = self._idle.pop()
                if not _was_dropped(connection.sock):
                    self._busy.add(connection.sock)
                    return connection
                connection.close()
        return None

    def _connect(self) -> _Connection:
        try:
            *others, last = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            for family, _, _, _, address in others:
                try:
                    return self._connect_to(family, address)
                except ssl.SSLError:
                    raise
                except OSError:
                    continue
            return self._connect_to(last[0], last[4])
        except ssl.SSLCertVerificationError as error:
            raise SourceError(
                f"The certificate of {self.url} is not trusted: {error.verify_message}. Check "
                "endpoint; for a private authority, set ca_file to its PEM file."
            ) from None
        except OSError as error:
            self._check_open()
            if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                raise SourceError(f"{self.url} does not speak TLS. Check endpoint.") from None
            raise UnreachableError(
                f"Cannot connect to {self.url}: {error.strerror or error}. Check endpoint."
            ) from None

    def _connect_to(self, family: int, address: tuple) -> _Connection:
        """Makes the socket itself: http.client exposes it too late to interrupt a connect."""
        tls = self._tls_context() if self._secure else None
        sock = socket.socket(family, socket.SOCK_STREAM)
        try:
            sock.settimeout(self._timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                sock = tls.wrap_socket(sock, server_hostname=self._host)
            with self._lock:
                self._check_open()
                self._busy.add(sock)
            sock.connect(address)
            self._check_open()
        except BaseException:
            with self._lock:
                self._busy.discard(sock)
                sock.close()
            raise
        connection = _Connection(self._host, self._port, timeout=self._timeout)
        connection.sock = sock
        return connection

    def _tls_context(self) -> ssl.SSLContext:
        if self._tls is None:
            try:
                self._tls = ssl.create_default_context(cafile=self._ca_file or None)
            except (OSError, ValueError) as error:
                raise ConfigError(
                    f"ca_file {self._ca_file!r} cannot be read as PEM certificates: {error}."
                ) from None
        return self._tls


def _was_dropped(sock: socket.socket) -> bool:
    """An idle connection has something to read only if the server has closed it."""
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))


def _read_body(reply: HTTPResponse, deadline: float, max_bytes: int) -> bytes:
    parts: list[bytes] = []
    size = 0
    while size + (reply.length or 0) <= max_bytes:
        part = reply.read1(reply.length or 1 << 18)
        if not part and reply.length:
            raise IncompleteRead(b"", reply.length)
        if not part:
            return b"".join(parts)
        # With only the socket's timeout, a very slow reply could take forever.
        if time.monotonic() > deadline:
            raise TimeoutError
        parts.append(part)
        size += len(part)
    raise wire.TooLargeError(size + (reply.length or 0), max_bytes)


def _parse_endpoint(endpoint: str) -> tuple[bool, str, int, str]:
    """Whether it uses TLS, its host, its port, and the two as written."""
    endpoint = endpoint.strip()
    # The value is not quoted, since a mistaken one may hold a password.
    problem = ConfigError(
        "endpoint must be a scheme, a host and an optional port, with no user name or path, "
        "such as https://dh-cn-hangzhou.aliyuncs.com."
    )
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise problem from None
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or not all("!" <= c <= "~" and c != "@" for c in parts.netloc)
        or parts.path.strip("/")
        or parts.query
        or port == 0
    ):
        raise problem
    secure = parts.scheme == "https"
    return secure, parts.hostname, port or (443 if secure else 80), parts.netloc
