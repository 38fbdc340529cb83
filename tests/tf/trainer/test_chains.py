"""Checkpoints that hold only the changed rows, on top of a whole one."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import main
from easyrec_stream.errors import TrainingError
from easyrec_stream.jobs.train import train
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.release.export import publish_model
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.loop import Vote
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.run.session import Observer
from easyrec_stream.tf import variables
from easyrec_stream.tf.serving.model import TensorFlowModel
from easyrec_stream.tf.trainer import chains
from easyrec_stream.tf.trainer.distributed import WorkerGroup
from easyrec_stream.tf.trainer.exchange import Contribution, JointStep
from easyrec_stream.tf.trainer.state import TrainerState
from easyrec_stream.tf.weights import SavedWeights
from tests.support.features import make_table
from tests.support.google_storage import google_key_file, google_storage  # noqa: F401
from tests.support.shared import ROOT

TABLE = "model/deep/tables/user/embedding_weights"
SAMPLE = ROOT / "tests/samples/chain-v1"


def config_text(folder, more="incremental_checkpoints: true", optimizer="adam", buckets=50_000):
    return f"""
        train_input_path: "{folder}/rows.csv" model_dir: "{folder}/model"
        data_config {{
          input_type: CSVInput label_fields: "y" batch_size: 8 num_epochs: 1 shuffle: false
          input_fields {{ input_name: "y" input_type: INT32 }}
          input_fields {{ input_name: "user" input_type: INT64 }}
        }}
        feature_configs {{ input_names: "user" num_buckets: {buckets} embedding_dim: 16 }}
        model_config {{
          model_class: "DeepFM" deepfm {{ dnn {{ hidden_units: 4 }} }}
          feature_groups {{ group_name: "wide" feature_names: "user" wide_deep: WIDE }}
          feature_groups {{ group_name: "deep" feature_names: "user" }}
        }}
        train_config {{ optimizer_config {{ {optimizer}_optimizer {{}} }} {more} }}
    """


class Job:
    """A trainer's state and its model_dir, stepped and saved by hand."""

    def __init__(self, folder, keep=0, **options):
        self.config = es.parse_config(config_text(folder, **options))
        self.state, self.group = TrainerState(self.config, may_fuse=True), WorkerGroup()
        self.group.prepare(self.state.learner)
        self.publisher = Publisher(self.config.model_dir, keep)
        self.step = self.state.resume(self.publisher.latest) if self.publisher.latest else 0

    def save_after(self, users):
        rows = make_table(self.config, y=[user % 2 for user in users], user=list(users))
        self.group.turn(self.step, self.state.learner.feed.prepare(rows), Vote(0))
        self.state.learner.settle()
        self.step += 1
        return self.publisher.publish(self.step, Offset(), self.state.snapshot(self.step))

    def bits(self):
        every = self.state.network.variables | self.state.learner.optimizers.state
        return {name: variable.numpy().tobytes() for name, variable in every.items()}


def data_file(checkpoint):
    return Path(f"{checkpoint}.data-00000-of-00001")


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    """Steps 1 and 3 are whole, and 2, 4, 5 and 6 hold changed rows."""
    job = Job(tmp_path_factory.mktemp("chained"))
    for step in range(1, 7):
        job.state.saves_whole = step == 3
        job.save_after([0, step, step + 1, 49_999])
    return job


@pytest.fixture
def folder(chained, tmp_path):
    return Path(shutil.copytree(chained.config.model_dir, tmp_path / "model"))


def test_a_chain_resumes_bit_for_bit_and_goes_on(chained, folder, monkeypatch):
    # The tables are then loaded as large ones are, in place.
    monkeypatch.setattr(variables, "_LARGE_BYTES", 100_000)
    resumed = Job(folder.parent)
    assert resumed.bits() == chained.bits()

    link = resumed.save_after([5, 77])
    assert [base.step for base in link.bases()] == [3, 4, 5, 6]
    assert data_file(link).stat().st_size < 0.1 * data_file(link.bases()[0]).stat().st_size
    saved = SavedWeights(link)
    assert {name: saved.read(name).tobytes() for name in resumed.bits()} == resumed.bits()


def test_a_chain_at_a_url_goes_on_under_the_next_writer(google_storage):  # noqa: F811
    with lock_model_dir("gs://bucket/model"):
        first = Job("gs://bucket", buckets=20_000)
        saved = [first.save_after([1, 2]), first.save_after([2, 3])]
    with lock_model_dir("gs://bucket/model"):
        second = Job("gs://bucket", buckets=20_000)
        assert second.bits() == first.bits()
        link = second.save_after([4])
    assert link.bases() == saved
    assert SavedWeights(link).read(TABLE).tobytes() == second.bits()[TABLE]


