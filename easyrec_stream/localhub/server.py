"""HTTP: connections, compression, and injected faults."""

import logging
import socket
import socketserver
import ssl
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from easyrec_stream.inputs.datahub import wire
from easyrec_stream.localhub.errors import HubError, invalid
from easyrec_stream.localhub.faults import Injection, RequestKind
from easyrec_stream.localhub.request import Keys, Reply, Request, checked_size
from easyrec_stream.localhub.routes import route
from easyrec_stream.localhub.store import HubData

log = logging.getLogger(__name__)

_ENCODINGS = ("lz4", "zstd", "zlib", "deflate")


class Server(socketserver.TCPServer):
    """A thread for each connection. `stop` closes every connection and joins its thread."""

    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(
        self,
        address: tuple[str, int],
        store: HubData,
        admit: Callable[[RequestKind, str | None], Injection | None],
        keys: Callable[[], Keys],
        tls: ssl.SSLContext | None,
        delay_secs: float,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)
        self.store, self.admit, self.keys, self.delay_secs = store, admit, keys, delay_secs
        self.stopping = threading.Event()
        self.connections: dict[socket.socket, threading.Thread] = {}
        self._tls = tls
        self._acceptor = threading.Thread(
            target=self.serve_forever, args=(0.05,), name="localhub", daemon=True
        )
        self._acceptor.start()

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._tls:
            # The handshake waits for the client, so it is left to the connection's own thread.
            request = self._tls.wrap_socket(request, True, do_handshake_on_connect=False)
        thread = threading.Thread(
            target=self._serve_client, args=(request, client_address), name="localhub", daemon=True
        )
        self.connections[request] = thread
        thread.start()

    def _serve_client(self, connection: socket.socket, address: Any) -> None:
        try:
            _Handler(connection, address, self)
        except OSError as error:
            log.debug("A connection ended: %r", error)
        finally:
            connection.close()
            del self.connections[connection]

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("A connection could not be accepted: %r", sys.exception())

    def stop(self) -> None:
        self.stopping.set()
        self.shutdown()
        self._acceptor.join()
        self.server_close()
        connections = self.connections.copy()
        for connection in connections:
            with suppress(OSError):  # The client has closed it already.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        for thread in connections.values():
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%r", format % args)

    def _serve(self) -> None:
        server, fault = self.server, None
        try:
            request = self._request()
            server.keys().check(request, server.store.quirks.clock_skew_secs)
            kind, handler = route(request)
            injection = server.admit(kind, request.shard or None)
            fault = injection.fault if injection else None
            secs = server.delay_secs + (injection.secs if injection else 0)
            if fault == "drop" or (secs and server.stopping.wait(min(secs, 1e6))):
                self.close_connection = True
                return
            if injection and fault in ("throttle", "error"):
                raise HubError(injection.code, "This fault was injected.", injection.status)
            reply = handler(server.store, request) or Reply()
        except HubError as error:
            reply = Reply.refusal(error)
        except (ConnectionError, ssl.SSLError):
            raise
        except Exception as error:
            log.exception("The local server failed on %s %r: %r", self.command, self.path, error)
            reply = Reply.refusal(HubError("InternalServerError", repr(error)))
        self._send(reply, fault)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _request(self) -> Request:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = headers.get("content-length", "0")
        try:
            if "transfer-encoding" in headers:
                raise invalid("Send the body with a Content-Length, not in chunks.")
            size = checked_size(length, "Content-Length")
        except HubError:
            self.close_connection = True
            # A client reads our refusal only once it has sent everything.
            if length.isascii() and length.isdigit() and len(length) < 9:
                self.rfile.read(int(length))
            raise
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionAbortedError("the client left in mid-request")
        return Request(self.command, self.path, headers, body)

    def _send(self, reply: Reply, fault: str | None) -> None:
        if fault == "drop_reply":
            self.close_connection = True
            return
        body = reply.body
        if fault == "corrupt" and body:
            # A frame keeps its shape and fails only its CRC; JSON no longer parses.
            flip = 0x7F if reply.content_type == wire.JSON else 0x01
            body = body[:-1] + bytes([body[-1] ^ flip])
        headers = {"Content-Type": reply.content_type, "x-datahub-request-id": uuid.uuid4().hex}
        headers["Date"] = self.date_time_string(self.server.store.now_ms() // 1000)
        accepted = [name.strip() for name in self.headers.get("Accept-Encoding", "").split(",")]
        # A list of encodings is an HTTP library's default; DataHub's clients name exactly one
        # format.
        encoding = accepted[0] if len(accepted) == 1 else ""
        if encoding in _ENCODINGS and body and self.server.store.quirks.compress_replies:
            headers |= {"Content-Encoding": encoding, wire.RAW_SIZE: str(len(body))}
            body = wire.compress(body, encoding)
        headers["Content-Length"] = str(len(body))
        if self.close_connection:
            headers["Connection"] = "close"
        if fault == "truncate":
            body, self.close_connection = body[: len(body) // 2], True
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        phrase = "OK" if reply.status < 400 else "Error"
        self.wfile.write(f"HTTP/1.1 {reply.status} {phrase}\r\n{lines}\r\n".encode() + body)
