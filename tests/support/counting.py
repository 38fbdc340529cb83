"""Runs real trainers on the counting model, kills them, and reads what a checkpoint trained on.

A config needs a label, an INT64 input field `record_id` and `counting_settings(size)`. Only
`read_counts` imports a framework.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import StreamError
from easyrec_stream.run.status import read_status
from tests.support.shared import ROOT

DEADLINE_SECS = 240
PROJECT, TOPIC = "shop", "clicks"
SCHEMA = {"label": "BIGINT", "record_id": "BIGINT"}


def counting_settings(size):
    """The feature and the model, for record ids from 0 to below `size`."""
    return f"""
        feature_configs {{ input_names: "record_id" feature_type: IdFeature num_buckets: {size} }}
        model_config {{ model_class: "tests.support.counting_model:build" }}
    """


def counting_config(hub, model_dir, size, source="", data="batch_size: 16", train=""):
    """A whole config for the topic that `create_topic` makes; the last three go in its blocks."""
    return f"""
        model_dir: "{model_dir}"
        datahub_train_input {{
          endpoint: "{hub.endpoint}" akId: "{hub.access_id}" akSecret: "{hub.access_key}"
          project: "{PROJECT}" topic: "{TOPIC}" {source}
        }}
        data_config {{
          input_type: DataHubInput label_fields: "label" flush_secs: 0.2 {data}
          input_fields {{ input_name: "label" input_type: INT32 }}
          input_fields {{ input_name: "record_id" input_type: INT64 }}
        }}
        train_config {{ {train} }}
        {counting_settings(size)}
    """


def on_the_fused_step(config):
    """Turns the text of a `counting_config` into one for `CountingTwice`."""
    rate = "learning_rate { constant_learning_rate { learning_rate: 1 } }"
    optimizers = f"""
        optimizer_config {{ momentum_optimizer {{ {rate} momentum_optimizer_value: 0 }} }}
        optimizer_config {{ adam_optimizer {{}} }}
    """
    table = "embedding_dim: 1 initializer { constant_initializer { consts: 0 } }"
    group = 'feature_groups { group_name: "ids" feature_names: "record_id" }'
    config = config.replace("train_config {", "train_config {" + optimizers)
    config = config.replace("IdFeature", f"IdFeature {table}")
    return config.replace(':build"', f':CountingTwice" {group}')


def on_chains(config):
    """Like `on_the_fused_step`, with a table large enough for checkpoints of changed rows."""
    large = """
        feature_configs { input_names: "label" num_buckets: 400000 embedding_dim: 4 }
    """
    group = 'feature_groups { group_name: "unused" feature_names: "label" }'
    config = on_the_fused_step(config).replace(':CountingTwice"', f':CountingTwice" {group}')
    return config.replace("train_config {", "train_config { incremental_checkpoints: true") + large


def create_topic(hub, shards=1):
    hub.create_topic(PROJECT, TOPIC, SCHEMA, shards)


def put_ids(hub, ids, shard=None):
    hub.put(PROJECT, TOPIC, [[int(id % 16 < 5), id] for id in ids], shard=shard)


def read_counts(checkpoint):
    """How often each id was trained on, in a checkpoint or a folder's latest one."""
    path = str(checkpoint)
    prefix = Checkpoint.latest(path).prefix if os.path.isdir(path) else path
    if os.path.exists(f"{prefix}.pt"):
        import torch

        weights = torch.load(f"{prefix}.pt", "cpu", weights_only=True)["model"]
        return weights["counts"].numpy().round(6)

    import tensorflow as tf

    from easyrec_stream.tf.weights import TensorReader

    assert prefix == path or prefix == tf.train.latest_checkpoint(path)
    reader = tf.compat.v1.train.NewCheckpointReader(prefix)
    table, found = "model/groups/deep/tables/record_id/embedding_weights", []
    if reader.has_tensor("model/counts"):
        found.append(reader.get_tensor("model/counts"))
    if reader.has_tensor(table):
        is_link = Checkpoint(prefix).bases()
        read = TensorReader(Checkpoint(prefix)).read if is_link else reader.get_tensor
        found.append(read(table).ravel())
    assert found[0].tolist() == found[-1].tolist()
    return found[0]


def saved(model_dir, figure):
    """A figure of `status`, such as "step" or "trained"; -1 while there is no checkpoint."""
    try:
        return read_status(str(model_dir))[figure]
    except StreamError:
        return -1


class Trainer:
    """`easyrec-stream train` in a process of its own, which a with-statement kills at its end.

    With `die_in_save=n` it gets SIGKILL in its n-th save of new weights: they are written, and
    not yet published.
    """

    module = __spec__.name
    launcher = (sys.executable,)
    command = "train"

    def __init__(self, config_path, *arguments, env=None, die_in_save=0):
        self._log = Path(f"{config_path}.{time.monotonic_ns()}.log")
        command = [*self.launcher, "-m", self.module, str(die_in_save), self.command]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, str(config_path), *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=os.environ | (env or {}),
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def wait_until(self, condition):
        """Fails if the trainer ends first."""
        deadline = time.monotonic() + DEADLINE_SECS
        while True:
            status = self.process.poll()
            if condition():
                return
            assert status is None, f"the trainer ended with {status}:\n{self.log}"
            assert time.monotonic() < deadline, f"waited in vain:\n{self.log}"
            time.sleep(0.02)

    def wait(self):
        """The exit status."""
        self.wait_until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def finish(self):
        """Waits for a good end, and gives the log."""
        assert self.wait() == 0, self.log
        return self.log

    def stop(self, number=signal.SIGTERM):
        """Signals an unfinished job, which must end as the signal would. Gives the log."""
        self.process.send_signal(number)
        assert self.wait() == 128 + number, self.log
        return self.log

    def listening(self):
        """Where the process and its children listen, as `ss` shows it: `*%lo` is loopback alone."""
        family = [self.process, *psutil.Process(self.process.pid).children(recursive=True)]
        lines = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        own = [line for line in lines if any(f"pid={each.pid}," in line for each in family)]
        return [line.split()[3].rpartition(":")[0] for line in own]

    def assert_on_loopback(self, servers=1):
        hosts = self.listening()
        assert len(hosts) == servers and all(host.endswith("%lo") for host in hosts), hosts

    def kill(self):
        self.process.kill()
        self.process.wait()


def _die_in_save(saves_left):
    def watch(event, arguments):
        nonlocal saves_left
        if event == "os.rename" and os.path.basename(arguments[1]) == "checkpoint":
            saves_left -= 1
            if saves_left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


if __name__ == "__main__":
    from easyrec_stream.cli import main

    if int(sys.argv[1]):
        _die_in_save(int(sys.argv[1]))
    sys.exit(main(sys.argv[2:]))
