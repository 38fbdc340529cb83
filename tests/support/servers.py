"""Clusters on loopback, and the bound that holds with parameter servers."""

import contextlib
import random
import socket

import numpy as np

import easyrec_stream as es
from tests.support.counting import read_counts


def addresses(**jobs):
    with contextlib.ExitStack() as stack:

        def free():
            # Below the ports of outgoing connections, which could take one before its task does.
            while True:
                port = random.SystemRandom().randrange(20_000, 30_000)
                with contextlib.suppress(OSError):
                    stack.enter_context(socket.create_server(("127.0.0.1", port)))
                    return f"127.0.0.1:{port}"

        return {job: [free() for _ in range(count)] for job, count in jobs.items()}


def check_bound(config, checkpoint, written, batches):
    """Resuming would skip no id below `written`, and repeat at most `batches` batches in all.

    `config` is for a bounded read. Gives the number of ids that the position covers.
    """
    total = read_counts(checkpoint)[:written]
    to_come = 0
    with es.Input.from_config(config) as source:
        source.restore(checkpoint)
        for batch in source.batches():
            np.add.at(total, batch.table["record_id"].to_numpy(), 1)
            to_come += len(batch)
    assert total.min() >= 1, f"{checkpoint} skips {np.flatnonzero(total == 0)}"
    assert total.sum() - written <= batches * config.data_config.batch_size, checkpoint
    return written - to_come
