"""Keeps a cluster whose addresses are all on loopback out of the network's reach.

TensorFlow's server has no login, and listens on all interfaces whatever address it is given.
"""

import contextlib
import ipaddress
import logging
import os
import select
import socket
import sys
import time
from collections.abc import Iterator, Sequence

from easyrec_stream.errors import TrainingError
from easyrec_stream.run.cluster import Task
from easyrec_stream.run.stopping import SignalExit, Stopper

log = logging.getLogger(__name__)

_POLL_SECS = 0.1
_READY = b"go"


def is_local(addresses: Sequence[str]) -> bool:
    return bool(addresses) and all(_is_loopback(_split(address)[0]) for address in addresses)


def keep_on_loopback(address: str, cluster: Sequence[str]) -> None:
    """Ties this process's server at `address` to loopback, if its whole cluster is there."""
    if not is_local(cluster):
        return
    try:
        if sys.platform != "linux":
            raise OSError("that needs Linux")
        port = _split(address)[1]
        for each in _sockets_at(port):
            listens = each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if listens and not each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError as error:
        raise TrainingError(
            f"Cannot keep TensorFlow's server at {address}, which has no login, off the network: "
            f"{error}. Use Linux 5.7 or later. If the network may reach the server, put this "
            "machine's network address in TF_CONFIG."
        ) from error
    # TensorFlow opens the socket itself, so a connection may have come before it was tied.
    for peer in _peers(port):
        if not _is_loopback(peer.removeprefix("::ffff:")):
            raise TrainingError(
                f"{peer} connected to TensorFlow's server at {address}, which has no login, while "
                "it started. Block that port in the firewall, or choose another.",
                retryable=True,
            )


def await_local_workers(task: Task, stopper: Stopper) -> None:
    """Returns once all workers of a local cluster are about to start their servers.

    TensorFlow's own wait for the others runs no Python code. A server would stay open to the
    network for as long as a worker is missing, so the workers meet at the chief's port first.
    """
    if not is_local(task.workers):
        return
    log.info("Worker %d of %d is waiting for the others to start.", task.index, task.worker_count)
    if task.index == 0:
        _await_others(task, stopper)
        return
    while True:
        # A refusal means that the chief has not started yet.
        with (
            contextlib.suppress(ConnectionError),
            socket.create_connection(_split(task.workers[0])) as chief,
        ):
            while not _readable([chief], stopper):
                pass
            if chief.recv(len(_READY)) == _READY:
                return
        time.sleep(_POLL_SECS)
        _exit_if_signalled(stopper)


def _await_others(task: Task, stopper: Stopper) -> None:
    host, port = _split(task.workers[0])
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TrainingError(
            f"Cannot join the cluster as {task.workers[0]}: {error.strerror}. Check TF_CONFIG, and "
            "that the port is free.",
            retryable=True,
        ) from None
    with contextlib.ExitStack() as stack:
        others: list[socket.socket] = []
        with listener:
            while len(others) < task.worker_count - 1:
                for each in _readable([listener, *others], stopper):
                    if each is listener:
                        others.append(stack.enter_context(listener.accept()[0]))
                    else:
                        # Workers send nothing, so this one has gone.
                        others.remove(each)
                        each.close()
        for other in others:
            other.sendall(_READY)


def _readable(sockets: list[socket.socket], stopper: Stopper) -> list[socket.socket]:
    _exit_if_signalled(stopper)
    return select.select(sockets, [], [], _POLL_SECS)[0]


def _exit_if_signalled(stopper: Stopper) -> None:
    if stopper.signal:
        raise SignalExit(stopper.signal)


def _peers(port: int) -> Iterator[str]:
    for each in _sockets_at(port):
        with contextlib.suppress(OSError):  # It listens, or its peer has gone.
            yield each.getpeername()[0]


def _sockets_at(port: int) -> Iterator[socket.socket]:
    """This process's sockets at `port`: those that listen, and those that were accepted."""
    for name in os.listdir("/proc/self/fd"):
        try:
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            found = socket.socket(fileno=socket.dup(int(name)))
        except OSError:
            continue  # It was closed after the listing.
        with found:
            is_ip = found.family in (socket.AF_INET, socket.AF_INET6)
            if is_ip and found.getsockname()[1] == port:
                yield found


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        # Many systems resolve their own name to loopback. Other names are not looked up.
        is_own_name = host.lower() in ("localhost", socket.gethostname().lower())
        return ipaddress.ip_address(socket.gethostbyname(host) if is_own_name else host).is_loopback
    except (ValueError, socket.gaierror):
        return False
