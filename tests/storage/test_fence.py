"""Two writers of one folder, exports, dead letters and snapshots, on a real S3 server."""

import contextlib
import itertools
import os
from pathlib import Path

import pytest

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import main
from easyrec_stream.errors import ConfigError, StreamError, TrainingError, restart_can_help
from easyrec_stream.jobs.snapshot import write_snapshot
from easyrec_stream.localhub import LocalHub
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run import export_folders
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.storage import fence
from easyrec_stream.storage.copies import files_under
from easyrec_stream.storage.store import Store
from tests.support.files import config_for, read
from tests.support.google_storage import google_key_file, google_storage  # noqa: F401
from tests.support.object_store import KEY_ID, SECRET, bucket, minio, serve_oss  # noqa: F401
from tests.support.shared import ROOT
from tests.support.snapshots import Topic, replay


@pytest.fixture
def folder(bucket):  # noqa: F811
    return f"{bucket}/model"


def publish(publisher, step, text):
    return publisher.publish(step, Offset(), lambda it: storage.write_text(f"{it}.index", text))


def published(folder):
    return {each.step: storage.read_text(f"{each}.index") for each in Checkpoint.listed(folder)}


@contextlib.contextmanager
def pausing(monkeypatch, number, action):
    """Calls `action` just before that change to the store, once its fence has been checked."""
    counter = itertools.count(1)

    def paused(original):
        def change(*arguments):
            if next(counter) == number:
                action()
            return original(*arguments)

        return change

    with monkeypatch.context() as patch:
        for name in ("write", "create", "remove"):
            patch.setattr(Store, name, paused(getattr(Store, name)))
        yield


def test_a_writer_that_wakes_at_any_point_of_a_save_changes_nothing(folder, monkeypatch):
    for number in itertools.count(1):
        model_dir, left = f"{folder}-{number}", {}

        def succeed(model_dir=model_dir, left=left):
            with lock_model_dir(model_dir):
                publisher = Publisher(model_dir, 2)
                # The same step as the first writer's, and enough saves to delete its entries.
                for step in (2, 3):
                    publish(publisher, step, "second")
            left.update(published(model_dir))

        with lock_model_dir(model_dir):
            publish(first := Publisher(model_dir, 1), 1, "first")
            try:
                with pausing(monkeypatch, number, succeed):
                    publish(first, 2, "first")
                if left:
                    publish(first, 3, "first")
            except fence.FencedError as error:
                assert not restart_can_help(error)
            else:
                assert not left and number > 10
                break
        assert published(model_dir) == left and left[3] == "second"


def test_a_replaced_writer_cannot_move_the_position(folder, monkeypatch):
    def offset(sequence):
        return Offset.parse(b'{"0": %d}' % sequence, "test")

    def seek():
        with lock_model_dir(folder):
            Publisher(folder, 0).replace_offset(checkpoint, offset(9))

    with lock_model_dir(folder):
        checkpoint = publish(publisher := Publisher(folder, 0), 1, "first")
        write = Store.write

        def seek_and_write(store, url, file):
            if url == checkpoint.offset_path:
                monkeypatch.setattr(Store, "write", write)
                seek()
            write(store, url, file)

        monkeypatch.setattr(Store, "write", seek_and_write)
        publisher.replace_offset(checkpoint, offset(5))
    assert storage.read_text(checkpoint.offset_path) == offset(5).text
    assert checkpoint.offset().text == offset(9).text


def test_rollback_takes_the_folder_over_unless_it_is_refused_or_a_dry_run(folder):
    with lock_model_dir(folder):
        publisher = Publisher(folder, 0)
        for step in (1, 2):
            publish(publisher, step, "weights")
        assert Checkpoint.find(f"{folder}/model.ckpt-1").name == "model.ckpt-w1-1"
        assert main(["rollback", folder, "--to", "1", "--dry_run"]) == 0
        assert main(["rollback", folder, "--to", "7"]) == 1
        # No export is left to go back to, and there is no config to make one with.
        later = export(f"{folder}/export/latest", 2)
        assert main(["rollback", folder, "--to", "1"]) == 1
        storage.remove(later)
        publish(publisher, 3, "weights")
        assert main(["rollback", folder, "--to", "1"]) == 0
        with pytest.raises(fence.FencedError):
            publish(publisher, 4, "weights")
    assert list(published(folder)) == [1]
    assert len([name for name in files_under(f"{folder}/set-aside") if ".index" in name]) == 2


def test_a_writer_that_saves_while_another_starts_keeps_the_folder(folder):
    with lock_model_dir(folder):
        publish(publisher := Publisher(folder, 0), 1, "first")
        late = fence.Fence(folder)
        publish(publisher, 2, "first")
        with pytest.raises(TrainingError, match="so it keeps the folder") as refusal:
            late.take_over()
        assert restart_can_help(refusal.value)
        publish(publisher, 3, "first")


