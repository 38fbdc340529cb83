"""What the config says about a row: its fields, their types and defaults, and their columns."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from easyrec_stream.columns.canonical import DECIMAL
from easyrec_stream.columns.names import find_columns, shortened
from easyrec_stream.columns.values import convert
from easyrec_stream.config.fields import fields_as_written, input_fields, range_advice
from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.features.feature import FeatureInput
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.features.settings import ARROW_TYPES, SAMPLE_WEIGHT, computes_weight, labels
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

WEIGHT_FIELD = pa.field(SAMPLE_WEIGHT, pa.float32())

_INTEGERS = (DatasetConfig.INT32, DatasetConfig.INT64)


@dataclass(frozen=True)
class Field:
    name: str
    type: pa.DataType
    type_name: str
    default: Any
    #: The config gives a default_val.
    has_default: bool
    #: The separators that join a list column into this field's text, outermost first.
    separators: list[str]
    #: Joins a key of a map column to its value; empty if no feature reads such pairs here.
    kv_separator: str
    #: The characters at which features split its text into ids. None if none takes ids from it.
    id_separators: str | None
    #: How features use it. Any number of these may be true.
    is_one_id: bool
    is_list: bool
    is_quantity: bool
    #: It holds the map of a LookupFeature, whose values are ids.
    is_lookup: bool
    #: Its whole numbers may be ids, so they must have all their digits.
    is_exact: bool
    #: A record may lack its key, because the config gives a default_val (even an empty one).
    may_be_absent: bool
    is_label: bool

    @property
    def null_item(self) -> str:
        """The text for a null in a list. Features skip an empty item, which would shift numbers."""
        if not (self.is_quantity and self.is_list) or self.is_label:
            return ""
        is_one_number = re.fullmatch(DECIMAL, str(self.default), re.IGNORECASE)
        return str(self.default) if is_one_number else "0"


class Schema:
    def __init__(self, config: EasyRecConfig, mode: str) -> None:
        data = config.data_config
        uses: dict[str, list[FeatureInput]] = defaultdict(list)
        for feature in resolve_features(config):
            for each in feature.inputs:
                uses[each.name].append(each)
        self.has_features, as_written = bool(uses), fields_as_written(data)
        self.fields = [
            _field(data, each, uses.get(each.input_name, []), each.input_name in as_written)
            for each in input_fields(data)
        ]
        self.by_name = {field.name: field for field in self.fields}
        self.arrow = pa.schema([(field.name, field.type) for field in self.fields])
        self.computes_weight = mode != "predict" and computes_weight(data)
        #: The columns of a batch.
        self.of_batch = self.arrow.append(WEIGHT_FIELD) if self.computes_weight else self.arrow
        # A label may also be computed by extra_label_func, and then has no field.
        self.labels = [name for name in data.label_fields if name in self.by_name]
        self.weight = data.sample_weight or None
        targets = {*self.labels, *filter(None, [self.weight])}
        #: The columns in which the `joined` fields are stored together, as delimited text.
        self.feature_columns = list(data.feature_fields)
        self.joined = [f for f in self.fields if self.feature_columns and f.name not in targets]
        self.plain = [f for f in self.fields if not self.feature_columns or f.name in targets]
        self.columns = [*self.feature_columns, *(field.name for field in self.plain)]
        self.optional_columns = targets - uses.keys() if mode == "predict" else set()

    def match(self, available: list[str], topic: str) -> dict[str, int]:
        """Where each wanted column is among `available`."""
        found = find_columns(topic, available, self.columns, share=True)
        needed = (name for name in self.columns if name not in self.optional_columns)
        if missing := [name for name in needed if name not in found]:
            raise missing_columns_error(topic, missing, available)
        return {name: found[name] for name in self.columns if name in found}


def missing_columns_error(source: str, missing: list[str], available: list[str]) -> ConfigError:
    each = " ".join(f"{source} has no column {n!r}.{suggest(n, available)}" for n in missing)
    return ConfigError(
        f"{each} It has {shortened(available, 40)}. Correct input_fields or feature_fields."
        + range_advice(missing)
    )


def _field(
    data: DatasetConfig, field: DatasetConfig.Field, uses: list[FeatureInput], is_as_written: bool
) -> Field:
    name, kind = field.input_name, ARROW_TYPES[field.input_type]
    type_name = DatasetConfig.FieldType.Name(field.input_type)
    text = field.default_val or ("" if kind == pa.string() else "0")
    default = convert(pa.array([text], pa.string()), kind)[0][0].as_py()
    if default is None:
        raise ConfigError(f"The default_val {text!r} of {name!r} is not a valid {type_name}.")
    separators = [each.list_separators for each in uses if each.list_separators]
    if label_sep := dict(zip(data.label_fields, data.label_sep, strict=False)).get(name):
        separators.insert(0, [label_sep[:1]])
    of_ids = [each.id_separators for each in uses if each.id_separators is not None]
    is_label = name in data.label_fields
    is_vector = is_label and any(s.width > 1 and s.field.input_name == name for s in labels(data))
    is_quantity = is_label or name == data.sample_weight or any(u.is_quantity for u in uses)
    holds_ids = not is_as_written if kind == pa.string() else field.input_type in _INTEGERS
    return Field(
        name,
        kind,
        type_name,
        default,
        has_default=bool(field.default_val),
        separators=next(filter(all, separators), ["|"]),
        kv_separator=next((u.kv_separator for u in reversed(uses) if u.kv_separator), ""),
        id_separators="".join(of_ids) if of_ids else None,
        is_one_id=any(each.is_one_id for each in uses),
        is_list=is_vector or any(each.is_list for each in uses),
        is_quantity=is_quantity,
        is_lookup=any(each.is_lookup for each in uses),
        is_exact=holds_ids and not is_quantity,
        may_be_absent=field.HasField("default_val"),
        is_label=is_label,
    )
