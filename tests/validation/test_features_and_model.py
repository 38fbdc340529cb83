import re

import pytest

from easyrec_stream.config.load import load_config
from easyrec_stream.errors import ConfigError
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.inputs.file_readers.csv import CSVInput
from easyrec_stream.validation.features import feature_problems
from easyrec_stream.validation.unused_settings import feature_cautions, unused_settings
from easyrec_stream.validation.validate import require_valid_features, require_valid_model
from tests.support.features import MODEL_BLOCKS, every_kind, make_config
from tests.support.shared import shared_path

A, F, AB = "input_names: 'a'", "input_names: 'f'", "input_names: ['a', 'b']"


def refusal(check, config):
    """The problems that `check` raises, one a line."""
    try:
        check(config)
    except ConfigError as error:
        lines = str(error).split("\n  ")
        return lines[len(lines) > 1 :]
    return []


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("feature_name: 'x'", "takes one input, but input_names has 0"),
        (f"{A} feature_type: LookupFeature", "a key and a map"),
        (f"{A} combiner: 'avg'", "combiner 'avg'"),
        (f"{F} hash_bucket_size: 5", "precision"),
        (f"{F} num_buckets: 5", "whole numbers"),
        (f"{A} hash_bucket_size: {2**63}", "below 2**63"),
        (f"{A} vocab_list: ['x', 'x']", "'x' more than once"),
        (f"{A} vocab_file: 'no/such/file'", "does not exist"),
        (f"{A} feature_type: RawFeature normalizer_fn: 'lambda x: x'", "never run as code"),
        (f"{F} feature_type: RawFeature raw_input_dim: 2", "STRING field"),
        (f"{A} feature_type: RawFeature raw_input_dim: 0", "at least 1"),
        (f"{A} feature_type: RawFeature max_val: inf", "finite"),
        (f"{A} feature_type: RawFeature seq_multi_sep: ';' combiner: 'sqrtn'", "pools with"),
        (f"{A} feature_type: TagFeature separator: ''", "must not be empty"),
        (f"{A} feature_type: TagFeature kv_separator: '|'", "overlap"),
        (f"{AB} feature_type: TagFeature kv_separator: ':'", "not from both"),
        (f"{AB} feature_type: LookupFeature", "needs a kv_separator"),
        (f"{A} feature_type: SequenceFeature sub_feature_type: TagFeature", "sub_feature_type"),
        (f"{AB} feature_type: ComboFeature", "hash_bucket_size"),
        (
            f"{AB} feature_type: ComboFeature hash_bucket_size: 5 combo_input_seps: '|'",
            "each input",
        ),
        (f"{A} feature_type: ExprFeature", "needs an expression"),
        (f"{A} feature_type: ExprFeature expression: 'a + b'", "'b', which is not in its"),
        (f"{A} feature_type: ExprFeature expression: 'a == \"x\"'", "only inputs, numbers"),
        (f"{A} feature_type: ExprFeature expression: '__import__(a).system(a)'", "__import__"),
        (f"{A} feature_name: 'first'", "earlier feature has the key"),
        (f"{A} feature_name: 'DATA_OFFSET'", "reserved"),
        ("shared_names: ['a', 'b'] combiner: 'avg'", "combiner"),
        ("shared_names: 'c[3-1]'", "must be ascending"),
    ],
)
def test_a_mistake_is_reported_once_with_its_feature(feature, message):
    config = make_config("a b f:FLOAT", "feature_name: 'first' input_names: 'b'", feature)
    [found] = refusal(require_valid_features, config)
    assert found.startswith("line 3: ")
    assert message in found


@pytest.mark.parametrize(
    ("field", "data", "message"),
    [
        ("input_dim: 3", "", "input_dim is not supported"),
        ("ignore_val: '-1'", "", "ignore_val is not supported"),
        ("user_define_fn: 'tf.math.log1p'", "", "labels only"),
        ("user_define_fn: 'lambda y: y'", "label_fields: 'y'", "never run as code"),
        ("user_define_fn: 'f' user_define_fn_path: 'absent.py'", "label_fields: 'y'", "absent.py"),
        ("", "label_fields: 'y' label_dim: 2", "needs a label_sep"),
        ("input_type: FLOAT", "label_fields: 'y' label_dim: 2 label_sep: '|'", "STRING"),
        ("", "label_fields: 'y' label_dim: [1, 1]", "more entries"),
        ("", "extra_label_func { label_name: 'z' label_func: 'f(1)' }", "import path"),
    ],
)
def test_field_and_label_mistakes(field, data, message):
    [found] = refusal(require_valid_features, make_config({"y": field}, data=data))
    assert found.startswith("line 1: ")
    assert message in found


