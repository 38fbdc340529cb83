import codecs
import json

import pytest
from google.protobuf import json_format, text_format
from hypothesis import given
from hypothesis import strategies as st

from easyrec_stream.config import load_config, parse_config
from easyrec_stream.config.messages import is_model_block
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from tests.support.shared import shared_path

TEXT = """\
# 点击率
model_dir: "模型"
data_config {
  batch_size: 64
  separator: "\\x02"
  label_fields: ["a", 'b']
  input_fields: [{input_name: "a" input_type: INT32}, <input_name: "b" "c">];
}
custom_train_input { options { key: "k" value: "v" } }
"""


def error_of(text):
    with pytest.raises(ConfigError) as caught:
        parse_config(text)
    return str(caught.value)


def test_reads_what_protobuf_reads():
    assert parse_config(TEXT) == text_format.Parse(TEXT, EasyRecConfig())


def test_easyrec_samples_load_as_protobuf_reads_them():
    files = sorted(shared_path("easyrec/configs").glob("*.config"))
    assert len(files) == 44
    for file in files:
        text = file.read_text()
        ours = load_config(file)
        for field, value in ours.model_config.ListFields():
            if is_model_block(field):
                for block in [value] if hasattr(value, "text") else value:
                    assert block.text in text
                    block.ClearField("text")
        assert ours == text_format.Parse(text, EasyRecConfig(), allow_unknown_field=True), file.name


def test_another_models_block_is_kept_as_text_and_survives_printing():
    inner = 'deep { input: "a}" }  # }\n  cross_num: [1, 2]'
    config = parse_config(f"model_config {{ dcn {{\n  {inner}\n}} losses {{}} kd {{ x: 1 }} }}")
    assert config.model_config.dcn.text == inner
    assert [block.text for block in config.model_config.kd] == ["x: 1"]
    assert parse_config(text_format.MessageToString(config)) == config


def test_all_mistakes_come_at_once_with_file_line_and_nearest_name(tmp_path):
    file = tmp_path / "job.config"
    file.write_text(
        'model_dir: "a"\n'
        'kafka_train_input { topic: "t" }\n'
        "data_config {\n"
        "  bach_size: 1\n"
        "  input_type: DatahubInput\n"
        "  num_epochs: -1\n"
        "}\n"
    )
    with pytest.raises(ConfigError) as caught:
        load_config(file)
    assert str(caught.value).replace(str(file), "F").split("\n  ") == [
        "The config has 3 problems:",
        "F:4: data_config has no setting 'bach_size'. Did you mean 'batch_size'?",
        "F:5: data_config.input_type cannot be 'DatahubInput'. Did you mean 'DataHubInput'?",
        "F:6: data_config.num_epochs needs a whole number from 0 to 4294967295, not '-1'.",
    ]


