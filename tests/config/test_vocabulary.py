"""Our messages hold all of EasyRec's config vocabulary."""

import ast
import re

import pytest

from easyrec_stream.config import parse_config
from easyrec_stream.config.messages import is_model_block, is_repeated
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from tests.support.shared import shared_path

POOL = EasyRecConfig.DESCRIPTOR.file.pool
FIELD = re.compile(r"`(\w+)`([*!]?) ([\w.]+)(?: = (.+?))?(?: \((\w+)\))?")


@pytest.fixture(scope="module")
def tables():
    page = shared_path("easyrec/config-fields.md").read_text()
    return [
        dict(re.findall(r"^\| ([\w.]+) \| (.*) \|$", table, re.MULTILINE))
        for table in re.split(r"\| (?:Message|Enum) \|.*", page)[1:]
    ]


def fields_of(row):
    return [] if row == "none" else [FIELD.fullmatch(each).groups() for each in row.split("; ")]


def test_every_field_has_its_type_default_and_oneof(tables):
    messages, enums = tables
    assert len(messages) > 70
    for message, row in messages.items():
        ours = POOL.FindMessageTypeByName(f"easyrec_stream.{message}")
        for name, mark, kind, default, oneof in fields_of(row):
            field = ours.fields_by_name[name]
            assert is_repeated(field) == (mark == "*"), field.full_name
            assert (field.containing_oneof and field.containing_oneof.name) == oneof
            if kind in messages or kind in enums:
                assert (field.message_type or field.enum_type).full_name == f"easyrec_stream.{kind}"
            elif kind[0].isupper():
                assert is_model_block(field), field.full_name
            else:
                assert field.type == getattr(field, f"TYPE_{kind.upper()}"), field.full_name
            if default is None:
                assert not field.has_default_value, field.full_name
            elif field.enum_type:
                assert field.enum_type.values_by_number[field.default_value].name == default
            else:
                literal = {"true": "True", "false": "False"}.get(default, default)
                expected = ast.literal_eval(literal.replace("\\|", "|"))
                assert field.default_value == pytest.approx(expected), field.full_name


def test_every_enum_value_exists(tables):
    assert len(tables[1]) == 7
    for enum, row in tables[1].items():
        ours = POOL.FindEnumTypeByName(f"easyrec_stream.{enum}")
        assert set(row.split(", ")) <= set(ours.values_by_name)


def test_every_field_loads_in_every_place(tables):
    messages, enums = tables

    def uses(message):
        for name, _, kind, _, _ in fields_of(messages[message]):
            if kind in messages:
                yield from (f"{name} {{ {inner} }}" for inner in ["", *uses(kind)])
            elif kind in enums:
                yield from (f"{name}: {value}" for value in enums[kind].split(", "))
            elif kind[0].isupper():
                yield f"{name} {{ any {{ thing: [1] }} }}"
            else:
                yield f"{name}: " + {"string": "'a'", "bool": "true"}.get(kind, "1")

    texts = list(uses("EasyRecConfig"))
    assert len(texts) > 900
    for text in texts:
        assert parse_config(text).ByteSize(), text