def test_an_unknown_input_is_named_before_parsing():
    with pytest.raises(ConfigError, match=r"no input field 'usr'\. Did you mean 'user'"):
        require_valid_features(make_config("user", "input_names: 'usr'"))


@pytest.mark.parametrize(
    ("model_class", "change", "message"),
    [
        ("DeepFM", lambda m: setattr(m, "model_class", "DCN"), "'DCN' is not supported"),
        ("DeepFM", lambda m: setattr(m, "model_class", "a b:c"), "package.module:function"),
        ("DeepFM", lambda m: m.ClearField("deepfm"), "needs a deepfm"),
        ("DeepFM", lambda m: setattr(m, "num_class", 3), "num_class is not supported"),
        ("DeepFM", lambda m: setattr(m.ev_params, "max_capacity", 0), "max_capacity must be"),
        ("DeepFM", lambda m: m.seq_att_groups.add(), "seq_att_groups"),
        ("DeepFM", lambda m: m.feature_groups[1].sequence_features.add(), "sequence_features"),
        ("DeepFM", lambda m: m.kd.add(), "kd is not supported"),
        ("DeepFM", lambda m: m.feature_groups[0].feature_names.append("usr"), "no feature 'usr'"),
        ("DeepFM", lambda m: m.feature_groups.pop(), "named 'deep'"),
        ("DeepFM", lambda m: m.deepfm.dnn.dropout_ratio.append(1), "dropout_ratio"),
        ("MultiTower", lambda m: m.multi_tower.din_towers.add(), "din_towers"),
        ("MultiTower", lambda m: m.multi_tower.bst_towers.add(), "bst_towers"),
    ],
)
def test_model_settings_are_refused_by_name(model_class, change, message):
    config, _ = every_kind(model_class)
    require_valid_model(config)
    change(config.model_config)
    [found] = refusal(require_valid_model, config)
    assert message in found


@pytest.mark.parametrize("setting", ["embedding_dim", "hash_bucket_size"])
def test_a_model_needs_buckets_and_a_width(setting):
    config, _ = every_kind()
    config.feature_configs[0].ClearField(setting)
    [found] = refusal(require_valid_model, config)
    assert "feature 'user'" in found
    assert setting in found


def test_building_a_model_leaves_the_loss_to_its_caller():
    config, _ = every_kind()
    config.model_config.loss_type = "JRC_LOSS"
    assert refusal(require_valid_model, config) == []


def test_a_problem_has_the_line_of_its_own_setting():
    feature = "input_names: 'f'\n feature_type: RawFeature\n separator: '|'\n raw_input_dim: 2"
    [found] = refusal(require_valid_features, make_config("f:FLOAT", feature))
    assert found.startswith("line 5: ")


def test_easyrec_samples_raise_no_false_problem():
    paths = sorted(shared_path("easyrec/configs").glob("*.config"))
    refused = set()
    for path in paths:
        config = load_config(path)
        assert list(feature_problems(config)) == [], path.name
        if config.model_config.model_class in MODEL_BLOCKS and not config.fg_json_path:
            refused |= {
                re.search(r"(\w+) is not supported", text)[1]
                for text in refusal(require_valid_model, config)
            }
    assert len(paths) == 44
    assert refused == {"din_towers", "num_class"}


@pytest.mark.parametrize(
    ("feature", "unused"),
    [
        ("hash_bucket_size: 5 num_buckets: 3 separator: '|'", ["num_buckets"]),
        ("num_buckets: 3 boundaries: 1", ["boundaries"]),
        ("feature_type: RawFeature num_buckets: 3", ["num_buckets"]),
        ("feature_type: RawFeature min_val: 5 max_val: 2", ["min_val", "max_val"]),
        ("feature_type: TagFeature num_buckets: 3 max_seq_len: 2", ["max_seq_len"]),
    ],
)
def test_settings_without_effect_are_found(feature, unused):
    assert unused_settings(resolve_features(make_config("a", f"{A} {feature}"))[0]) == unused


def test_features_that_share_a_setting_without_effect_get_one_warning():
    config = make_config("a", f"{A} feature_name: 'first' expression: 'a'")
    config.feature_configs.add(input_names=["a"], expression="a", shared_names=["b"])
    config.feature_configs.extend(every_kind()[0].feature_configs)
    [caution] = feature_cautions(config)
    assert caution.text.startswith("expression has no effect on 'first', 'a',")
    assert caution.path == "feature_configs[0].expression"


def test_a_reader_made_without_from_config_checks_its_features(tmp_path):
    config = make_config("a", f"{A} combiner: 'avg'", data="input_type: CSVInput")
    config.train_input_path = str(tmp_path / "rows.csv")
    (tmp_path / "rows.csv").write_text("x\n")
    with pytest.raises(ConfigError, match="combiner 'avg'"), CSVInput(config) as source:
        next(iter(source.batches()))
