"""Trains the counting model under each adapter: `python -m ... SAVES train CONFIG ADAPTER`.

The process gets SIGKILL in its save number SAVES, between writing the weights and listing them. It
fails if a checkpoint is listed before it is on disk, and notes what its reader hears of saves.
"""

import importlib
import os
import signal
import sys
from pathlib import Path

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.inputs.datahub.input import DataHubInput
from easyrec_stream.storage.store import Store
from tests.support.counting import Trainer, _die_in_save
from tests.support.docs import examples

HEARD = "heard.txt"


class Adapter(Trainer):
    module = __spec__.name


def command(path):
    sys.exit(main(["train", path]))


def keras_example(number):
    """An example of docs/keras.md, as written."""

    def run(path):
        from tests.support.counting_model import build

        names = {"build_model": lambda: build(es.load_config(path))}
        exec(examples("keras.md")[number], names)  # noqa: S102

    return run


def estimator(path):
    """A user's own script: a canned classifier whose model function also counts each id."""
    import tensorflow as tf

    from easyrec_stream.estimator import feature_columns, with_positions

    config = es.load_config(path)
    run_config = tf.estimator.RunConfig(
        config.model_dir,
        save_checkpoints_steps=config.train_config.save_checkpoints_steps,
        keep_checkpoint_max=config.train_config.keep_checkpoint_max,
    )
    size = config.feature_configs[0].num_buckets
    canned = tf.estimator.LinearClassifier(feature_columns(config, linear=True), config=run_config)

    def model_fn(features, labels, mode, config):
        spec = canned.model_fn(features, labels["label"], mode, config)
        counts = tf.compat.v1.get_variable("model/counts", initializer=tf.zeros([size], tf.int64))
        ids = tf.cast(features["record_id"], tf.int64)
        counted = tf.compat.v1.scatter_add(counts, ids, tf.ones_like(ids))
        return spec._replace(train_op=tf.group(spec.train_op, counted))

    wrapped = with_positions(tf.estimator.Estimator(model_fn, config=run_config))
    wrapped.train(es.Input.from_config(config).create_input())


def easyrec(path):
    """The real EasyRec, with a model of the user's own."""
    import tensorflow as tf

    from tests.support.easyrec import with_counting_model

    if os.environ["TF_CONFIG"] == "{}":
        del os.environ["TF_CONFIG"]  # EasyRec cannot read that.
    # As EasyRec's import does, unless it is imported for tests.
    tf.compat.v1.disable_eager_execution()
    size = es.load_config(path).feature_configs[0].num_buckets
    Path("easyrec.config").write_text(with_counting_model(Path(path).read_text(), size))
    flags = ["--pipeline_config_path=easyrec.config", "--continue_train"]
    sys.exit(main(["easyrec", "train_eval", *flags]))


def torch_job(name, module="torch_jobs"):
    def run(path):
        getattr(importlib.import_module(f"tests.support.{module}"), name)(path)

    return run


ADAPTERS = {
    **{
        f"torch-{name}": torch_job(name)
        for name in ("training", "on_the_cpu", "bypassing", "dataset", "lightning")
    },
    **{f"sharded-{name}": torch_job(name, "sharded_jobs") for name in ("torchrec", "fsdp")},
    "trainer": command,
    "keras-fit": keras_example(0),
    "keras-loop": keras_example(1),
    "estimator": estimator,
    "easyrec": easyrec,
    "parameter-servers": command,
}


def _require_sync_before_listing():
    synced, fsync = set(), os.fsync

    def note(descriptor):
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def watch(event, arguments):
        if event == "os.rename" and os.path.basename(arguments[1]) == "checkpoint":
            draft = Path(arguments[0])
            files = list(draft.parent.glob(draft.read_text().split('"')[1] + ".*"))
            assert files and all(file.stat().st_ino in synced for file in files), files
            synced.clear()

    os.fsync = note
    sys.addaudithook(watch)


def _signal_in_upload(plan):
    """`plan` is such as "SIGKILL .index 2": the signal comes just before the second such upload.

    The fence has been checked by then, so a process that is frozen there still makes that upload.
    """
    name, ending, count = plan.split()
    write, seen = Store.write, []

    def signal_and_write(store, url, file):
        if url.endswith(ending) and "/model.ckpt" in url:
            seen.append(url)
            if len(seen) == int(count):
                os.kill(os.getpid(), signal.Signals[name])
        write(store, url, file)

    Store.write = signal_and_write


def _note_offset(source, offset):
    with open(HEARD, "a") as file:
        print(offset, file=file)


if __name__ == "__main__":
    saves, _, path, adapter = sys.argv[1:]
    # Started as a background job, a process inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(os.path.dirname(path))
    DataHubInput.on_checkpoint = _note_offset
    _require_sync_before_listing()
    _die_in_save(int(saves))
    if plan := os.environ.get("SIGNAL_IN_UPLOAD"):
        _signal_in_upload(plan)
    ADAPTERS[adapter](path)
