"""Changes to a config under a checkpoint, with a text file in place of weights."""

import json
import logging
import shutil
from pathlib import Path

import pytest

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.listing import read_list
from easyrec_stream.errors import TrainingError
from easyrec_stream.inputs.base import Input
from easyrec_stream.jobs.check import check
from easyrec_stream.jobs.evaluate import evaluate
from easyrec_stream.jobs.export import export
from easyrec_stream.jobs.predict import predict
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.feature_pb2 import FeatureConfig
from easyrec_stream.protos.model_pb2 import EasyRecModel
from easyrec_stream.run import changes
from easyrec_stream.run.changes import ChangedModelError, Comparison, carried_rows
from easyrec_stream.run.model_spec import HARMLESS, ModelSpec
from easyrec_stream.run.session import Session
from tests.support.changing import CITIES, NAMES, changed, config_text, write_cities, write_data
from tests.support.shared import ROOT

FIRST = Checkpoint("model/model.ckpt-0")
REORDERED = (NAMES, NAMES.replace('"user", "item"', '"item", "user"'))
ADDED = (NAMES, NAMES.replace("[", '["spare", '))


class TextWeights:
    def snapshot(self, step):
        return lambda prefix: Path(f"{prefix}.index").write_text(str(step))

    def resume(self, prefix):
        return int(Path(f"{prefix}.index").read_text())

    def migrate(self, comparison):
        return self.resume(comparison.checkpoint)


def run(config, steps=0, **options):
    with Session(config, Input.from_config(config), **options) as session:
        session.locate()
        session.restore(TextWeights())
        session.prefetch().await_start(60)
        session.saver.save()
        for _ in range(steps):
            assert session.next_batch(60)
            session.record_step()
            session.saver.save()
        return session.saver.save()


def problems(config, **options):
    return "\n".join(check(config, "train", 120, **options).problems)


@pytest.fixture(autouse=True)
def _trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("easyrec_stream"), "propagate", True)
    write_data()
    run(changed())


def as_the_release_left_it():
    for path in Path("model").glob("*.meaning"):
        path.unlink()
    shutil.rmtree("model/vocabularies")


@pytest.mark.parametrize(
    "edit, what, action",
    [
        (REORDERED, "feature group 'deep' is in another order", "matches the features by name"),
        (('"a", "b"]', '"b", "a"]'), "'tags': the vocabulary has changed", "matches the words"),
        (
            ('"?", "a"', '"a", "?"'),
            "'tags': the vocabulary",
            "unknown words now count as the first",
        ),
        (('"a", "b"]', '"a", "z", "b"]'), "'tags': the vocabulary", "matches the words"),
        (
            ("max_val: 10", "max_val: 20"),
            "'price': max_val was 10.0 and is 20.0",
            "reinitializes it",
        ),
        (
            ('input_names: "user"', 'input_names: "item"'),
            "input_names was ['user']",
            "reinitializes",
        ),
        (
            (
                '"user" } input_fields { input_name: "item"',
                '"item" } input_fields { input_name: "user"',
            ),
            "input_fields are in another order",
            "keeps the weights",
        ),
        (('default_val: "1"', 'default_val: "2"'), "'price': default_val was '1'", "keeps the"),
        (('separator: "|"', 'separator: ";"'), "'tags': separator", "scores change"),
        (('combiner: "sum"', 'combiner: "mean"'), "'tags': combiner", "scores change"),
        (("[20, 40]", "[20, 50]"), "'age': boundaries was [20.0, 40.0]", "gives each bucket"),
        (ADDED, "feature 'spare' is new", "no effect on the score"),
        ((NAMES, NAMES.replace('"user", ', "")), "feature 'user' is gone", "drops its weights"),
        (("size: 7", "size: 14"), "hash_bucket_size was 7 and is 14", "repeats the table"),
        (("size: 7", "size: 10"), "hash_bucket_size was 7 and is 10", "reinitializes it"),
        (("attention {}", "multi_head_attention {}"), "'seen': sequence_combiner", "deep vector"),
        (
            ("[6, 4]", "[6, 4] activation: 'tanh'"),
            "deepfm.dnn.activation",
            "reinitializes the changed layers",
        ),
        (('label_fields: "y"', 'label_fields: "spare"'), "label_fields was ['y']", "keeps the"),
    ],
)
def test_every_command_refuses_a_change_of_the_model_spec(edit, what, action):
    config = changed(edit)
    with pytest.raises(ChangedModelError) as refusal:
        run(config)
    message = str(refusal.value)
    assert any(what in line and action in line for line in message.splitlines())
    assert check(config, "train", None).problems == [message]
    for command in (evaluate, export, lambda config: predict(config, "scores.csv")):
        with pytest.raises(ChangedModelError) as other:
            command(config)
        assert str(other.value) == message
    assert run(changed()) == FIRST


