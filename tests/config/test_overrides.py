import json

import pytest

from easyrec_stream.config import parse_config
from easyrec_stream.config.overrides import apply_edits, flag_edit, json_edits
from easyrec_stream.errors import ConfigError

TEXT = """
datahub_train_input { offset_info: "{}" }
data_config { batch_size: 8 label_fields: ["a", "b"] input_fields { input_name: "a" } }
feature_configs { input_names: "x" embedding_dim: 1 }
feature_configs { input_names: ["y.z", "x"] embedding_dim: 2 feature_type: TagFeature }
feature_configs { input_names: "w" embedding_dim: 3 }
"""


def edited(*edits):
    config = parse_config(TEXT)
    assert apply_edits(config, edits) == []
    return config


@pytest.mark.parametrize(
    ("selector", "dims"),
    [
        ("0", [9, 2, 3]),
        ("-1", [1, 2, 9]),
        (":", [9, 9, 9]),
        ("1:", [1, 9, 9]),
        ("0:1", [9, 2, 3]),
        ("input_names=x", [9, 9, 3]),
        ("input_names[0]=x", [9, 2, 3]),
        ("input_names=y.z", [1, 9, 3]),
        ("embedding_dim>=2", [1, 9, 9]),
        ("feature_type=TagFeature", [1, 9, 3]),
    ],
)
def test_selectors(selector, dims):
    config = edited(flag_edit(f"feature_configs[{selector}].embedding_dim", "9"))
    assert [feature.embedding_dim for feature in config.feature_configs] == dims


@pytest.mark.parametrize(
    ("path", "text", "before", "after"),
    [
        ("data_config.batch_size", "512", "size: 8", "size: 512"),
        ("data_config.shuffle", "False", "size: 8", "size: 8 shuffle: false"),
        ("data_config.input_type", "KafkaInput", "size: 8", "size: 8 input_type: KafkaInput"),
        ("data_config.separator", r"\x02", "size: 8", "size: 8 separator: '\x02'"),
        ("data_config.filter", "a == 'x'", "size: 8", "size: 8 filter: \"a == 'x'\""),
        ("data_config.label_fields", "c", '["a", "b"]', "'c'"),
        ("data_config.label_fields", "['c', 'd']", '["a", "b"]', "['c', 'd']"),
        ("data_config.label_fields[1]", "c", '"b"', "'c'"),
        ("data_config.input_fields[0]", "input_name: 'c'", 'name: "a"', "name: 'c'"),
        ("datahub_train_input.offset_time", "latest", 'info: "{}"', "time: 'latest'"),
        ("model_dir", r"C:\new", "data_config", r"model_dir: 'C:\\new' data_config"),
    ],
)
def test_a_flag_equals_editing_the_text(path, text, before, after):
    assert edited(flag_edit(path, text)) == parse_config(TEXT.replace(before, after))


def test_json_edits_from_text_or_file(tmp_path):
    text = json.dumps(
        {
            "data_config.batch_size": None,
            "data_config.label_fields": ["c"],
            "data_config.input_fields[0].default_val": 0,
            "train_config": {"num_steps": 5},
            "custom_eval_input.options.depth": "3",
        }
    )
    (tmp_path / "edit.json").write_text(text, encoding="utf-16")
    config = edited(*json_edits(text))
    assert config == edited(*json_edits(str(tmp_path / "edit.json")))
    assert not config.data_config.HasField("batch_size")
    assert config.data_config.label_fields == ["c"]
    assert config.data_config.input_fields[0].default_val == "0"
    assert config.train_config.num_steps == 5
    assert dict(config.custom_eval_input.options) == {"depth": "3"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data_config.batchsize", "Did you mean 'batch_size'?"),
        ("data_config.batch_size", "needs a whole number"),
        ("data_config.batch_size.x", "no settings inside"),
        ("data_config[0].batch_size", "not a list"),
        ("feature_configs.combiner", "is a list"),
        ("feature_configs[3].combiner", "matches none of the 3"),
        ("feature_configs[input_names=q].combiner", "matches none"),
        ("feature_configs[input_name=x].combiner", "Did you mean 'input_names'?"),
        ("feature_configs[?].combiner", "Choose from"),
        ("data_config..x", "path looks like"),
        ("train_config", "A name needs"),
    ],
)
def test_a_wrong_override_is_named(path, expected):
    (problem,) = apply_edits(parse_config(TEXT), [flag_edit(path, "many")])
    assert expected in problem


@pytest.mark.parametrize("text", ['{"a.akSecret": "hunter2",}', '\'{"a": "hunter2"}\'', "no.json"])
def test_broken_json_is_refused_without_quoting_it(text):
    with pytest.raises(ConfigError) as caught:
        json_edits(text)
    assert "hunter2" not in str(caught.value)