def test_the_first_version_of_the_journal_opens(folder):
    (entry,) = (ROOT / "tests/samples/journal-v1").iterdir()
    storage.write_bytes(f"{folder}/.journal/{entry.name}", entry.read_bytes())
    with lock_model_dir(folder):
        assert Publisher(folder, 0).stem == "model.ckpt-w3"
    assert [each.step for each in Checkpoint.listed(folder)] == [10, 20]
    assert Checkpoint.latest(folder).offset() == Offset()
    storage.write_text(f"{folder}/.journal/000000000009", '{"format_version": 2}')
    with pytest.raises(TrainingError, match="has format version 2"):
        Checkpoint.latest(folder)


def test_oss_is_fenced_by_its_own_header(folder, minio, google_storage, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", SECRET)
    # MinIO ignores that header, as an OSS bucket with versioning does.
    serve_oss(monkeypatch, minio.port)
    with pytest.raises(ConfigError, match="versioning"):
        fence.Fence(folder.replace("s3://", "oss://"))
    assert files_under(folder) == []
    serve_oss(monkeypatch, google_storage.server_port)
    first, second = fence.Fence("oss://bucket/model"), fence.Fence("oss://bucket/model")
    first.take_over()
    second.take_over()
    with pytest.raises(fence.FencedError):
        first.commit({"checkpoint": "stale"})
    assert fence.newest_entry("oss://bucket/model").files == {}


def test_requests_for_raw_keys_are_signed_as_the_server_expects(folder, bucket):  # noqa: F811
    storage.write_text(f"{folder}/a b+点", "content")
    raw = Store(bucket)._clients.raw
    assert [each["path"] for each in raw.list("model")] == ["model/a b+点"]
    assert list(raw.list("", "/")) == [{"path": "model/"}]
    assert raw.head("model/a b+点")["size"] == 7
    assert raw.get_range("model/a b+点", start=1, length=3) == b"ont"


FILES = ["assets.extra/export.json", "saved_model.pb", "variables/data", "variables/index"]


def export(folder, step, keep=1):
    def write(draft):
        for name in FILES:
            os.makedirs(Path(draft, name).parent, exist_ok=True)
            storage.write_document(f"{draft}/{name}", 1, {"step": step})

    return export_folders.publish(folder, write, keep)


def test_no_kill_leaves_half_an_export(folder, monkeypatch):
    def kill():
        raise KeyboardInterrupt

    export(folder, 0)
    for step in itertools.count(1):
        with contextlib.suppress(KeyboardInterrupt), pausing(monkeypatch, step, kill):
            export(folder, step)
            break
        names = files_under(folder)
        servable = {name.split("/")[0] for name in names if name.endswith("saved_model.pb")}
        ours = {os.path.basename(each) for each in export_folders.versions(folder)}
        assert ours and ours == servable
        assert all(f"{version}/{name}" in names for version in servable for name in FILES)
        export(folder, 0)
        assert len(files_under(folder)) == len(FILES)
    assert step > 10 and list(export_folders.steps(folder).values()) == [step]


def test_exports_are_withdrawn(folder):
    later = [export(folder, step, keep=0) for step in (1, 2)][1]
    export_folders.withdraw(folder, [later])
    ((version, step),) = export_folders.steps(folder).items()
    assert step == 1 and version > later
    assert files_under(f"{folder}/set-aside-{os.path.basename(later)}") == FILES


def test_dead_letters_go_to_model_dir_with_the_configs_key(folder, minio, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    (tmp_path / "a.csv").write_text("".join(f"1,{id if id % 50 else 'x'}\n" for id in range(500)))
    settings = f"max_bad_record_ratio: 1 {minio.settings()}"
    fields, rest = {"label": "INT32", "id": "INT64"}, f'model_dir: "{folder}"'
    config = config_for(tmp_path / "a.csv", settings, "CSVInput", fields, rest)
    for _ in range(2):
        assert len(read(config)[0]) == 490
    (name,) = files_under(f"{folder}/dead_letters")
    assert storage.read_text(letters := f"{folder}/dead_letters/{name}").count("\n") == 10
    (tmp_path / "job.config").write_text(str(config))
    command = ["dead-letters", str(tmp_path / "job.config"), "--out"]
    assert main([*command, f"{folder}/rejects.csv"]) == 0
    assert storage.read_text(f"{folder}/rejects.csv").count(",1,x\n") == 10
    assert main([*command, letters]) == 1

    config.data_config.dead_letter_dir, config.data_config.dead_letter_mb = f"{folder}/few", 0.001
    read(config)
    sizes = [len(storage.read_bytes(f"{folder}/few/{n}")) for n in files_under(f"{folder}/few")]
    assert 0 < sum(sizes) <= 0.001 * 2**20


def test_snapshots_are_written_split_and_replayed(folder, tmp_path):
    with LocalHub() as hub:
        topic = Topic(hub, tmp_path)
        assert write_snapshot(topic.config(), folder, "train", 0, 2) is None
        with pytest.raises(StreamError, match="is not complete"):
            replay(folder)
        assert write_snapshot(topic.config(), folder, "train", 1, 2).rows == 600
        assert read(topic.config(f'snapshot {{ path: "{folder}-kept" }}'))[0]
    assert replay(folder) == replay(f"{folder}-kept") == topic.rows
    assert len(files_under(folder)) == len(files_under(f"{folder}-kept")) == 2
    assert main(["split", folder, "--folds", "3"]) == 0
    assert 195 < len(replay(folder, "snapshot { train_folds: 0 }")) < 205