def test_the_gates_model_holds_its_tables_only_while_it_needs_them(chained, folder, monkeypatch):
    monkeypatch.setattr(variables, "_LARGE_BYTES", 100_000)
    model = TensorFlowModel(chained.config, network=chained.state.network)
    rows = make_table(chained.config, y=[0, 1, 0], user=[0, 6, 49_999])
    early, *_, latest = Checkpoint.listed(str(folder))
    with model.spare() as spare:
        spare.load(early)
        early_scores = spare.score(rows)["y"]
        version = publish_model(spare, early, str(folder / "export"), 0)
    assert not spare._network.variables[TABLE].numpy().size

    with model.spare() as spare:
        spare.load(latest)
        (exported,) = spare.score_export(version, [rows], [spare.score(rows)])
        assert spare._network.variables[TABLE].numpy().tobytes() == chained.bits()[TABLE]
        assert (spare.score(rows)["y"] != early_scores).any()
    np.testing.assert_allclose(exported["y"], early_scores, atol=1e-6)


def test_a_link_holds_the_rows_that_only_other_workers_have_used(folder):
    job = Job(folder.parent)
    joint, feed = JointStep(job.state.learner), job.state.learner.feed
    job.state.resume(job.publisher.latest)
    other = joint.contribute(feed.prepare(make_table(job.config, y=[1, 0], user=[700, 800])))
    parts = joint.contribute(None), other
    gathered = map(np.concatenate, zip(*(part.gathered for part in parts), strict=True))
    joint.apply(job.step, Contribution(other.added, list(gathered)))
    link = job.save_after([900])
    assert tf.train.load_variable(link.prefix, f"changed_rows/{TABLE}").tolist() == [700, 800, 900]
    assert SavedWeights(link).read(TABLE).tobytes() == job.bits()[TABLE]


def test_another_tool_cannot_take_a_link_for_the_tables(folder):
    found = tf.train.load_variable(tf.train.latest_checkpoint(str(folder)), TABLE)
    assert b"only the changed rows" in found


def test_chains_are_bounded_and_pruned_whole(tmp_path, monkeypatch, log):
    monkeypatch.setattr(chains, "MAX_LINKS", 2)
    job = Job(tmp_path, keep=2)
    lengths = [len(job.save_after([1, 2]).bases()) for _ in range(9)]
    assert lengths == [0, 1, 2] * 3
    # The whole checkpoint before the latest stays, as all the others depend on one file.
    assert sorted(each.step for each in Checkpoint.stored(job.config.model_dir)) == [4, 7, 8, 9]

    job.save_after([1, 2])
    assert job.save_after(range(30_000)).bases()
    assert not job.save_after(range(30_000)).bases()

    data_file(job.publisher.latest).unlink()
    assert not job.save_after([1, 2]).bases()
    assert "model.ckpt-12.data-00000-of-00001 is missing" in log.text


@pytest.mark.parametrize(
    "options",
    [
        {"more": ""},
        {"more": "incremental_checkpoints: true fused_step: false"},
        {"optimizer": "adagrad"},
    ],
    ids=["small", "plain step", "new optimizer"],
)
def test_where_changed_rows_will_not_do_the_checkpoint_is_whole(folder, options):
    job = Job(folder.parent, **options)
    checkpoint = job.save_after([1, 2])
    assert tf.train.load_variable(checkpoint.prefix, TABLE).tobytes() == job.bits()[TABLE]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def replace_with_step_2(path):
    for file in path.parent.glob("model.ckpt-2.*"):
        shutil.copy(file, path.with_suffix(file.suffix))


@pytest.mark.parametrize(
    "file, spoil, offered",
    [
        ("5.data-00000-of-00001", Path.unlink, 4),
        ("4.index", Path.unlink, 3),
        ("4.index", replace_with_step_2, 3),
        ("3.data-00000-of-00001", flip_a_bit, 2),
        ("6.chain", Path.unlink, 5),
        ("6.chain", lambda path: path.write_text("{"), 5),
    ],
)
def test_a_bad_link_is_named_and_the_newest_intact_state_offered(folder, file, spoil, offered):
    spoil(folder / f"model.ckpt-{file}")
    with pytest.raises(TrainingError, match=rf"model\.ckpt-{file[0]}\b.* --to {offered}'"):
        saved = SavedWeights(Checkpoint.latest(str(folder)))
        for name in saved.shapes:
            saved.read(name)
    assert main(["rollback", str(folder), "--to", "6"]) == 1