def test_of_two_settings_the_last_wins_as_in_easyrec_with_a_warning(caplog):
    config = parse_config(
        "data_config { shuffle: true batch_size: 7 }\n"
        "data_config { shuffle: true\n shuffle: false }\n"
        "eval_config { metrics_set { auc {}\n max_f1 {} } }\n"
    )
    assert config == parse_config(
        "data_config { shuffle: false batch_size: 7 } eval_config { metrics_set { max_f1 {} } }"
    )
    assert caplog.messages == [
        "line 2: data_config is set twice (line 1). The two are merged.",
        "line 3: data_config.shuffle is set twice (line 2). The last value is used.",
        "line 5: eval_config.metrics_set[0].max_f1 replaces auc (line 4), which has no effect.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model_dir: “a”", "Curly quotes"),
        ('model_dir："a"', "Full-width"),
        ('model_dir = "a"', "name: value"),
        ("// note", "starts with #"),
        ('model_dir: "a', "not closed"),
        ("model_dir: a", "needs quotes"),
        ("model_dir:", "value is missing"),
        ("model_dir:\ndata_config {}", "value is missing"),
        ('model_dir "a"', "needs ':'"),
        ('model_dir: "C:\\Users"', "backslash"),
        ('model_dir: "\\xff"', "UTF-8"),
        ('model_dir: ["a"]', "not a list"),
        ("model_dir {}", "not a block"),
        ("data_config: 3", "needs a block"),
        ("data_config {", "never closed"),
        ("}", "has no opening bracket"),
        ("data_config { label_dim: [1 2] }", "needs ','"),
        ('data_config { batch_size: "8" }', "write 8 without quotes"),
        ("data_config { batch_size: 1.5 }", "whole number"),
        ("data_config { shuffle: yes }", "true or false"),
        ("data_config { input_type: 5 }", "Use one of CSVInput"),
        ("data_config { num_steps: 5 }", "It belongs in train_config"),
        ("model_config { dcn {" + "a {" * 5000, "nested"),
        ('{"model_dir": }', "not valid JSON"),
        ('{"model_dir": "\\ud800"}', "UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(text, expected):
    message = error_of(f"\n\n{text}")
    assert "line 3: " in message
    assert expected in message


def test_a_missing_bracket_is_traced_without_a_flood():
    message = error_of(
        'data_config {\n input_fields { input_name: "a"\n input_fields { input_name: "b" }\n'
        "batch_size: 2\nshuffle: true\n}\n"
    )
    assert "2 problems" in message
    assert "line 3: " in message
    assert "'}' missing above" in message


SECRET = "Zq7hunter2"
WITH_SECRETS = (
    f'datahub_train_input {{ akId: "i" akSecret: "{SECRET}" security_token: "{SECRET}/+=" }}\n'
    f'kafka_eval_input {{\n config_global: ["sasl.password={SECRET}"]\n}}\n'
)


def test_no_slip_of_one_character_shows_a_secret():
    refused = 0
    for place in range(len(WITH_SECRETS)):
        for typed in ("", *"\"':{\n\\x“"):
            try:
                parse_config(WITH_SECRETS[:place] + typed + WITH_SECRETS[place + 1 :])
            except ConfigError as error:
                refused += 1
                assert "Zq7" not in str(error)
                assert "ter2" not in str(error)
                assert error.__context__ is None
    assert refused > 500


@pytest.mark.parametrize("setting", ["akSecret: {}", "akSecret {}", 'akSecrte: "{}"', "{}"])
def test_an_unquoted_or_misnamed_secret_is_not_shown(setting):
    assert SECRET not in error_of(f"datahub_train_input {{ {setting.format(SECRET)} }}")


@given(st.lists(st.sampled_from([*"{}<>[]:,\"'\\#\n -1é\0", "data_config ", "filter", "null"])))
def test_any_text_loads_or_gives_a_config_error(pieces):
    try:
        assert isinstance(parse_config("".join(pieces)), EasyRecConfig)
    except ConfigError as error:
        assert str(error).replace("\n", "").isprintable()


@given(st.text(), st.booleans())
def test_any_string_comes_back(text, as_utf8):
    config = EasyRecConfig(model_dir=text)
    assert parse_config(text_format.MessageToString(config, as_utf8=as_utf8)) == config


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("  ", "\u00a0\u3000").rstrip().encode(),
        *(("\ufeff" + TEXT).encode(name) for name in ("utf-16-le", "utf-16-be")),
    ],
    ids=["bom", "crlf", "cr", "odd-spaces", "utf-16-le", "utf-16-be"],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "a.config").write_bytes(saved)
    assert load_config(tmp_path / "a.config") == parse_config(TEXT)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "a").write_bytes(TEXT.encode(encoding))
    with pytest.raises(ConfigError, match="Save the file as UTF-8"):
        load_config(tmp_path / "a")


def test_unreadable_files_are_named(tmp_path):
    for name, expected in [("no", "No such"), ("", "directory")]:
        with pytest.raises(ConfigError, match=expected):
            load_config(tmp_path / name)
    with pytest.raises(ConfigError, match="Use parse_config"):
        load_config(WITH_SECRETS)


@pytest.mark.parametrize("own_names", [True, False])
def test_json_as_protobuf_writes_it(tmp_path, own_names):
    config = parse_config(TEXT + "feature_configs { hash_bucket_size: 9 boundaries: [0.5, 1] }")
    file = tmp_path / "job.json"
    file.write_text(json_format.MessageToJson(config, preserving_proto_field_name=own_names))
    assert load_config(file) == config


def test_json_mistakes_have_lines_and_its_blocks_become_text():
    text = json.dumps({"modelDir": None, "data_config": {"batch_sise": 1}}, indent=1)
    assert error_of(text).startswith("line 4: data_config has no setting 'batch_sise'. Did you")
    config = parse_config('{"model_config": {"dcn": {"a": {"b": [1, "x"]}}}}')
    assert config.model_config.dcn.text == 'a: { b: [1, "x"] }'