def test_towers_are_matched_by_input_and_cannot_follow_other_one_hot_columns():
    def towers(*edits):
        return changed(('"model"', '"towers"'), *edits, model="MultiTower")

    run(towers())
    config = towers(("[20, 40]", "[20, 30, 40]"))
    config.model_config.multi_tower.towers.reverse()
    _, buckets, order, _ = problems(config).splitlines()
    assert "reinitializes its deep vector" in buckets
    assert "towers were ['wide', 'deep'] and are ['deep', 'wide']" in order


def test_only_the_presence_of_ev_params_is_in_the_spec():
    def spec(*edits):
        return ModelSpec.of(changed(*edits)).config

    on_model = ("model_config {", "model_config { ev_params { filter_freq: 2 }")
    on_user = ("hash_bucket_size: 7", "hash_bucket_size: 8 ev_params { steps_to_live: 5 }")
    assert spec(on_model) == spec(on_model, on_user) != spec(on_user) != spec()


def test_harmless_changes_are_resumed():
    Path("moved").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(CITIES).encode())
    config = changed(
        ("learning_rate: 0.2", "learning_rate: 0.1"),
        ("batch_size: 16", "# Larger.\nbatch_size: 32"),
        ("num_buckets: 5", "num_buckets: 6"),
        ('"cities"', '"moved"'),
        ('separator: "|" combiner: "sum"', "initializer { glorot_normal_initializer {} }"),
        ("[6, 4]", "[6, 4] dropout_ratio: [0.1, 0.1] activation: 'relu' use_bn: true"),
        ("wide_output_dim: 2", "wide_output_dim: 2 l2_regularization: 0.5"),
        ("[20, 40]", "[40, 20]"),
        (
            "model_config {",
            "model_config { feature_groups { group_name: 'x' feature_names: 'spare' }",
        ),
    )
    config.feature_configs.reverse()
    assert run(config) == run(config, migrate=True) == FIRST
    assert run(changed(('vocab_file: "cities"', f"vocab_list: {CITIES}"))) == FIRST
    # It leaves the model spec alone, but `check` refuses a group that nothing reads.
    del config.model_config.feature_groups[0]
    assert not problems(config)


def test_a_vocabulary_is_saved_once_and_an_edit_in_place_is_noticed():
    run(changed(), steps=2)
    assert len(list(Path("model/vocabularies").iterdir())) == 2
    assert not any("oslo" in path.read_text() for path in Path("model").glob("model.ckpt*"))
    write_cities(["?", "oslo", "bern", "rome"])
    comparison = Comparison(FIRST, ModelSpec.of(changed()))
    assert [each.what for each in comparison.changes] == [
        "feature 'city': the vocabulary has changed"
    ]
    assert carried_rows(comparison.old, comparison.new, "city").source.tolist() == [0, 2, 0, 1]
    shutil.rmtree("model/vocabularies")
    with pytest.raises(TrainingError, match="which held the old one, is missing"):
        run(changed(), migrate=True)


def test_a_migration_is_a_checkpoint_of_its_own_at_the_same_step(caplog):
    assert not problems(changed(ADDED), migrate=True)
    assert "feature 'spare' is new: --migrate adds it" in caplog.text
    assert (
        run(changed(ADDED), migrate=True)
        == run(changed(ADDED))
        == Checkpoint("model/model.ckpt-m1-0")
    )
    run(changed(REORDERED), steps=1, migrate=True)
    assert read_list("model") == [f"model.ckpt-{end}" for end in ("0", "m1-0", "m2-0", "1")]
    assert not Comparison(FIRST, ModelSpec.of(changed())).changes


def test_a_checkpoint_of_the_release_is_judged_by_the_config_beside_it():
    run(changed(), steps=1)
    as_the_release_left_it()
    with pytest.raises(ChangedModelError, match="another order"):
        run(changed(REORDERED))
    # That rewrites pipeline.config, which must not come to describe the older checkpoints.
    run(changed(REORDERED), migrate=True)
    assert not Comparison(FIRST, ModelSpec.of(changed())).changes
    assert Comparison(FIRST, ModelSpec.of(changed(REORDERED))).changes


def test_the_users_own_pipeline_config_is_no_evidence(caplog):
    as_the_release_left_it()
    Path("model/pipeline.config").write_text(config_text(REORDERED))
    with pytest.raises(TrainingError, match="once with the config as it was"):
        run(changed(REORDERED), migrate=True)
    run(changed())
    assert "There is no record of the features" in caplog.text
    with pytest.raises(ChangedModelError, match="another order"):
        run(changed(REORDERED))


def test_an_own_model_may_read_any_feature():
    def own(*edits):
        config = changed(('"model"', '"own"'), *edits)
        config.ClearField("model_config")
        return config

    run(own())
    with pytest.raises(ChangedModelError, match=r"'spare': num_buckets.* name and shape"):
        run(own(("num_buckets: 5", "num_buckets: 6")))
    config = own()
    config.feature_configs.add(feature_name="more", input_names=["user"], hash_bucket_size=3)
    config.model_config.model_class = "my.model:build"
    assert run(config) == Checkpoint("own/model.ckpt-0")
    config.feature_configs.reverse()
    with pytest.raises(ChangedModelError, match="features are in another order"):
        run(config)