def test_a_link_that_is_saved_again_whole_keeps_its_verdicts(folder):
    job = Job(folder.parent)
    verdict = {"problem": None, "recent_auc": {"new_rows": {}}}
    job.publisher.latest.write_verdict("health", verdict)
    job.state.saves_whole = True
    whole = job.publisher.publish(6, Offset(), job.state.snapshot(6), name="model.ckpt-whole-6")
    assert (whole.bases(), whole.verdict("health")) == ([], verdict)
    assert job.save_after([1]).verdict("health") is None


def test_a_new_position_leaves_the_chain_intact(folder):
    *_, base, latest = Checkpoint.listed(str(folder))
    moved = Offset.parse(b'{"0": 45}', "The test")
    for each in (base, latest):
        each.replace_offset(moved)
    assert (latest.offset(), latest.damage(checksums=True)) == (moved, None)


def test_what_a_rollback_sets_aside_keeps_its_bases(chained, folder):
    assert main(["rollback", str(folder), "--to", "4"]) == 0
    assert Checkpoint.latest(str(folder)).damage(checksums=True) is None
    for each in Checkpoint.listed(str(folder)):
        each.remove()
    (aside,) = (folder / "set-aside").iterdir()
    assert SavedWeights(Checkpoint.find(aside)).read(TABLE).tobytes() == chained.bits()[TABLE]


def test_commands_read_a_link_and_finished_work_is_whole(tmp_path, capsys, monkeypatch):
    class Terminate(Observer):
        def on_step(self, session, table, scores):
            if session.step == 3:
                signal.raise_signal(signal.SIGTERM)

    def run(*arguments):
        assert main(list(map(str, arguments))) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    (tmp_path / "rows.csv").write_text("".join(f"{n % 2},{n % 20}\n" for n in range(40)))
    path, model = tmp_path / "job.config", tmp_path / "model"
    more = "incremental_checkpoints: true save_checkpoints_steps: 1"
    path.write_text(config_text(tmp_path, more))
    with pytest.raises(SystemExit):
        train(es.load_config(path), observers=[Terminate()])
    stopped = Checkpoint.latest(str(model))
    assert [base.step for base in stopped.bases()] == [0, 1, 2]
    assert stopped.verdict("health")["problem"] is None
    run("export", path, "--export_dir", tmp_path / "export")
    run("evaluate", path, "--eval_input_path", tmp_path / "rows.csv")
    tuned = tmp_path / "tuned"
    run("train", path, "--model_dir", tuned, "--fine_tune_checkpoint", model)
    first_table = tf.train.load_variable(str(tuned / "model.ckpt-0"), TABLE)
    np.testing.assert_array_equal(first_table, SavedWeights(stopped).read(TABLE))

    path.write_text(config_text(tmp_path, more, buckets=60_000))
    exports = ["--export_config.exporter_type=latest", "--export_config.export_interval_secs=0"]
    run("train", path, "--migrate", *exports)
    *_, migrated, _, link, last = Checkpoint.listed(str(model))
    assert not migrated.bases() and link.bases()[0] == migrated
    old, new = (SavedWeights(each).read(TABLE) for each in (stopped, migrated))
    np.testing.assert_array_equal(new[:50_000], old)

    # The input ended at a step that was saved already, as a link.
    assert link.step == last.step == 5
    assert tf.train.latest_checkpoint(str(model)) == last.prefix
    whole = tf.train.load_variable(last.prefix, TABLE)
    np.testing.assert_array_equal(whole, SavedWeights(link).read(TABLE))
    run("diff", link, last)
    listed = json.loads(run("checkpoints", model, "--json"))["checkpoints"]
    assert [len(each["builds_on"]) for each in listed] == [0, 1, 2, 3, 0, 1, 2, 0]
    assert len(listed[-1]["exports"]) == 1 and listed[-1]["exports"] == listed[-2]["exports"]
    assert "is the latest checkpoint already" in run("rollback", model, "--to", "5")


def test_a_chain_of_the_first_format_opens():
    latest = Checkpoint.find(SAMPLE)
    assert latest.damage(checksums=True) is None
    assert latest.offset() == Offset()
    saved = SavedWeights(latest)
    assert saved.step == 2
    assert saved.read("model/table").tolist() == [[0, 0], [1, 1], [2, 2]] + [[0, 0]] * 5
    assert saved.read("model/bias").tolist() == [2]
