import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from easyrec_stream.errors import TrainingError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.cluster import Task
from easyrec_stream.run.loopback import await_local_workers, is_local, keep_on_loopback
from easyrec_stream.run.stopping import Stopper
from tests.support.servers import addresses


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (["127.0.0.1:1", "localhost:2", "[::1]:3", "127.0.0.2:4"], True),
        (["localhost:1", "192.0.2.1:1"], False),
        (["localhost.example:1"], False),
        (["127.0.0.1.example:1"], False),
        ([], False),
    ],
)
def test_a_cluster_is_local_if_all_of_it_is_on_loopback(cluster, expected):
    assert is_local(cluster) == expected


@pytest.mark.parametrize(("other", "device"), [("localhost:1", b"lo"), ("192.0.2.1:1", b"")])
def test_only_the_server_of_a_local_cluster_is_tied_to_loopback(other, device):
    def device_of(listener):
        return listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0")

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(("127.0.0.1", 0)) as unrelated,
    ):
        address = f"127.0.0.1:{server.getsockname()[1]}"
        keep_on_loopback(address, [address, other])
        assert (device_of(server), device_of(unrelated)) == (device, b"")
        socket.create_connection(server.getsockname()).close()


def test_local_workers_wait_for_the_last_and_leave_the_port_free():
    workers, stopper = tuple(addresses(worker=3)["worker"]), Stopper(EasyRecConfig())
    with ThreadPoolExecutor(3) as pool:

        def start(index):
            return pool.submit(await_local_workers, Task("worker", index, workers), stopper)

        early = [start(1), start(0)]
        done_early = wait(early, 0.5).done
        for each in [*early, start(2)]:
            each.result(60)
    assert not done_early
    with (
        socket.create_server(("127.0.0.1", int(workers[0].split(":")[1]))),
        pytest.raises(TrainingError, match="port is free"),
    ):
        await_local_workers(Task("worker", 0, workers), stopper)


def test_a_connection_from_elsewhere_that_came_first_stops_the_job(monkeypatch):
    # Here 127.0.0.2 stands for another machine.
    monkeypatch.setattr(
        "easyrec_stream.run.loopback._is_loopback", lambda host: host == "127.0.0.1"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with socket.create_connection(server.getsockname()), server.accept()[0]:
            keep_on_loopback(address, [address])
        with (
            socket.create_connection(server.getsockname(), source_address=("127.0.0.2", 0)),
            server.accept()[0],
            pytest.raises(TrainingError, match=r"127\.0\.0\.2 connected"),
        ):
            keep_on_loopback(address, [address])