def test_the_first_format_opens_and_a_newer_or_damaged_one_is_refused():
    shutil.copytree(ROOT / "tests/samples/meaning-v1", "sample")
    prefix = Checkpoint("sample/model.ckpt-0")
    comparison = Comparison(prefix, ModelSpec.of(changed()))
    assert (comparison.changes, comparison.old.words("city")) == ([], CITIES)
    path = Path(f"{prefix}.meaning")
    for text, words in [(json.dumps({"format_version": 2}), "Upgrade"), ("{", "is damaged")]:
        path.write_text(text)
        with pytest.raises(TrainingError, match=words):
            ModelSpec.of_checkpoint(prefix)


@pytest.mark.parametrize(
    "edit, words",
    [
        (('"model"', '"new" train_config { fine_tune_checkpoint: "gone" }'), "gone is neither"),
        (('"model"', '"a[1]"'), "brackets"),
        (
            ("data_config {", "monitor_config { enabled: true drift_ignore: 'usr' } data_config {"),
            "usr",
        ),
        (
            (
                "data_config {",
                "monitor_config { enabled: true drift_reference: 'x' } data_config {",
            ),
            "drift_reference",
        ),
        (("size: 7 embedding_dim: 4", "size: 7 embedding_dim: 3"), "one embedding_dim"),
        (("SequenceFeature hash_bucket_size: 9", "SequenceFeature hash_bucket_size: 8"), "shares"),
        (("[6, 4]", "[6, 4] activation: 'rellu'"), "Did you mean 'relu'"),
    ],
)
def test_check_finds_what_train_would_refuse_and_writes_nothing(edit, words):
    before = sorted(Path().rglob("*"))
    assert words in problems(changed(("train_config {", "#"), ("learning_rate {", "#"), edit))
    assert sorted(Path().rglob("*")) == before


def test_check_holds_the_saved_position_against_the_source():
    path = Path(f"{FIRST}.offset")
    Path(f"{FIRST}.seal").unlink()
    positions = json.loads(path.read_text())
    path.write_text(json.dumps({k: v | {"topic": "datahub:a/b"} for k, v in positions.items()}))
    assert "holds positions in datahub:a/b" in problems(changed())


#: With `HARMLESS` and the lists in `changes`, this must name every setting of features and models.
IN_THE_SPEC = {
    "FeatureConfig": """feature_name input_names feature_type precision min_val max_val
        normalizer_fn raw_input_dim sub_feature_type sequence_length expression combo_join_sep""",
    "SequenceCombiner": "attention multi_head_attention text_cnn",
    "TextCNN": "filter_sizes num_filters pad_sequence_length activation mlp",
    "MLP": """hidden_units activation use_bn use_final_bn final_activation use_bias
        use_bn_after_activation use_final_bias add_to_outputs""",
    "EasyRecModel": """model_class feature_groups model_params dummy wide_and_deep deepfm
        multi_tower fm dcn autoint dlrm cmbf uniter multi_tower_recall dssm mind dropoutnet
        metric_learning pdn dssm_senet dat mmoe esmm dbmtl simple_multi_task ple rocket_launching
        seq_att_groups loss_type num_class variational_dropout backbone label_name""",
    "FeatureGroupConfig": "group_name feature_names sequence_features",
    "SeqAttGroupConfig": """group_name seq_att_map seq_dnn allow_key_search need_key_feature
        allow_key_transform transform_dnn""",
    "SeqAttMap": "key hist_seq aux_hist_seq",
    "DNN": "hidden_units activation use_bn",
    "WideAndDeep": "wide_output_dim dnn final_dnn",
    "DeepFM": "wide_output_dim dnn final_dnn",
    "MultiTower": "towers final_dnn din_towers bst_towers",
    "Tower": "input dnn",
    "DINTower": "input dnn",
    "BSTTower": "input seq_len multi_head_size",
    "ModelBlock": "text",
    "Field": """input_name input_type default_val input_dim input_shape user_define_fn
        user_define_fn_res_type ignore_val""",
}


def test_every_setting_of_features_and_models_is_classed_once():
    messages = [kind.DESCRIPTOR for kind in (FeatureConfig, EasyRecModel, DatasetConfig.Field)]
    for message in messages:
        in_spec = IN_THE_SPEC.get(message.name, "").split()
        if message.name == "FeatureConfig":
            in_spec += changes.ROW_SETTINGS + changes.VECTOR_SETTINGS + changes.MILD_SETTINGS
        harmless = HARMLESS.get(message.name, "").split()
        assert sorted(in_spec + harmless) == sorted(message.fields_by_name), message.name
        inner = {message.fields_by_name[name].message_type for name in in_spec}
        messages += inner - {None, *messages}
    assert {message.name for message in messages} >= {*IN_THE_SPEC, *HARMLESS}
